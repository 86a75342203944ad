"""Computing nodes with their primitives' NumPy references: to check the compiler."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.errors import CheckError
from ndfuse._core.mode import silently
from ndfuse._ir.node import Node


def interpret(pending: Iterable[Node]) -> dict[Node, Any]:
    """The values of pending nodes, given in a topological order. They may be views of their inputs."""
    values: dict[Node, Any] = {}
    for node in pending:
        operands = [values[x] if x.data is None else x.data.host for x in node.inputs]
        value = silently(node.primitive.reference, *operands, *node.params)
        values[node] = value if isinstance(value, tuple) else silently(np.asarray, value, node.dtype)
    return values


def owned(value: Any, dtype: DType, others: Sequence[Any]) -> HostArray:
    """A reference's result as a C-contiguous array that shares no memory with the others."""
    array = np.asarray(value, dtype, order="C")
    return array.copy() if not array.flags.writeable or any(np.may_share_memory(array, x) for x in others) else array


def check(node: Node, got: HostArray, wanted: HostArray) -> None:
    """Floats may differ by the root of their precision, relative to the largest, since sums and functions round."""
    if dtypes.is_inexact(node.dtype):
        got, wanted = (
            np.asarray(x, np.complex128 if dtypes.is_complex(node.dtype) else np.float64) for x in (got, wanted)
        )
        tolerance = float(ml_dtypes.finfo(node.dtype).eps) ** 0.5  # type: ignore[no-untyped-call]
        scale = np.max(np.abs(wanted), where=np.isfinite(wanted), initial=0)
        same = silently(np.isclose, got, wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        same = got == wanted
    if not np.all(same):
        at = tuple(map(int, np.unravel_index(np.argmin(same), node.shape)))
        raise CheckError(
            f"{node} is {got[at]} at {at}, where NumPy has {wanted[at]}; "
            f"{node.size - np.count_nonzero(same)} of {node.size} elements differ"
        )
