"""Derivatives and edges."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.arguments import at_least, one_of, real_number
from ndfuse._core.dtypes import BOOL, HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse.image._axes import Axes, ChannelAxis, as_image, as_mask, channels, spatial_axes, window_axes
from ndfuse.image._borders import padded
from ndfuse.image._histograms import threshold_otsu
from ndfuse.image._linear import gaussian_filter, weighted_sums
from ndfuse.image._morphology import minimum_filter
from ndfuse.image._pixels import as_narrow_float, as_unit_float, cast
from ndfuse.image._regions import connected_to
from ndfuse.image._windows import Span, shifted

_GRADIENT = (0, 1), (1, 0)  # the orders along (y, x) of the derivatives along x and y
_MAX_KSIZE = 31
_ROUNDING = 32  # units in the last place of a strength that a flat patch can have


def _sobel_taps(size: int, order: int) -> HostArray:
    """Differences of some order, smoothed by binomial weights to a length of `size`. The size 1 does not smooth."""
    taps = np.ones(1)
    for k in range(max(size - 1, 2 * bool(order))):
        taps = np.convolve(taps, [-1, 1] if k < order else [1, 1])
    return np.pad(taps, int(len(taps) == 1))


def _derivatives(
    x: Array, axes: Axes, orders: Sequence[Sequence[int]], ksize: Any, mode: str, call: str
) -> list[Array]:
    """A derivative for each list of orders along the axes, all from one padded image."""
    size = at_least(1, ksize, call, "ksize")
    if size % 2 == 0 or size > _MAX_KSIZE:
        raise ArgumentError(f"{call}: ksize must be odd and at most {_MAX_KSIZE}, not {size}")
    spans = [Span(axis, max(size, 3), max(size, 3) // 2) for axis in axes]
    if max(map(max, orders)) >= spans[0].size:
        raise ArgumentError(f"{call}: a ksize of {size} is too small for the order {max(map(max, orders))}")
    x = padded(as_narrow_float(x), spans, mode, 0, call)
    results = []
    for each in orders:
        result, taps = x, [_sobel_taps(size, order) for order in each]
        if size <= 3 and len(axes) == 2:  # too few terms to be worth two passes
            result = weighted_sums(x, spans, np.outer(*taps))
        else:
            for span, weights in zip(spans, taps, strict=True):
                result = weighted_sums(result, [span], weights)
        results.append(result)
    return results


def _magnitude(across: Array, down: Array, norm: Any, call: str) -> Array:
    if one_of(("l2", "l1", True), norm, call, "magnitude") == "l1":
        return abs(across) + abs(down)
    squares = across * across + down * down
    # A flat patch would have the slope 0 / 0.
    return with_derivative_of(ops.sqrt(squares), lambda: ops.sqrt(ops.where(squares == 0, 1, squares)))


def sobel(
    image: Any,
    axis: int | None = None,
    *,
    dx: int | None = None,
    dy: int | None = None,
    ksize: int = 3,
    magnitude: str | bool = False,
    mode: str | None = None,
    channel_axis: ChannelAxis = "auto",
) -> Any:
    """The pair of derivatives (along x, along y), or with `magnitude` their norm: "l2", or the quicker "l1".

    The orders `dx` and `dy` ask for one derivative, as in OpenCV, and so does an `axis`, as in SciPy. The border is
    "mirror", OpenCV's, or with an axis "reflect", SciPy's. Integers of up to 16 bits give float32.
    """
    call, has_orders = "image.sobel", dx is not None or dy is not None
    if (axis is not None) + has_orders + bool(magnitude) > 1:
        raise ArgumentError(f"{call}: give only one of axis, dx and dy, or magnitude")
    x = as_image(image, call, 2 if axis is None else 1)
    if axis is not None:
        axes, axis = window_axes(x, None, None, channel_axis, call), shapes.normalize_axis(axis, x.ndim, call)
        orders = [int(each == one_of(axes, axis, call, "axis")) for each in axes]
        return _derivatives(x, axes, [orders], ksize, mode or "reflect", call)[0]
    plane, border = spatial_axes(x, channel_axis, call), mode or "mirror"
    if has_orders:
        orders = [at_least(0, dy or 0, call, "dy"), at_least(0, dx or 0, call, "dx")]
        at_least(1, sum(orders), call, "dx + dy")
        return _derivatives(x, plane, [orders], ksize, border, call)[0]
    across, down = _derivatives(x, plane, _GRADIENT, ksize, border, call)
    return _magnitude(across, down, magnitude, call) if magnitude else (across, down)


def _ridges(strength: Array, across: Array, down: Array, plane: Axes, call: str) -> Array:
    """Where the strength is no less than it is one pixel up and one pixel down the gradient."""
    spans = [Span(axis, 3, 1) for axis in plane]
    around = padded(strength, spans, "constant", inf, call)  # so the outermost pixels are never edges
    is_steep, falls = abs(down) > abs(across), (down < 0) != (across < 0)
    share = ops.minimum(abs(down), abs(across)) / ops.maximum(abs(down), abs(across))

    def beside(k: int) -> Array:
        straight = ops.where(is_steep, shifted(around, spans, (1 + k, 1)), shifted(around, spans, (1, 1 + k)))
        opposite = ops.where(is_steep, shifted(around, spans, (1 + k, 1 - k)), shifted(around, spans, (1 - k, 1 + k)))
        return ops.where(falls, opposite, shifted(around, spans, (1 + k, 1 + k))) * share + straight * (1 - share)

    return (beside(1) <= strength) & (beside(-1) <= strength)


def _thresholds(strength: Array, plane: Axes, low: Any, high: Any, kind: str, top: int, call: str) -> tuple[Any, Any]:
    """Both thresholds, in the units of the strength. `top` is the pixel value that was scaled to 1."""
    if one_of(("absolute", "ratio", "quantile", "otsu"), kind, call, "thresholds") == "otsu":
        if high is not None:
            raise ArgumentError(f"{call}: Otsu's method finds the high threshold, so high_threshold must be None")
        low, high = 0.5 if low is None else low, 1
    top = top if kind == "absolute" else 1
    low = 0.1 if low is None else real_number(low, call, "low_threshold") / top
    high = 0.2 if high is None else real_number(high, call, "high_threshold") / top
    if not 0 <= low <= high <= (inf if kind == "absolute" else 1):
        limit = "" if kind == "absolute" else " <= 1"
        raise ArgumentError(f"{call}: 0 <= low <= high{limit} must hold, but they are {low * top} and {high * top}")
    if kind == "quantile":
        low, high = ops.quantile(strength, [low, high], plane, keepdims=True)
    elif kind != "absolute":
        unit = ops.max(strength, plane) if kind == "ratio" else threshold_otsu(strength, axes=plane)
        low, high = (ops.expand_dims(unit, plane) * share for share in (low, high))
    return low, high


def canny(
    image: Any,
    sigma: float = 1.0,
    low_threshold: float | None = None,
    high_threshold: float | None = None,
    mask: Any = None,
    use_quantiles: bool = False,
    *,
    mode: str = "constant",
    cval: float = 0.0,
    thresholds: str = "absolute",
    ksize: int = 3,
    magnitude: str = "l2",
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Thin edges in a grey image, as booleans: the ridges above the low threshold that somewhere reach the high one.

    `thresholds` says what those two are: "absolute" strengths, a "ratio" of the greatest strength, or a "quantile".
    With "otsu" the high one is found by Otsu's method, and the low one is a ratio of it, by default a half.
    """
    call = "image.canny"
    x = as_image(image, call)
    if any(x.shape[axis] > 1 for axis in channels(x, channel_axis, call)):
        raise ShapeError(f"{call}: the image must be grey, but its shape {x.shape} has channels; use rgb2gray")
    plane = spatial_axes(x, channel_axis, call)
    pixels = as_unit_float(x)
    blurred = partial(gaussian_filter, sigma=sigma, mode=mode, cval=cval, axes=plane)
    valid = ops.ones([n if axis in plane else 1 for axis, n in enumerate(x.shape)], BOOL)
    if mask is not None:
        valid = as_mask(mask, x, call)
    if mask is None and mode != "constant":
        pixels = blurred(pixels)
    else:  # what is masked or outside must not darken its surroundings
        pixels = blurred(ops.where(valid, pixels, 0)) / (
            blurred(cast(valid, pixels.dtype)) + np.finfo(pixels.dtype).eps
        )
    across, down = _derivatives(pixels, plane, _GRADIENT, ksize, "reflect", call)
    strength = _magnitude(across, down, magnitude, call)
    top = np.iinfo(x.dtype).max if dtypes.is_integer(x.dtype) else 1
    kind = "quantile" if use_quantiles else thresholds
    low, high = _thresholds(strength, plane, low_threshold, high_threshold, kind, top, call)
    weak = (
        _ridges(strength, across, down, plane, call)
        & (strength >= low)
        & (strength > _ROUNDING * np.finfo(pixels.dtype).eps)
    )
    if mask is not None:
        weak &= minimum_filter(valid, 3, axes=plane)
    strong = weak & (strength >= high)
    del pixels, across, down, strength  # or they would be stored
    return connected_to(strong, weak, plane, diagonals=True)
