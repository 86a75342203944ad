"""Counting elements in bins. A bin has its left edge, and the last bin its right edge too."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host
from ndfuse._array.demands import require
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BFLOAT16, BOOL, COMPLEX128, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, HostArray
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError, translated
from ndfuse._core.mode import silently
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.sorting import BIN_EDGES
from ndfuse._numpy.calls import library
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import asarray, astype, operand
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._numpy.indexing.indexing import scatter_at
from ndfuse._numpy.indexing.positions import as_indices
from ndfuse._numpy.ordering.sorting import searchsorted

__all__ = ["bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


class _Bins(NamedTuple):
    edges: Array
    are_equal: bool

    @property
    def total(self) -> int:
        return len(self.edges) - 1


def _totals(numbers: Array, length: int, weights: Array | None, dtype: DType) -> Array:
    """The sum of the weights, or the count, for each of some numbers that are known to be below `length`."""
    totals = ops.zeros(length, dtype)
    scatter_at(totals, numbers, 1 if weights is None else weights, ADD, trusted=True)
    return totals


def _weights_for(weights: Any, shape: shapes.Shape, call: str) -> Array | None:
    if weights is None:
        return None
    x = operand(weights)
    if x.shape != shape:
        raise ShapeError(f"{call}: the weights have shape {x.shape}, but the data has shape {shape}")
    return ops.reshape(x, -1)


@gated(lambda x, *args, **kwargs: np.bincount(np.asarray(x), *args, **kwargs), reads=True)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    """How often each integer from 0 up occurs, or the sum of the weights at its occurrences."""
    numbers, length = as_indices(x, "bincount"), shapes.as_integer(minlength, "bincount", "minlength")
    if numbers.ndim != 1:
        raise ShapeError(f"bincount: the integers must be 1-d, but their shape is {numbers.shape}")
    if length < 0:
        raise ArgumentError(f"bincount: minlength cannot be negative, and is {length}")
    amounts = _weights_for(weights, numbers.shape, "bincount")
    if amounts is not None and dtypes.is_complex(amounts.dtype):
        raise DTypeError(f"bincount: the weights must be real, not {amounts.dtype}")
    if numbers.size:
        lowest, highest = ops.min(numbers), ops.max(numbers)
        ops.eval(lowest, highest)
        if lowest < 0:
            raise ArgumentError(f"bincount: the integers cannot be negative, and one is {lowest}")
        length = max(length, int(highest) + 1)
    return _totals(numbers, length, amounts, INT64 if amounts is None or not numbers.size else FLOAT64)


@gated(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Array:
    """The number of the bin that each element is in, with 0 before the first of some rising or falling edges."""
    values, edges, side = operand(x), operand(bins), "left" if right else "right"
    if dtypes.is_complex(values.dtype) or dtypes.is_complex(edges.dtype):
        raise DTypeError(f"digitize: the elements and edges must be real, not {values.dtype} and {edges.dtype}")
    if edges.ndim != 1:
        raise ShapeError(f"digitize: the edges must be 1-d, but their shape is {edges.shape}")
    if not ops.any(edges[1:] < edges[:-1]):
        return searchsorted(edges, values, side)
    if ops.any(edges[1:] > edges[:-1]):
        raise ArgumentError("digitize: the edges must be monotonically increasing or decreasing")
    return len(edges) - searchsorted(edges[::-1], values, side)


def _sample(a: Any, call: str) -> Array:
    x = operand(a)
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"{call}: the data must be real, not {x.dtype}")
    return astype(x, {BOOL: UINT8, BFLOAT16: FLOAT32}.get(x.dtype, x.dtype), copy=False)


def _equal_edges(x: Array, bins: int | str, span: Any, dtype: DType) -> Array:
    """NumPy places the edges, since a difference in their last bit would move elements to other bins."""
    if span is not None:
        span = tuple(np.asarray(end)[()] if isinstance(end, Array) else end for end in span)
    if isinstance(bins, str):
        rule = bins
        (count,) = library.find_positions(rule, lambda host: (len(np.histogram_bin_edges(host, rule, span)) - 1,), x)
        bins = int(count)
    if span is not None or not x.size:
        return from_host(silently(np.histogram_bin_edges, np.empty(0, dtype), bins, span))
    return library.call(BIN_EDGES, [ops.stack([ops.min(x), ops.max(x)])], bins, now=True)


def _bins_for(x: Array, bins: Any, span: Any, dtype: DType, call: str) -> _Bins:
    """The bins for a 1-d sample. `dtype` is that of the edges over a given span."""
    if not isinstance(bins, str):
        edges = operand(bins)
        if edges.ndim > 1 or not edges.size:
            raise ShapeError(f"{call}: the edges must be 1-d and not empty, but their shape is {edges.shape}")
        if edges.ndim:
            require(~ops.any(edges[:-1] > edges[1:]), ArgumentError, f"{call}: the edges must increase monotonically")
            return _Bins(edges, False)
        bins = shapes.as_integer(bins, call, "the number of bins")
        if bins < 1:
            raise ArgumentError(f"{call}: the number of bins must be positive, not {bins}")
    try:
        return _Bins(_equal_edges(x, bins, span, dtype), True)
    except ValueError as error:
        raise translated(error, call) from None


def _bin_numbers(x: Array, bins: _Bins) -> Array:
    """The bin of each element that is between the outer edges, and some bin for any other."""
    edges, last = bins.edges, bins.total - 1
    if not bins.are_equal:
        return searchsorted(edges[1:-1], x, "right")
    low, high = astype(edges[0], FLOAT64), astype(edges[-1], FLOAT64)
    estimate = (astype(x, FLOAT64) - low) * (bins.total / (high - low))
    # Most processors have vector conversions and comparisons only for the narrower integer.
    numbers = astype(ops.fmin(ops.fmax(estimate, 0), last), INT32 if last < 1 << 30 else INT64)
    places = astype(numbers, dtypes.unsigned_dtype(numbers.dtype))  # which cannot count from the end
    # Rounding can put an element that is on or next to an edge into the neighbouring bin.
    numbers = numbers - (x < take_found(edges, places)) + (x >= take_found(edges[1:], places))
    return astype(ops.minimum(ops.maximum(numbers, 0), last), INT64)


def _cell_numbers(columns: Sequence[Array], axes: Sequence[_Bins], outside: int) -> Array:
    cells, is_inside = operand(0), operand(True)
    for x, bins in zip(columns, axes, strict=True):
        cells = cells * bins.total + _bin_numbers(x, bins)
        is_inside = is_inside & (x >= bins.edges[0]) & (x <= bins.edges[-1])
    return ops.where(is_inside, cells, outside)


def _binned(columns: Sequence[Array], axes: Sequence[_Bins], weights: Array | None, dtype: DType) -> Array:
    """The totals in a grid of bins. One more cell takes the points outside it, so that no shape depends on data."""
    shape = tuple(bins.total for bins in axes)
    size = prod(shape)
    wide = {"f": FLOAT64, "c": COMPLEX128}.get(dtypes.kind(dtype), dtype)
    cells = _cell_numbers(columns, axes, size)
    totals = _totals(cells, size + 1, weights, wide)
    return astype(ops.reshape(totals[:-1], shape), dtype)


def _widths(bins: _Bins) -> Array:
    return astype(bins.edges[1:] - bins.edges[:-1], FLOAT64)


def _one_axis(a: Any, bins: Any, span: Any, weights: Any, call: str) -> tuple[Array, _Bins, Array | None]:
    sample = _sample(a, call)
    x, amounts = ops.reshape(sample, -1), _weights_for(weights, sample.shape, call)
    if isinstance(bins, str) and amounts is not None:
        raise DTypeError(f"{call}: the number of bins cannot be estimated for weighted data")
    return x, _bins_for(x, bins, span, x.dtype, call), amounts


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    """The edges that `histogram` would use."""
    return asarray(_one_axis(a, bins, range, weights, "histogram_bin_edges")[1].edges)


def _quiet_histogram(a: HostArray, *args: Any, **kwargs: Any) -> Any:
    """NumPy warns about booleans and complex numbers."""
    sample = np.asarray(a)
    if sample.dtype.kind == "c":
        raise DTypeError("histogram: complex numbers have no order")
    return np.histogram(sample.view(UINT8) if sample.dtype == BOOL else sample, *args, **kwargs)


@gated(_quiet_histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, Array]:
    """The number of elements, or the sum of their weights, in each bin, and the edges.

    `bins` is the edges, or a number of equal bins over `range`, or the name of one of NumPy's rules for that number.
    With `density`, the result is scaled so that its integral is 1.
    """
    x, axis, amounts = _one_axis(a, bins, range, weights, "histogram")
    totals = _binned([x], [axis], amounts, INT64 if amounts is None else amounts.dtype)
    return totals / _widths(axis) / ops.sum(totals) if density else totals, axis.edges


def _grid_histogram(
    points: Array, bins: Any, spans: Any, density: bool | None, weights: Any, call: str
) -> tuple[Array, list[Array]]:
    """The histogram of points with a row for each coordinate."""
    columns = list(points)
    each = bins if isinstance(bins, list | tuple) or operand(bins).ndim else [bins] * len(columns)
    spans = [None] * len(columns) if spans is None else spans
    if not len(each) == len(spans) == len(columns):
        raise ArgumentError(f"{call}: there are {len(columns)} coordinates, {len(each)} bins and {len(spans)} ranges")
    if any(isinstance(count, float) and count < 1 for count in each):
        raise ArgumentError(f"{call}: each number of bins must be positive, but they are {each}")
    axes = [_bins_for(*arguments, FLOAT64, call) for arguments in zip(columns, each, spans, strict=True)]
    totals = _binned(columns, axes, _weights_for(weights, points.shape[1:], call), FLOAT64)
    if density:
        whole = ops.sum(totals)
        for widths in ops.ix_(*map(_widths, axes)):
            totals = totals / widths
        totals = totals / whole
    return totals, [axis.edges for axis in axes]


@gated(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    """`histogram` in several dimensions, of an array with a row for each point, or a list with one for each axis."""
    points = _sample(ops.stack(sample) if isinstance(sample, list | tuple) and sample else sample, "histogramdd")
    if points.ndim not in (1, 2):
        raise ShapeError(f"histogramdd: the sample must be 1-d or 2-d, but its shape is {points.shape}")
    points = points[None] if points.ndim == 1 else points if isinstance(sample, list | tuple) else points.T
    return _grid_histogram(points, bins, range, density, weights, "histogramdd")


@gated(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, Array, Array]:
    """`histogram` of points in a plane, and the edges along each axis. `bins` is for both axes, or is a pair."""
    x, y = operand(x), operand(y)
    if x.ndim != 1 or x.shape != y.shape:
        raise ShapeError(f"histogram2d: x and y must be 1-d and of one length, not {x.shape} and {y.shape}")
    is_sequence = isinstance(bins, list | tuple) or operand(bins).ndim
    pair = bins if is_sequence and len(bins) == 2 else [bins, bins]
    points = _sample(ops.stack([x, y]), "histogram2d")
    totals, (x_edges, y_edges) = _grid_histogram(points, pair, range, density, weights, "histogram2d")
    return totals, x_edges, y_edges
