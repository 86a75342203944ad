"""Histograms of images, and the thresholds and tone curves that come from them."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes
from ndfuse._core.arguments import at_least, one_of
from ndfuse._core.dtypes import BOOL, FLOAT64, INT32, INT64, UINT8
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.shapes import Shape
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._numpy.indexing.indexing import scatter_at
from ndfuse.image._axes import Axes, ChannelAxis, as_image, as_mask, window_axes
from ndfuse.image._pixels import as_float, cast, float_dtype

_MAX_LEVELS = 1 << 26  # bins of one integer each


class _Bins(NamedTuple):
    """Equal bins. `low` and `high` are their outer edges or, if each holds one integer, the first and last of those."""

    total: int
    low: Any
    high: Any
    are_levels: bool

    def _edge(self, number: Array) -> Array:
        edge: Array = cast(number, self.low.dtype) * ((self.high - self.low) / self.total) + self.low
        return edge

    def place(self, x: Array) -> Array:
        """How many bins' widths each pixel is from the lowest edge."""
        place: Array = (x - self.low) / (self.high - self.low) * self.total
        return place

    def numbers(self, x: Array) -> Array:
        if self.are_levels:
            found: Array = cast(x, INT32) - self.low if x.itemsize < 4 else cast(x, INT64) - self.low
            return found
        number = cast(ops.fmin(ops.fmax(self.place(x), 0), self.total - 1), INT32)
        # Rounding can put a pixel that is on or next to an edge into the neighbouring bin.
        return ops.clip(number - (x < self._edge(number)) + (x >= self._edge(number + 1)), 0, self.total - 1)

    def centers(self) -> Array:
        numbers = ops.arange(self.total)
        return numbers + self.low if self.are_levels else (self._edge(numbers) + self._edge(numbers + 1)) / 2


def _levels(low: int, high: int, call: str) -> _Bins:
    if high - low >= _MAX_LEVELS:
        raise ArgumentError(f"{call}: a bin for each integer from {low} to {high} is too many; cast to a float")
    return _Bins(high - low + 1, low, high, True)


def _own_bins(x: Array, axes: Axes | None, nbins: Any, call: str, mask: Any = True) -> _Bins:
    """Bins that cover the pixels. For floats, they are the range over `axes`; for integers, they may be wider."""
    count = at_least(1, nbins, call, "nbins")
    if dtypes.is_integer(x.dtype):
        ends = (0, 255) if x.dtype == UINT8 else (int(ops.min(x)), int(ops.max(x)))
        return _levels(*ends, call)
    low = ops.min(x, axes, keepdims=axes is not None, where=mask, initial=np.inf)
    high = ops.max(x, axes, keepdims=axes is not None, where=mask, initial=-np.inf)
    require(ops.all(ops.isfinite(high - low)), ArgumentError, f"{call}: the range of the pixels is not finite")
    margin = cast(low == high, x.dtype) / 2
    return _Bins(count, low - margin, high + margin, False)


def _kept(x: Array, axes: Axes) -> Shape:
    return tuple(n for axis, n in enumerate(x.shape) if axis not in axes)


def _row_starts(x: Array, axes: Axes, length: int) -> Array:
    """Where each image's row begins, in a flat table with rows of this length."""
    kept = _kept(x, axes)
    return ops.expand_dims(ops.reshape(ops.arange(prod(kept)) * length, kept), axes)


def _counts(x: Array, axes: Axes, bins: _Bins, weights: Any = 1) -> Array:
    """The histogram of each image, along a last axis that takes the place of `axes`."""
    numbers = bins.numbers(x)
    if not bins.are_levels:
        ops.eval(numbers)  # in vectors and threads, which they would not be as a part of the scatter
    counts = ops.zeros(prod(_kept(x, axes)) * bins.total, INT64)
    scatter_at(counts, numbers + _row_starts(x, axes, bins.total), weights, ADD, trusted=True)
    return ops.reshape(counts, (*_kept(x, axes), bins.total))


def _pixels(image: Any, axes: Any, channel_axis: ChannelAxis, call: str) -> tuple[Array, Axes]:
    x = as_image(image, call, 1)
    chosen = tuple(sorted(window_axes(x, None, axes, channel_axis, call)))
    return cast(x, UINT8 if x.dtype == BOOL else float_dtype(x.dtype, x.dtype)), chosen


