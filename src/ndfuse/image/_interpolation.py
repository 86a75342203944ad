"""Values between pixels: which pixels a position draws on, with what weights, and what lies beyond the edges."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import comb, factorial, pi
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, INT32, INT64, DType, HostArray
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._ops.advanced_indexing import take_found
from ndfuse.image._axes import Axes, laid_along, one_of
from ndfuse.image._linear import weighted_sums
from ndfuse.image._pixels import as_float, as_unit_float, cast
from ndfuse.image._windows import PAD_MODES, Span, combined, padded

Method = int | str  # the degree of a B-spline, or "lower", "cosine" or "cubic"

_METHODS: dict[Any, Method] = {
    **{degree: degree for degree in range(6)},
    "nearest": 0,
    "lower": "lower",
    "bilinear": 1,
    "cosine": "cosine",
    "bicubic": "cubic",
    "spline": 3,
}
# scikit-image's names for borders, and SciPy's.
GRID_MODES = {
    "constant": "grid-constant",
    "edge": "nearest",
    "symmetric": "reflect",
    "reflect": "mirror",
    "wrap": "grid-wrap",
}
_SPLINE_MARGIN = 12  # pixels, as in SciPy


class Tap(NamedTuple):
    """One of the pixels that positions draw on along an axis."""

    index: Array
    weight: Array | None  # None if it is the only one
    inside: Array | None  # None if the border is made of pixels


class Sampler(NamedTuple):
    """A way to interpolate, and a border in the names of `scipy.ndimage.map_coordinates`."""

    method: Method
    mode: str
    cval: Any

    @property
    def blends(self) -> bool:
        return self.method not in (0, "lower")

    @property
    def is_spline(self) -> bool:
        return isinstance(self.method, int) and self.method > 1

    @property
    def extension(self) -> str:
        """How the grid of pixels goes on. Two modes are about positions, and mirror the pixels."""
        return {"constant": "mirror", "wrap": "mirror", "grid-mirror": "reflect"}.get(self.mode, self.mode)

    def coefficients(self, x: Array, axes: Axes) -> tuple[Array, int]:
        """What a spline must weigh in order to pass through the pixels, and the margin that was added."""
        if not self.is_spline:
            return x, 0
        extension, margin = self.extension, 0
        if extension in ("nearest", "grid-constant"):
            margin = _SPLINE_MARGIN
            x = padded(x, [Span(axis, 2 * margin + 1, margin) for axis in axes], extension, self.cval, "image")
            extension = "reflect" if extension == "nearest" else "mirror"
        taps = _inverse_spline(self.method, x.dtype)
        for axis in axes:
            span = [Span(axis, len(taps), len(taps) // 2)]
            x = weighted_sums(padded(x, span, extension, 0, "image"), span, taps)
        return x, margin

    def taps(self, position: Array, length: int) -> list[Tap]:
        if self.mode == "wrap" and length > 1:  # the first pixel and the last are one
            position = ops.where((position < 0) | (position > length - 1), position % (length - 1), position)
        within = (position >= 0) & (position <= length - 1) if self.mode == "constant" else None
        is_centered = isinstance(self.method, int) and self.method % 2 == 0
        start = ops.floor(position + 0.5 if is_centered else position)
        weights = _weights(self.method, position - start)
        # A position that is not finite must still give an index that is in range.
        limit = 2.0 ** (30 if length < 2**28 else 60)
        first = cast(ops.fmin(ops.fmax(start, -limit), limit), INT32 if length < 2**28 else INT64)
        taps = []
        for k, weight in enumerate(weights, -((len(weights) - 1) // 2)):
            index = first + k if k else first
            inside = (index >= 0) & (index < length) if self.mode == "grid-constant" else within
            taps.append(Tap(_folded(index, length, self.extension), weight, inside))
        return taps

    def blended(self, taps: Sequence[Tap], values: Sequence[Array]) -> Array:
        terms = []
        for (_, weight, inside), value in zip(taps, values, strict=True):
            value = value if inside is None else ops.where(inside, value, ops.asarray(self.cval).astype(value.dtype))
            terms.append(value if weight is None else value * cast(weight, value.dtype))
        return combined(terms, ops.add)

    def along_axis(self, x: Array, axis: int, positions: Array) -> Array:
        """The values at a vector of positions along one axis, for every line of the image."""
        taps = self.taps(positions, x.shape[axis])
        # The taps are few and each is read for every line, so they are computed once.
        ops.eval(taps)
        values = [take_found(x, (*[slice(None)] * axis, tap.index)) for tap in taps]
        spread = [[None if part is None else laid_along(part, (axis,), x.ndim) for part in tap[1:]] for tap in taps]
        return self.blended([Tap(tap.index, *parts) for tap, parts in zip(taps, spread, strict=True)], values)

    def at(self, x: Array, axes: Axes, positions: Sequence[Array], others: Sequence[Any]) -> Array:
        """The values at positions along some axes. `others` is the index for each of the remaining axes."""
        each = [self.taps(position, x.shape[axis]) for axis, position in zip(axes, positions, strict=True)]

        def value(indices: tuple[Array, ...]) -> Array:
            if len(indices) == len(axes):
                chosen, rest = dict(zip(axes, indices, strict=True)), iter(others)
                return take_found(x, tuple(chosen[axis] if axis in chosen else next(rest) for axis in range(x.ndim)))
            taps = each[len(indices)]
            return self.blended(taps, [value((*indices, tap.index)) for tap in taps])

        result = value(())
        each.clear()  # arrays that are still held get stored, and a recursive closure outlives its call
        return result


def sampler(x: Array, order: Any, mode: Any, cval: Any, call: str) -> Sampler:
    """The sampler for SciPy's arguments."""
    method = _METHODS[one_of(_METHODS, (0 if x.dtype == BOOL else 1) if order is None else order, call, "order")]
    return Sampler(method, one_of(PAD_MODES, mode, call, "mode"), cval)


