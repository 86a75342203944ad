"""Folds along axes. The combiner is an elementwise primitive, and the operand already has the result's dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.shapes import Shape
from ndfuse._ir.bind import bind
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.primitive import Elementwise, Structural, Typed
from ndfuse._ir.primitives.arithmetic import ADD, FMAX, FMIN, MAXIMUM, MINIMUM, MULTIPLY
from ndfuse._ir.primitives.bitwise import BITWISE_AND, BITWISE_OR, BITWISE_XOR
from ndfuse._ir.rules import folds


def _extreme(dtype: DType, *, highest: bool) -> complex:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).max if highest else np.iinfo(dtype).min)
    if dtype.kind == "b":
        return highest
    infinity = np.inf if highest else -np.inf
    return complex(infinity, infinity) if dtype.kind == "c" else infinity


# The combiners that may be applied in any order, and the value that each starts from.
IDENTITIES: dict[Elementwise, Any] = {
    ADD: lambda dtype: 0,
    MULTIPLY: lambda dtype: 1,
    MAXIMUM: lambda dtype: _extreme(dtype, highest=False),
    MINIMUM: lambda dtype: _extreme(dtype, highest=True),
    FMAX: lambda dtype: np.nan,
    FMIN: lambda dtype: np.nan,
    BITWISE_AND: lambda dtype: -1 if dtype.kind == "i" else _extreme(dtype, highest=True),
    BITWISE_OR: lambda dtype: 0,
    BITWISE_XOR: lambda dtype: 0,
}


def _reduce_reference(x: HostArray, combiner: Any, axes: tuple[int, ...]) -> Any:
    return combiner.reference.reduce(x, axes, x.dtype)


def _reduce_spec(x: Typed, combiner: Elementwise, axes: tuple[int, ...]) -> tuple[Shape, DType]:
    return tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype


# The axes are sorted, none of them is empty, and the combiner is in IDENTITIES.
REDUCE: Structural = Structural(
    "reduce",
    _reduce_reference,
    _reduce_spec,
    jvp=folds.reduce_jvp,
    vjp=folds.reduce_vjp,
    batch=lambda inputs, batched, size, combiner, axes: bind(REDUCE, inputs, combiner, tuple(a + 1 for a in axes)),
)

# The running fold along an axis that is longer than 1, strictly in order, so that any combiner will do.
SCAN = Structural(
    "scan",
    lambda x, combiner, axis: combiner.reference.accumulate(x, axis, x.dtype),
    lambda x, combiner, axis: (x.shape, x.dtype),
    cost=4,
    jvp=folds.scan_jvp,
    transpose=folds.scan_transpose,
    batch=lambda inputs, batched, size, combiner, axis: nodes.scan(inputs[0], combiner, axis + 1),
)
