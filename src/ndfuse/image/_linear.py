"""Linear filters, with the borders and the rounding of `scipy.ndimage`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from math import isfinite
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import FLOAT64, DType, HostArray
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._ops.conversion import asarray, holds_arrays
from ndfuse.image._axes import ChannelAxis, as_image, at_least, count_of, per_axis, positive, window_axes
from ndfuse.image._borders import padded
from ndfuse.image._pixels import cast, delivered, float_dtype, output_dtype, truncated
from ndfuse.image._windows import Span, along_runs, centered, shifted

_TERMS_AT_ONCE = 32  # a longer sum goes in equal parts, which share their machine code


def _scaled(term: Array, weight: Any) -> Array:
    return term if isinstance(weight, float) and weight == 1 else term * weight


def _terms(x: Array, spans: Sequence[Span], weights: Array | HostArray) -> Iterator[Array]:
    """The weighted pixels, in SciPy's order. The last bit of their sum decides how an integer result is truncated."""
    is_constant = isinstance(weights, np.ndarray)
    if is_constant and weights.ndim == 1 and len(weights) % 2:
        middle, taps = len(weights) // 2, weights.tolist()
        for sign, pair in ((1, ops.add), (-1, ops.subtract)):
            if taps[:middle] == [sign * weight for weight in taps[:middle:-1]]:
                yield _scaled(shifted(x, spans, [middle]), taps[middle])
                for k in range(middle):
                    yield _scaled(pair(shifted(x, spans, [k]), shifted(x, spans, [2 * middle - k])), taps[k])
                return
    values: Any = weights if is_constant else cast(asarray(weights), x.dtype)
    places = [tuple(place) for place in np.argwhere(values)] if is_constant else list(np.ndindex(weights.shape))
    if weights.ndim == 1:
        places = places[-1:] + places[:-1]
    for place in places or [(0,) * weights.ndim]:
        yield _scaled(shifted(x, spans, place), float(values[place]) if is_constant else values[place])


def weighted_sums(x: Array, spans: Sequence[Span], weights: Array | HostArray) -> Array:
    """The correlation of a padded float image with weights."""
    terms = _terms(x, spans, weights)
    total = next(terms)
    for done in range(0, weights.size - 1, _TERMS_AT_ONCE):
        if done:
            ops.eval(total)
        total = sum(islice(terms, _TERMS_AT_ONCE), total)
    return total


def _working_dtype(x: Array, result: DType) -> DType:
    """SciPy always works in float64. That shows only if the result is truncated, or if more bits go in or come out."""
    if dtypes.is_floating(result) and (dtypes.is_floating(x.dtype) or x.dtype.itemsize <= 2):
        return np.promote_types(float_dtype(result), float_dtype(x.dtype, float_dtype(result)))
    return FLOAT64


def correlated(
    x: Array, spans: Sequence[Span], weights: Array | HostArray, dtype: DType, mode: Any, cval: Any, call: str
) -> Array:
    """One pass of a linear filter, with its border, giving `dtype`."""
    x = padded(cast(x, _working_dtype(x, dtype)), spans, mode, cval, call)
    return truncated(weighted_sums(x, spans, weights), dtype)


def as_weights(weights: Any, call: str) -> Array | HostArray:
    """An array of ours stays one, so that it can be differentiated. Others are constants, whose zeros cost nothing."""
    is_ours = isinstance(weights, Array) or (isinstance(weights, list | tuple) and holds_arrays(weights))
    found = asarray(weights) if is_ours else np.asarray(weights)
    if not found.size or not found.ndim:
        raise ShapeError(f"{call}: the kernel must have axes and elements, but its shape is {found.shape}")
    if dtypes.kind(found.dtype) not in "biuf":
        raise DTypeError(f"{call}: the kernel must be real, not {found.dtype}")
    return found if is_ours else found.astype(np.float64)


