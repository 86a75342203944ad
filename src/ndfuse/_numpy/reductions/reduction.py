"""Folds over axes."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import direct_calls
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.layout import contiguous
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.generalizing import as_float
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY
from ndfuse._ir.primitives.bitwise import BITWISE_AND, BITWISE_OR
from ndfuse._ir.primitives.complex_parts import IMAG, REAL
from ndfuse._ir.primitives.sources import IOTA
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import applied, deliver
from ndfuse._numpy.elementwise.elementwise import maximum, sqrt, square, subtract, where
from ndfuse._numpy.reductions.folding import as_mask, fold, folded_axes, folded_count, sum_dtype

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "max",
    "mean",
    "min",
    "prod",
    "ptp",
    "std",
    "sum",
    "var",
]

_LARGEST_EXACT_COUNT = 2**24  # in float32


def _folded_by(ufunc: np.ufunc, *dtype: None) -> Callable[..., Any]:
    """NumPy's function spends half of a small call on the way to this. One that takes no dtype gives None for it."""
    reduce = ufunc.reduce
    return lambda a, axis=None, *args, **kwargs: reduce(a, axis, *(dtype + args), **kwargs)


@gated(_folded_by(np.add), direct=direct_calls.SUM)
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """The sum over some axes, or all. Narrow integers add up in 64 bits."""
    x = operand(a)
    total = fold(x, ADD, axis, sum_dtype(x, dtype, out, "sum"), keepdims, "sum", initial, where)
    return deliver(total, out, "sum", "unsafe")


@gated(_folded_by(np.multiply), direct=direct_calls.PROD)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """The product over some axes, or all. Narrow integers multiply in 64 bits."""
    x = operand(a)
    product = fold(x, MULTIPLY, axis, sum_dtype(x, dtype, out, "prod"), keepdims, "prod", initial, where)
    return deliver(product, out, "prod", "unsafe")


