"""Running folds along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY
from ndfuse._ir.primitives.reduction import IDENTITIES
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import deliver
from ndfuse._numpy.reductions.folding import running_fold, sum_dtype

__all__ = ["cumprod", "cumsum", "cumulative_max", "cumulative_min", "cumulative_prod", "cumulative_sum"]


def _running(a: Any, combiner: Elementwise, axis: Any, dtype: Any, out: Any, include_initial: bool, call: str) -> Array:
    x = operand(a)
    if axis is None or not x.ndim:
        x = ops.reshape(x, -1)
    axis = shapes.normalize_axis(0 if axis is None else axis, x.ndim, call)
    widens = combiner in (ADD, MULTIPLY)
    dtype = sum_dtype(x, dtype, out, call) if widens else dtypes.as_dtype(x.dtype if dtype is None else dtype)
    result = running_fold(x, combiner, axis, dtype)
    if include_initial:
        start = ops.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), IDENTITIES[combiner](dtype), dtype)
        result = ops.concatenate([start, result], axis)
    return deliver(result, out, call, "unsafe")


def _along_axis(a: Any, combiner: Elementwise, axis: Any, dtype: Any, out: Any, initial: bool, call: str) -> Array:
    x = operand(a)
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{call}: an array of shape {x.shape} has several axes, so axis must be given")
    return _running(x, combiner, axis, dtype, out, initial, call)


@gated(np.cumsum)
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """The running sum along an axis, or of the flattened array."""
    return _running(a, ADD, axis, dtype, out, False, "cumsum")


@gated(np.cumprod)
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """The running product along an axis, or of the flattened array."""
    return _running(a, MULTIPLY, axis, dtype, out, False, "cumprod")


def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Array:
    """The running sum along an axis. `include_initial` puts a zero in front."""
    return _along_axis(x, ADD, axis, dtype, out, include_initial, "cumulative_sum")


def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Array:
    """The running product along an axis. `include_initial` puts a one in front."""
    return _along_axis(x, MULTIPLY, axis, dtype, out, include_initial, "cumulative_prod")


def cumulative_max(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Array:
    """The running maximum along an axis. `include_initial` puts the dtype's lowest value in front."""
    return _along_axis(x, MAXIMUM, axis, dtype, out, include_initial, "cumulative_max")


def cumulative_min(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Array:
    """The running minimum along an axis. `include_initial` puts the dtype's highest value in front."""
    return _along_axis(x, MINIMUM, axis, dtype, out, include_initial, "cumulative_min")
