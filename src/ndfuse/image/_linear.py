"""Linear filters, with the borders and the rounding of `scipy.ndimage`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add, sub
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._array.gate import is_small
from ndfuse._core import dtypes
from ndfuse._core.arguments import at_least, finite
from ndfuse._core.dtypes import FLOAT64, DType, HostArray
from ndfuse._core.errors import DTypeError, ShapeError
from ndfuse._numpy.creation.conversion import asarray, holds_arrays
from ndfuse.image._axes import ChannelAxis, as_image, count_of, per_axis, positive, window_axes
from ndfuse.image._borders import padded
from ndfuse.image._pixels import cast, delivered, float_dtype, output_dtype, truncated
from ndfuse.image._windows import Span, along_runs, centered, node_reader, shifted

_TERMS_AT_ONCE = 32  # a longer sum goes in equal parts, which share their machine code


class _Term(NamedTuple):
    """A weight, and its place in the window. With a `partner`, the pixel there is added or subtracted."""

    weight: Any
    place: tuple[int, ...]
    partner: tuple[int, ...] | None = None
    pair: Callable[[Any, Any], Any] = add

    def value(self, pixel: Callable[[tuple[int, ...]], Any]) -> Any:
        found = pixel(self.place) if self.partner is None else self.pair(pixel(self.place), pixel(self.partner))
        return found if isinstance(self.weight, float) and self.weight == 1 else found * self.weight


def _terms(weights: Array | HostArray, dtype: DType) -> list[_Term]:
    """In float64 they are in SciPy's order, since the last bit of their sum decides how an integer is truncated."""
    places, middle = list(np.ndindex(weights.shape)), weights.size // 2
    if isinstance(weights, Array):
        values = cast(weights, dtype)
        terms = [_Term(values[place], place) for place in places]
        return terms[-1:] + terms[:-1] if weights.ndim == 1 else terms
    taps = weights.ravel().tolist()
    terms = list(map(_Term, taps, places))
    for sign, pair in ((1, add), (-1, sub)) if len(taps) % 2 and (weights.ndim == 1 or dtype != FLOAT64) else ():
        if taps[:middle] == [sign * weight for weight in taps[:middle:-1]]:
            terms = [terms[middle], *(_Term(taps[k], places[k], places[~k], pair) for k in range(middle))]
            break
    else:
        terms = terms[-1:] + terms[:-1] if weights.ndim == 1 else terms
    return [term for term in terms if term.weight] or terms[:1]


def weighted_sums(x: Array, spans: Sequence[Span], weights: Array | HostArray) -> Array:
    """The correlation of a padded float image with weights."""
    first, *terms = _terms(weights, x.dtype)
    # An array for each term would take as long as the kernel does on a megapixel.
    on_nodes = isinstance(weights, np.ndarray) and not is_small(x.size)
    total: Array | None = None
    for done in range(0, len(terms) or 1, _TERMS_AT_ONCE):
        pixel = node_reader(x, spans) if on_nodes else partial(shifted, x, spans)
        start = first.value(pixel) if total is None else to_node(total) if on_nodes else total
        found: Any = reduce(add, (term.value(pixel) for term in terms[done : done + _TERMS_AT_ONCE]), start)
        total = from_node(found) if on_nodes else found
        if done + _TERMS_AT_ONCE < len(terms):
            ops.eval(total)
    assert total is not None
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
    truncate = finite(truncate, call, "truncate")
    settings = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    columns = (per_axis(setting, len(chosen), call, name) for name, setting in settings.items())
    for axis, width, degree, border, reach in zip(chosen, *columns, strict=True):
        width = finite(width, call, "sigma")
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
