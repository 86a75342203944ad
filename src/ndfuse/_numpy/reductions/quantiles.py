"""Medians and quantiles: a sort, then a choice or a blend of neighbouring ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._array.subclasses import Subclassed, as_class, plain
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import FLOAT64, INT64
from ndfuse._core.errors import ArgumentError, DTypeError, IndexingError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import deliver
from ndfuse._numpy.elementwise.elementwise import ceil, floor, isfinite, isnan, maximum, minimum, rint, where
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._numpy.reductions.cumulative import cumsum
from ndfuse._numpy.reductions.folding import lanes, restored
from ndfuse._numpy.reductions.reduction import count_nonzero, mean_dtype
from ndfuse._numpy.reductions.statistics import aligned_weights

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# From the count of elements and the fraction, a rank that starts at 0.
Rank = Callable[[Any, Array], Array]


def _plotting_position(alpha: float, beta: float) -> Rank:
    """The continuous family of Hyndman and Fan."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _averaged_step(n: Any, q: Array) -> Array:
    rank = n * q - 1
    return where(rank == floor(rank), rank + 0.5, ceil(rank))


_CHOSEN: dict[str, Rank] = {
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "closest_observation": lambda n, q: rint(n * q) - 1,
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
}
_BLENDED: dict[str, Rank] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (floor((n - 1) * q) + ceil((n - 1) * q)),
    "averaged_inverted_cdf": _averaged_step,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _at_rank(ordered: Array, rank: Any, count: Any) -> Array:
    """Each lane's element of a rank. The ranks may have more axes in front, and are kept below the count."""
    starts = ops.reshape(ops.arange(0, ordered.size, ordered.shape[-1]), ordered.shape[:-1])
    return take_found(ops.reshape(ordered, -1), starts + maximum(minimum(astype(rank, INT64), count - 1), 0))


def _counted(rows: Array, skip_nan: bool) -> Any:
    return count_nonzero(~isnan(rows), -1) if skip_nan and dtypes.is_inexact(rows.dtype) else rows.shape[-1]


def _spoiled_by_nan(result: Array, ordered: Array, skip_nan: bool) -> Array:
    """A sort puts NaN last."""
    if skip_nan or not dtypes.is_inexact(ordered.dtype):
        return result
    return where(isnan(ordered[..., -1]), ordered[..., -1], result)


