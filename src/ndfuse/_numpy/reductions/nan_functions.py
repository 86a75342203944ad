"""Reductions that pass over NaN. Those that sort are in `quantiles`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import deliver, destination, scalar_if_0d
from ndfuse._numpy.elementwise.elementwise import fmax, fmin, isnan, where
from ndfuse._numpy.reductions.cumulative import cumprod, cumsum
from ndfuse._numpy.reductions.folding import as_mask
from ndfuse._numpy.reductions.reduction import (
    all,
    argmax,
    argmin,
    degrees_lost,
    mean_dtype,
    mean_over,
    prod,
    root,
    sum,
    variance,
)

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
]


def without_nan(a: Any, substitute: Any) -> Array:
    x = operand(a)
    return where(isnan(x), astype(substitute, x.dtype), x) if dtypes.is_inexact(x.dtype) else x


@gated(np.nansum)
def nansum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    nan: Any = 0,
) -> Array:
    """`sum`, with each NaN counted as `nan`."""
    return sum(without_nan(a, nan), axis, dtype, out, keepdims, initial, where)


@gated(np.nanprod)
def nanprod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    nan: Any = 1,
) -> Array:
    """`prod`, with each NaN counted as `nan`."""
    return prod(without_nan(a, nan), axis, dtype, out, keepdims, initial, where)


@gated(np.nancumsum)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """`cumsum`, with each NaN counted as zero."""
    return cumsum(without_nan(a, 0), axis, dtype, out)


@gated(np.nancumprod)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """`cumprod`, with each NaN counted as one."""
    return cumprod(without_nan(a, 1), axis, dtype, out)


def nanmax(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    """The largest element that is not NaN, or NaN if there is no other."""
    return fmax.reduce(operand(a), axis, None, out, keepdims, initial, where)


def nanmin(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    """The smallest element that is not NaN, or NaN if there is no other."""
    return fmin.reduce(operand(a), axis, None, out, keepdims, initial, where)


def _with_a_number(a: Any, axis: Any, call: str) -> Array:
    x = operand(a)
    if x.size and dtypes.is_inexact(x.dtype):
        require(~all(isnan(x), axis).any(), ArgumentError, f"{call}: a slice holds nothing but NaN")
    return x


@gated(np.nanargmax)
def nanargmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Array:
    """The position of the first largest element that is not NaN."""
    return argmax(without_nan(_with_a_number(a, axis, "nanargmax"), -np.inf), axis, out, keepdims=keepdims)


@gated(np.nanargmin)
def nanargmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Array:
    """The position of the first smallest element that is not NaN."""
    return argmin(without_nan(_with_a_number(a, axis, "nanargmin"), np.inf), axis, out, keepdims=keepdims)


def _delivered(result: Array, x: Array, out: Any, call: str) -> Array:
    if out is not None and dtypes.is_inexact(x.dtype) and not dtypes.is_inexact(destination(out, call).dtype):
        raise DTypeError(f"{call}: out must be a float or complex when the array is, not {out.dtype}")
    return deliver(result, out, call, "unsafe")


def _numbers(x: Array, dtype: Any, mask: Any, call: str) -> Any:
    """The mask, less the NaNs."""
    if not dtypes.is_inexact(x.dtype):
        return mask
    if not dtypes.is_inexact(mean_dtype(x, dtype)):
        raise DTypeError(f"{call}: the dtype must be a float or complex when the array is, not {np.dtype(dtype)}")
    return ~isnan(x) if mask is True else ~isnan(x) & as_mask(mask, call)


def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Array:
    """The mean of the elements that are not NaN."""
    x, call = operand(a), "nanmean"
    mean = mean_over(x, axis, mean_dtype(x, dtype), keepdims, _numbers(x, dtype, where, call), call)
    return _delivered(mean, x, out, call)


def _variance(x: Array, axis: Any, dtype: Any, lost: Any, keepdims: bool, mask: Any, centre: Any, call: str) -> Array:
    mask = _numbers(x, dtype, mask, call)
    spread = variance(x, axis, dtype, lost, keepdims, mask, centre, call)
    if not dtypes.is_inexact(x.dtype) or not lost:
        return spread
    return scalar_if_0d(where(sum(mask, axis, keepdims=keepdims) > lost, spread, np.nan))


def nanvar(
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
    """The variance of the elements that are not NaN. It is NaN where they number no more than `ddof`."""
    x, lost = operand(a), degrees_lost(ddof, correction, "nanvar")
    return _delivered(_variance(x, axis, dtype, lost, keepdims, where, mean, "nanvar"), x, out, "nanvar")


def nanstd(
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
    """The square root of `nanvar`."""
    x, lost = operand(a), degrees_lost(ddof, correction, "nanstd")
    return _delivered(root(_variance(x, axis, dtype, lost, keepdims, where, mean, "nanstd")), x, out, "nanstd")