def grid_sampler(x: Array, order: Any, mode: Any, cval: Any, preserve_range: bool, call: str) -> tuple[Array, Sampler]:
    """The pixels to interpolate and the sampler, for scikit-image's arguments."""
    found = sampler(x, order, GRID_MODES[one_of(GRID_MODES, mode, call, "mode")], cval, call)
    if not found.blends:
        return x, found
    if x.dtype == BOOL:
        raise DTypeError(f"{call}: booleans cannot be blended; use order=0, or cast the image")
    return as_float(x) if preserve_range else as_unit_float(x), found


def _folded(index: Array, length: int, extension: str) -> Array:
    """The pixel that stands at an index of the extended image."""
    if extension in ("nearest", "grid-constant") or length == 1:
        return ops.minimum(ops.maximum(index, 0), length - 1)
    if extension == "grid-wrap":
        return index % length
    repeats_edge = extension == "reflect"
    period = 2 * (length - 1 + repeats_edge)
    index = index % period
    return ops.minimum(index, period - repeats_edge - index)


def _spline(degree: int, distance: Any) -> Any:
    """The B-spline at a distance from its centre that is not negative."""
    terms = [(k, (degree + 1) / 2 - k - distance) for k in range(degree // 2 + 1)]
    return sum((-1) ** k * comb(degree + 1, k) / factorial(degree) * (u * (u > 0)) ** degree for k, u in terms)


def _weights(method: Method, fraction: Array) -> Sequence[Array | None]:
    """The weights of consecutive pixels, for a position that is `fraction` past the middle or lower middle one."""
    if method in (0, "lower"):
        return [None]
    if method in (1, "cosine"):
        share = fraction if method == 1 else 0.5 - 0.5 * ops.cos(pi * fraction)
        return [1 - share, share]
    if isinstance(method, int):
        return [_spline(method, abs(fraction + (method // 2 - k))) for k in range(method + 1)]
    t, u = fraction, 1 - fraction  # Catmull and Rom's cubic
    return [-0.5 * t * u * u, 1 + t * t * (1.5 * t - 2.5), 1 + u * u * (1.5 * u - 2.5), -0.5 * u * t * t]


@cache
def _inverse_spline(degree: int, dtype: DType) -> HostArray:
    """The filter that undoes sampling a B-spline. It is endless, and is cut where it falls below the precision."""
    samples = _spline(degree, abs(np.arange(-(degree // 2), degree // 2 + 1.0)))
    half = np.zeros(128)
    for pole in (root for root in np.roots(samples).real if abs(root) < 1):
        half += pole ** (np.arange(len(half)) + degree // 2 - 1) / np.polyval(np.polyder(samples), pole)
    half = half[abs(half) > np.finfo(dtype).eps / 8]
    return np.concatenate([half[:0:-1], half])


def clipped(result: Array, x: Array, axes: Axes, sampler: Sampler) -> Array:
    """A result held to the range of each input image, and of the border's value if that shows in it."""
    has_border = sampler.mode == "grid-constant"
    if not dtypes.is_floating(result.dtype) or not (has_border or sampler.is_spline or sampler.method == "cubic"):
        return result

    def extremes(y: Array) -> tuple[Array, Array]:
        own = tuple(axis - x.ndim for axis in axes)
        return ops.fmin.reduce(y, own, keepdims=True), ops.fmax.reduce(y, own, keepdims=True)

    low, high = extremes(x)
    if has_border:
        least, greatest = extremes(result)
        shows = (least <= sampler.cval) & (greatest >= sampler.cval)
        low = ops.where(shows, ops.minimum(low, sampler.cval), low)
        high = ops.where(shows, ops.maximum(high, sampler.cval), high)
    # The bounds only tidy up, so the slope is that of the pixels even where one lies on a bound.
    return ops.where(result < low, low, ops.where(result > high, high, result))


def as_size(size: Any, call: str) -> tuple[int, ...]:
    """An output shape, whose lengths may be floats with whole values."""
    lengths = np.asarray(size)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or not np.all((lengths >= 1) & (lengths % 1 == 0)):
        raise ArgumentError(f"{call}: output_shape must be a sequence of positive whole numbers, not {size}")
    return tuple(map(int, lengths))