def _filtered(
    call: str, image: Any, weights: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any, channel_axis: Any
) -> Array:
    x, weights = as_image(image, call, 1), as_weights(weights, call)
    spans = centered(window_axes(x, weights.ndim, axes, channel_axis, call), weights.shape, origin, call)
    if "convolve" in call:
        spans, weights = [span.mirrored() for span in spans], weights[(slice(None, None, -1),) * weights.ndim]
    result = correlated(x, spans, weights, output_dtype(output, x.dtype, call), mode, cval, call)
    return delivered(result, output, call)


def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The sum of each pixel's neighbours, times the weights at their places."""
    return _filtered("image.correlate", input, weights, output, mode, cval, origin, axes, channel_axis)


def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """`correlate`, with the weights reversed along each axis."""
    return _filtered("image.convolve", input, weights, output, mode, cval, origin, axes, channel_axis)


def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """`correlate` along one axis."""
    return _filtered("image.correlate1d", input, weights, output, mode, cval, origin, axis, None)


def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """`convolve` along one axis."""
    return _filtered("image.convolve1d", input, weights, output, mode, cval, origin, axis, None)


def _gaussian_taps(sigma: float, size: int, order: int = 0) -> HostArray:
    """Weights that sum to 1, or those that correlate with a derivative of that curve."""
    places = np.arange(size) - (size - 1) / 2
    squares = places**2
    bell = np.exp(-0.5 / (sigma * sigma) * (squares - squares.min()))
    taps: HostArray = bell / bell.sum()
    return taps * hermeval(places / sigma, [0] * order + [sigma**-order]) if order else taps


def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Gaussian smoothing, or its derivative of some `order`, one axis after another.

    The kernel reaches `truncate` standard deviations, or `radius` pixels, to each side.
    """
    call = "image.gaussian_filter"
    x = as_image(input, call, 1)
    dtype, chosen = output_dtype(output, x.dtype, call), window_axes(x, count_of(sigma), axes, channel_axis, call)
    settings = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    columns = (per_axis(setting, len(chosen), call, name) for name, setting in settings.items())
    for axis, width, degree, border, reach in zip(chosen, *columns, strict=True):
        width = float(width)
        if width < 0 or not isfinite(width):
            raise ArgumentError(f"{call}: sigma must be finite and not negative, but it is {sigma}")
        if width > 1e-15:
            reach = at_least(0, int(truncate * width + 0.5) if reach is None else reach, call, "the radius")
            taps = _gaussian_taps(width, 2 * reach + 1, at_least(0, degree, call, "order"))
            x = correlated(x, [Span(axis, len(taps), reach)], taps, dtype, border, cval, call)
    return delivered(truncated(x, dtype), output, call)


def gaussian_kernel(size: Any, sigma: Any = None, *, dtype: Any = None) -> Array:
    """A Gaussian that sums to 1, with `size` as its side or its (rows, columns). `sigma` defaults to a side / 4."""
    call = "image.gaussian_kernel"
    sides = [at_least(1, side, call, "size") for side in per_axis(size, 2, call, "size")]
    rows, columns = (
        _gaussian_taps(side / 4 if width is None else float(positive(width, call, "sigma")), side)
        for side, width in zip(sides, per_axis(sigma, 2, call, "sigma"), strict=True)
    )
    return asarray(np.outer(rows, columns), dtype)


def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The mean over a box, one axis after another."""
    call = "image.uniform_filter"
    x = as_image(input, call, 1)
    dtype = output_dtype(output, x.dtype, call)
    spans = centered(window_axes(x, count_of(size), axes, channel_axis, call), size, origin, call)
    for span, border in zip(spans, per_axis(mode, len(spans), call, "mode"), strict=True):
        # Sums of bytes are exact in float32, and no quotient of them is rounded up to a whole number.
        are_bytes = x.dtype.itemsize == dtype.itemsize == 1 and span.size < 1 << 14 and cval == 0
        x = padded(cast(x, dtypes.FLOAT32 if are_bytes else _working_dtype(x, dtype)), [span], border, cval, call)
        x = truncated(along_runs(x, span.axis, span.size, ops.add, may_overlap=False) / span.size, dtype)
    return delivered(truncated(x, dtype), output, call)