def _median(x: Array, axis: Any, out: Any, keepdims: bool, skip_nan: bool, call: str) -> Array:
    axes, dtype = shapes.normalize_axes(axis, x.ndim, call), mean_dtype(x, None)
    rows = lanes(x, axes)
    if not rows.size:
        middle = ops.full(rows.shape[:-1], np.nan, dtype)
    else:
        rows = ops.sort(rows, stable=False)
        count, working = _counted(rows, skip_nan), dtypes.compute_dtype(dtype)
        low, high = (astype(_at_rank(rows, rank, count), working) for rank in ((count - 1) // 2, count // 2))
        middle = astype(_spoiled_by_nan(where(count % 2, low, (low + high) / 2), rows, skip_nan), dtype)
    return deliver(restored(middle, x.shape, axes, keepdims), out, call, "unsafe")


def _median_of_subclass(x: Subclassed, axis: Any, out: Any, keepdims: bool) -> Array:
    """As in NumPy, the subclass's own `mean` gets the middle elements."""
    axes = shapes.normalize_axes(axis, x.ndim, "median")
    rows = ops.sort(lanes(plain(x), axes), stable=False)
    count = rows.shape[-1]
    middle = _spoiled_by_nan(rows[..., (count - 1) // 2 : count // 2 + 1], rows[..., None, :], not count)
    if keepdims:
        middle = ops.expand_dims(middle, axes)
    return as_class(type(x), middle, x).mean(axis=-1, out=out)


@gated(np.median)
def median(a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False) -> Array:
    """The middle element over some axes or all, or the mean of the middle two. The input is never overwritten."""
    if isinstance(a, Subclassed):
        return _median_of_subclass(a, axis, out, keepdims)
    return _median(operand(a), axis, out, keepdims, False, "median")


def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The median of the elements that are not NaN."""
    return _median(operand(a), axis, out, keepdims, True, "nanmedian")


def _blend(ordered: Array, rank: Array, count: Any, *, weak: bool) -> Array:
    """The line between two neighbours, measured from the nearer one so that it meets both exactly."""
    below = floor(rank)
    low, high, part = _at_rank(ordered, below, count), _at_rank(ordered, below + 1, count), rank - below
    dtype = ordered.dtype if weak and dtypes.is_inexact(ordered.dtype) else part.dtype
    rise = high - low
    return where(part >= 0.5, high - rise * astype(1 - part, dtype), low + rise * astype(part, dtype))


def _unweighted(rows: Array, q: Array, method: str, skip_nan: bool, *, weak: bool) -> Array:
    rows = ops.sort(rows, stable=False)
    count = _counted(rows, skip_nan)
    rank = (_CHOSEN.get(method) or _BLENDED[method])(astype(count, q.dtype) if dtypes.is_inexact(q.dtype) else count, q)
    if method in _CHOSEN or (method == "linear" and not dtypes.is_inexact(rank.dtype)):
        return _spoiled_by_nan(_at_rank(rows, rank, count), rows, skip_nan)
    return _spoiled_by_nan(_blend(rows, rank, count, weak=weak), rows, skip_nan)


def _weighted(rows: Array, weights: Array, q: Array, skip_nan: bool, call: str) -> Array:
    """The first element at which the share of the weight so far reaches the fraction, and is not zero."""
    totals = weights.sum(-1, FLOAT64)
    usable = (weights >= 0).all() & (isfinite(totals) & (totals > 0)).all()
    require(usable, ArgumentError, f"{call}: the weights must be finite, not negative, and not all zero")
    order = ops.argsort(rows)
    rows, weights = (ops.take_along_axis(y, order, -1) for y in (rows, weights))
    share = cumsum(where(isnan(rows), 0, weights) if skip_nan else weights, -1, FLOAT64)
    share = astype(share / share[..., -1:], dtypes.inexact_dtype(q.dtype))
    rank = count_nonzero((share < q[..., None]) | (share == 0), -1)
    return _spoiled_by_nan(_at_rank(rows, rank, rows.shape[-1]), rows, skip_nan)


def _quantile(a: Any, q: Any, axis: Any, out: Any, method: str, keepdims: bool, weights: Any, call: str) -> Array:
    x, fractions, skip_nan = operand(a), operand(q), call.startswith("nan")
    whole = 100 if call.endswith("percentile") else 1
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"{call}: the array must be real, not {x.dtype}")
    if method not in _CHOSEN and method not in _BLENDED:
        raise ArgumentError(f"{call}: the method must be one of {', '.join([*_BLENDED, *_CHOSEN])}, not {method!r}")
    if weights is not None and method != "inverted_cdf":
        raise ArgumentError(f"{call}: only the method 'inverted_cdf' takes weights, not {method!r}")
    require(
        ((fractions >= 0) & (fractions <= whole)).all(), ArgumentError, f"{call}: q must be in the range [0, {whole}]"
    )
    axes = shapes.normalize_axes(axis, x.ndim, call)
    rows = lanes(x, axes)
    shape = fractions.shape + rows.shape[:-1]
    fractions = ops.reshape(fractions if whole == 1 else fractions / whole, fractions.shape + (1,) * (rows.ndim - 1))
    if not rows.shape[-1] and not skip_nan:
        raise IndexingError(f"{call}: an empty slice has no quantiles; the shape is {x.shape}, with axes {axes}")
    if not rows.size:
        result = ops.full(shape, np.nan, mean_dtype(x, None))
    elif weights is None:
        result = _unweighted(rows, fractions, method, skip_nan, weak=q.__class__ in (int, float))
    else:
        weights = ops.broadcast_to(aligned_weights(weights, x, axis, call), x.shape)
        result = _weighted(rows, lanes(weights, axes), fractions, skip_nan, call)
    broadcasts = method in _BLENDED and not keepdims  # NumPy blends with a ufunc
    return deliver(restored(result, x.shape, axes, keepdims), out, call, "unsafe", broadcasts=broadcasts)


@gated(np.quantile)
def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Array:
    """The value below which the fraction `q` of the elements lies. The axes of `q` come first."""
    return _quantile(a, q, axis, out, method, keepdims, weights, "quantile")


@gated(np.percentile)
def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Array:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile(a, q, axis, out, method, keepdims, weights, "percentile")


def nanquantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Array:
    """`quantile` of the elements that are not NaN."""
    return _quantile(a, q, axis, out, method, keepdims, weights, "nanquantile")


def nanpercentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Array:
    """`percentile` of the elements that are not NaN."""
    return _quantile(a, q, axis, out, method, keepdims, weights, "nanpercentile")
