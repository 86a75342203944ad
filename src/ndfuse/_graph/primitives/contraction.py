"""Matrix products. They stay whole nodes, so that a back end can choose between a library and generated code."""

from __future__ import annotations

import numpy as np

from ndfuse._core.dtypes import HostArray, compute_dtype
from ndfuse._graph.primitive import Library


def _matmul_reference(a: HostArray, b: HostArray) -> HostArray:
    wide = compute_dtype(a.dtype)
    return np.asarray(np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False)), a.dtype)


# Both operands have the same dtype and batch axes, and two more.
MATMUL = Library("matmul", _matmul_reference, lambda a, b: ((*a.shape[:-1], b.shape[-1]), a.dtype))