@gated(_folded_by(np.maximum, None), direct=direct_calls.MAX)
def max(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    """The largest element over some axes, or all; NaN if there is one."""
    x = operand(a)
    largest = fold(x, MAXIMUM, axis, dtypes.as_dtype(x.dtype), keepdims, "max", initial, where)
    return deliver(largest, out, "max", "unsafe")


@gated(_folded_by(np.minimum, None), direct=direct_calls.MIN)
def min(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    """The smallest element over some axes, or all; NaN if there is one."""
    x = operand(a)
    smallest = fold(x, MINIMUM, axis, dtypes.as_dtype(x.dtype), keepdims, "min", initial, where)
    return deliver(smallest, out, "min", "unsafe")


amax = max
amin = min


@gated(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    """The largest element less the smallest."""
    x = operand(a)
    return deliver(subtract(max(x, axis, None, keepdims), min(x, axis, None, keepdims)), out, "ptp")


@gated(np.any, direct=direct_calls.ANY)
def any(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Array:
    """Whether any element is true, over some axes or all."""
    return deliver(fold(operand(a), BITWISE_OR, axis, BOOL, keepdims, "any", None, where), out, "any", "unsafe")


@gated(np.all, direct=direct_calls.ALL)
def all(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Array:
    """Whether every element is true, over some axes or all."""
    return deliver(fold(operand(a), BITWISE_AND, axis, BOOL, keepdims, "all", None, where), out, "all", "unsafe")


def _count_dtype(count: int) -> DType:
    """int32 fills twice as many vector lanes as int64."""
    return INT32 if count < 2**31 else INT64


def _count_true(mask: Array, axis: Any, keepdims: bool, call: str, where: Any = True) -> Array:
    return fold(mask, ADD, axis, _count_dtype(folded_count(mask, axis, call)), keepdims, call, None, where)


@gated(lambda *args, **kwargs: np.int64(np.count_nonzero(*args, **kwargs)))
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """How many elements are not zero, over some axes or all."""
    return astype(_count_true(astype(a, BOOL, copy=False), axis, keepdims, "count_nonzero"), INT64, copy=False)


def _first_extreme(x: Array, combiner: Elementwise, axes: tuple[int, ...], keepdims: bool, call: str) -> Array:
    """The first position that holds the fold's value, or a NaN. It reads the array twice."""
    count = folded_count(x, axes, call)
    dtype, shape = _count_dtype(count), tuple(n if k in axes else 1 for k, n in enumerate(x.shape))
    places = nodes.view(bind(IOTA, (), (count,)), contiguous(shape).broadcast(x.shape))
    found = x == fold(x, combiner, axes, dtypes.as_dtype(x.dtype), True, call)
    if dtypes.is_inexact(x.dtype):
        found = found | (x != x)
    found = where(found, from_node(nodes.cast(places, dtype)), count)
    return astype(fold(found, MINIMUM, axes, dtype, keepdims, call), INT64, copy=False)


def _position_of_extreme(a: Any, combiner: Elementwise, axis: Any, out: Any, keepdims: bool, call: str) -> Array:
    x = operand(a)
    axes = folded_axes(None if axis is None else shapes.as_integer(axis, call, "the axis"), x.ndim, call)
    if not folded_count(x, axes, call):
        raise ShapeError(f"{call}: an empty sequence has no extreme; the shape is {x.shape}, with axes {axes}")
    return deliver(_first_extreme(x, combiner, axes, keepdims, call), out, call)


@gated(np.argmax)
def argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Array:
    """The position of the first largest element, or of the first NaN, along an axis or in the flattened array."""
    return _position_of_extreme(a, MAXIMUM, axis, out, keepdims, "argmax")


@gated(np.argmin)
def argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Array:
    """The position of the first smallest element, or of the first NaN, along an axis or in the flattened array."""
    return _position_of_extreme(a, MINIMUM, axis, out, keepdims, "argmin")


def mean_dtype(x: Array, dtype: Any) -> DType:
    return dtypes.as_dtype(dtype if dtype is not None else dtypes.inexact_dtype(x.dtype))


def mean_over(x: Array, axis: Any, dtype: DType, keepdims: bool, mask: Any, call: str, lost: Any = 0) -> Array:
    """The sum of the chosen elements, divided by their count less `lost`, or by zero if that is negative."""
    count, working = folded_count(x, axis, call), dtypes.compute_dtype(dtype)
    if x.dtype == BOOL and dtypes.is_inexact(dtype):
        total = astype(_count_true(x, axis, keepdims, call, mask), working)
    else:
        total = fold(x, ADD, axis, working, keepdims, call, None, mask)
    if count > _LARGEST_EXACT_COUNT or not dtypes.is_inexact(working):
        working = np.promote_types(working, FLOAT64)
    if mask is True:
        divisor: Any = as_float(builtins.max(count - lost, 0))
    else:
        chosen = _count_true(ops.broadcast_to(as_mask(mask, call), x.shape), axis, keepdims, call)
        divisor = astype(maximum(chosen - lost, 0), dtypes.real_dtype(working))
    return astype(astype(total, working, copy=False) / divisor, dtype, copy=False)


def squared_distance(x: Array, centre: Any) -> Array:
    deviations: Array = x - centre
    if not dtypes.is_complex(deviations.dtype):
        return deviations * deviations
    return square(applied(REAL, deviations)) + square(applied(IMAG, deviations))


def degrees_lost(ddof: Any, correction: Any, call: str) -> Any:
    if correction is not None and ddof != 0:
        raise ArgumentError(f"{call}: ddof and correction are two names for one argument; give one of them")
    return ddof if correction is None else correction


def variance(x: Array, axis: Any, dtype: Any, lost: Any, keepdims: bool, mask: Any, centre: Any, call: str) -> Array:
    """The variance in two passes, so that a large mean cancels nothing. Half floats work in float32."""
    result = mean_dtype(x, dtype)
    working = dtypes.compute_dtype(result)
    if centre is None:
        with_phase = dtypes.complex_dtype(working) if dtypes.is_complex(x.dtype) else working
        centre = mean_over(x, axis, with_phase, True, mask, call)
    result = dtypes.real_dtype(result) if dtype is None else result
    return mean_over(squared_distance(x, centre), axis, result, keepdims, mask, call, lost)


def root(spread: Array) -> Array:
    """The square root in the same dtype, which may be an integer."""
    return astype(sqrt(spread), spread.dtype, copy=False)


def _numpy_mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """It does not take `where`, since NumPy warns when that leaves nothing to average."""
    host: Any = np.array(a) if type(a) is list else a
    return host.mean(axis, dtype, out, keepdims)


def _numpy_spread(function: Callable[..., Any]) -> Callable[..., Any]:
    def reference(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
        if ddof >= (a.size if axis is None else a.shape[axis]) or a.dtype in dtypes.HALF:
            raise ValueError("NumPy would warn, or overflow a half float")
        return function(a, axis, ddof=ddof, keepdims=keepdims)

    return reference


@gated(_numpy_mean, direct=direct_calls.MEAN)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Array:
    """The arithmetic mean over some axes, or all. That of integers is float64."""
    x = operand(a)
    return deliver(mean_over(x, axis, mean_dtype(x, dtype), keepdims, where, "mean"), out, "mean", "unsafe")


@gated(_numpy_spread(np.var))
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Array:
    """The sum of squared distances from the mean, divided by the count less `ddof` or `correction`."""
    lost = degrees_lost(ddof, correction, "var")
    return deliver(variance(operand(a), axis, dtype, lost, keepdims, where, mean, "var"), out, "var", "unsafe")


@gated(_numpy_spread(np.std))
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Array:
    """The square root of `var`."""
    lost = degrees_lost(ddof, correction, "std")
    return deliver(root(variance(operand(a), axis, dtype, lost, keepdims, where, mean, "std")), out, "std", "unsafe")