def histogram(
    image: Any,
    nbins: int = 256,
    source_range: str = "image",
    normalize: bool = False,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> tuple[Array, Array]:
    """The counts, and the centres of the bins. Floats get `nbins` bins, and integers one for each value.

    The bins cover the "image" or its "dtype". With `axes` or `channel_axis`, each image or channel has its own row.
    """
    call = "image.histogram"
    x, chosen = _pixels(image, axes, channel_axis, call)
    whole_range = one_of(("image", "dtype"), source_range, call, "source_range") == "dtype"
    weights: Any = 1
    if dtypes.is_integer(x.dtype):
        ends = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if whole_range else (int(ops.min(x)), int(ops.max(x)))
        bins = _levels(*ends, call)
    elif whole_range:
        bins = _Bins(at_least(1, nbins, call, "nbins"), ops.asarray(-1, x.dtype), ops.asarray(1, x.dtype), False)
        weights = abs(x) <= 1
    else:
        bins = _own_bins(x, None, nbins, call)
    counts = _counts(x, chosen, bins, weights)
    return counts / ops.sum(counts, -1, keepdims=True) if normalize else counts, bins.centers()


def equalize_hist(
    image: Any,
    nbins: int = 256,
    mask: Any = None,
    *,
    hist: Any = None,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """For each pixel, the share of the image that is no brighter: floats up to 1, with a flat histogram.

    Only pixels under the `mask` count. `hist` gives the counts, over the image's range or all of an integer dtype.
    """
    call = "image.equalize_hist"
    x, chosen = _pixels(image, axes, channel_axis, call)
    counted = True if mask is None else as_mask(mask, x, call)
    if hist is None:
        bins = _own_bins(x, chosen, nbins, call, counted)
        counts = _counts(x, chosen, bins, counted)
    else:
        counts = operand(hist)
        if mask is not None or not counts.size or counts.ndim < 1 or counts.shape[:-1] not in ((), _kept(x, chosen)):
            raise ShapeError(f"{call}: hist must be one row of counts, or one for each image, and takes no mask")
        counts = ops.broadcast_to(counts, (*_kept(x, chosen), counts.shape[-1]))
        bins = _bins_of_given(x, chosen, counts.shape[-1], call)
    totals = ops.cumsum(cast(counts, FLOAT64), -1)
    if bins.are_levels and mask is not None:  # pixels below all the counted ones go with the darkest of those
        totals = ops.maximum(totals, ops.min(totals, -1, keepdims=True, where=totals > 0, initial=np.inf))
    shares = ops.ravel(cast(totals / totals[..., -1:], float_dtype(x.dtype)))
    starts = _row_starts(x, chosen, bins.total)
    if bins.are_levels:
        return take_found(shares, bins.numbers(x) + starts)
    place = ops.fmin(ops.fmax(bins.place(x) - 0.5, 0), bins.total - 1)
    below = cast(place, INT32)
    left, right = (take_found(shares, starts + k) for k in (below, ops.minimum(below + 1, bins.total - 1)))
    return left + (right - left) * (place - ops.floor(place))


def _bins_of_given(x: Array, axes: Axes, total: int, call: str) -> _Bins:
    if not dtypes.is_integer(x.dtype):
        return _own_bins(x, axes, total, call)
    if total == 1 << 8 * x.itemsize:
        return _levels(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, call)
    low, high = (as_float(end(x, axes, keepdims=True)) for end in (ops.min, ops.max))
    return _Bins(total, low - 0.5, high + 0.5, False)


def _best_split(counts: Array, centers: Array) -> Array:
    """The centre of the last bin in the darker class."""
    weights = cast(counts, FLOAT64)
    below, sums = ops.cumsum(weights, -1), ops.cumsum(weights * centers, -1)
    above = below[..., -1:] - below
    between = below * above * (sums / below - (sums[..., -1:] - sums) / above) ** 2
    # An image of one value has no split, and gives that value's bin.
    best = ops.argmax(ops.where(below == 0, -1, ops.where(above == 0, 0, between)), -1, keepdims=True)
    return ops.sum(ops.where(ops.arange(counts.shape[-1]) == best, centers, 0), -1)


def threshold_otsu(
    image: Any = None, nbins: int = 256, *, hist: Any = None, axes: Any = None, channel_axis: ChannelAxis = "auto"
) -> Array:
    """The threshold that best separates two classes of pixels; `image > threshold` is the brighter one.

    `hist` may take the image's place, as counts or as (counts, centres).
    """
    call = "image.threshold_otsu"
    if hist is not None:
        counts = as_image(hist[0] if isinstance(hist, tuple) else hist, call, 1)
        return _best_split(counts, operand(hist[1]) if isinstance(hist, tuple) else ops.arange(counts.shape[-1]))
    if image is None:
        raise ArgumentError(f"{call}: give an image or a histogram")
    x, chosen = _pixels(image, axes, channel_axis, call)
    bins = _own_bins(x, chosen, nbins, call)
    counts = _counts(x, chosen, bins)
    if bins.are_levels:
        return _best_split(counts, bins.centers())
    low, high = (ops.reshape(end, (*counts.shape[:-1], 1)) for end in (bins.low, bins.high))
    darkest = ops.min(x, chosen)
    split = _best_split(counts, bins._replace(low=low, high=high).centers())
    return ops.where(darkest == ops.max(x, chosen), darkest, split)[()]
