"""Values between pixels: which pixels a position draws on, with what weights, and what lies beyond the edges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from math import comb, factorial
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._core import dtypes, shapes
from ndfuse._core.arguments import one_of, real_number
from ndfuse._core.dtypes import BOOL, INT32, INT64, DType, HostArray
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._core.layout import Layout, contiguous
from ndfuse._ir import nodes
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise import blending
from ndfuse.image._axes import Axes, laid_along
from ndfuse.image._borders import PAD_MODES, padded
from ndfuse.image._linear import weighted_sums
from ndfuse.image._pixels import as_float, as_unit_float, cast, rounded
from ndfuse.image._windows import Span, combined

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

    @property
    def support(self) -> int:
        """How many pixels a position draws on, along each axis."""
        return self.method + 1 if isinstance(self.method, int) else {"lower": 1, "cosine": 2, "cubic": 4}[self.method]

    def _wrapped(self, position: Array, length: int) -> Array:
        """In the mode "wrap", the first pixel and the last are one."""
        if self.mode != "wrap" or length == 1:
            return position
        return ops.where((position < 0) | (position > length - 1), position % (length - 1), position)

    def _taps(self, position: Array) -> tuple[Array, Sequence[Array]]:
        """The first of the consecutive pixels that a position draws on, as a float, and their weights."""
        middle = ops.floor(position + 0.5 if self.method in (0, 2, 4) else position)
        back = (self.support - 1) // 2
        return middle - back if back else middle, _weights(self.method, position - middle)

    def _bordered(self, values: Array, position: Array, length: int) -> Array:
        return ops.where((position >= 0) & (position <= length - 1), values, rounded(operand(self.cval), values.dtype))

    def along_axis(self, x: Array, axis: int, position: Array) -> Array:
        """The values at a vector of positions along one axis, for every line of the image."""
        length, position = x.shape[axis], laid_along(self._wrapped(position, x.shape[axis]), (axis,), x.ndim)
        first, weights = self._taps(position)
        weights, terms = [cast(weight, x.dtype) for weight in weights], []
        for k in range(self.support):
            index = _clamped(_folded(first + k, length, self.extension), 0, length - 1)
            terms += _gathered(x, {axis: cast(index, INT64)})
            if self.mode == "grid-constant":
                terms[k] = self._bordered(terms[k], first + k, length)
        result = _blended(terms, weights)
        return self._bordered(result, position, length) if self.mode == "constant" else result

    def at(self, x: Array, positions: Mapping[int, Array]) -> Array:
        """The values at positions along some axes. Those broadcast against the image's other axes.

        The image gets a margin, so that each position is brought into range once, and not for each of its pixels.
        """
        lengths, margin, reach = x.shape, self.support + 1, self.support / 2 + 1
        spans = [Span(axis, 2 * margin + 1, margin) for axis in positions]
        x = padded(x, spans, self.extension, rounded(operand(self.cval), x.dtype), "image")
        firsts, weights = {}, []
        for axis, position in positions.items():
            position = self._wrapped(position, lengths[axis])
            position = position if self.blends else self._taps(position)[0]  # so that a mirror does not turn a tie
            position = _clamped(_folded(position, lengths[axis], self.extension), -reach, lengths[axis] - 1 + reach)
            first, shares = self._taps(position)
            firsts[axis] = cast(first, INT32 if x.size < 2**31 else INT64) + margin
            weights.append([cast(share, x.dtype) for share in shares])
        values = _gathered(x, firsts, self.support)
        for each in reversed(weights):
            values = [_blended(values[k : k + self.support], each) for k in range(0, len(values), self.support)]
        (result,) = values
        if self.mode == "constant":
            for axis, position in positions.items():
                result = self._bordered(result, position, lengths[axis])
        return result


def _blended(values: Sequence[Array], weights: Sequence[Array]) -> Array:
    return combined(list(map(ops.multiply, values, weights)), ops.add) if weights else values[0]


def _gathered(x: Array, indices: Mapping[int, Array], count: int = 1) -> list[Array]:
    """The pixels at `count` steps along each axis from indices that are in range. They all share one address."""
    strides = contiguous(x.shape).strides
    offsets = cast(combined([index * strides[axis] for axis, index in indices.items()], ops.add), INT64)
    shape = shapes.broadcast([offsets.shape, tuple(1 if k in indices else n for k, n in enumerate(x.shape))], "image")
    kept = [0 if axis in indices or x.shape[axis] == 1 else stride for axis, stride in enumerate(strides)]
    steps = (count,) * len(indices)
    region = Layout((*steps, *shape), (*(strides[axis] for axis in indices), *[0] * (len(shape) - x.ndim), *kept))
    found = from_node(nodes.gather(to_node(x), to_node(offsets), region))
    return [found[(*step, ...)] for step in np.ndindex(steps)]


def sampler(x: Array, order: Any, mode: Any, cval: Any, call: str) -> Sampler:
    """The sampler for SciPy's arguments."""
    method = _METHODS[one_of(_METHODS, (0 if x.dtype == BOOL else 1) if order is None else order, call, "order")]
    return Sampler(method, one_of(PAD_MODES, mode, call, "mode"), real_number(cval, call, "cval"))


def grid_sampler(x: Array, order: Any, mode: Any, cval: Any, preserve_range: bool, call: str) -> tuple[Array, Sampler]:
    """The pixels to interpolate and the sampler, for scikit-image's arguments."""
    found = sampler(x, order, GRID_MODES[one_of(GRID_MODES, mode, call, "mode")], cval, call)
    if not found.blends:
        return x, found
    if x.dtype == BOOL:
        raise DTypeError(f"{call}: booleans cannot be blended; use order=0, or cast the image")
    return as_float(x) if preserve_range else as_unit_float(x), found


def _clamped(position: Array, low: float, high: float) -> Array:
    """The nearest position in a range. A NaN, too, must give an index."""
    position = ops.where(position >= low, position, low)
    return ops.where(position <= high, position, high)


def _folded(position: Array, length: int, extension: str) -> Array:
    """The position in the image that stands for one in its repeating extension."""
    if extension in ("nearest", "grid-constant") or length == 1:
        return position
    if extension == "grid-wrap":
        return position - ops.floor(position / length) * length
    mirror = 0.5 if extension == "reflect" else 0  # how far it is beyond the middle of the last pixel
    period = 2 * (length - 1 + 2 * mirror)
    position = position - ops.floor((position + mirror) / period) * period
    return ops.minimum(position, period - 2 * mirror - position)


def _spline(degree: int, distance: Any) -> Any:
    """The B-spline at a distance from its centre that is not negative."""
    terms = [(k, (degree + 1) / 2 - k - distance) for k in range(degree // 2 + 1)]
    return sum((-1) ** k * comb(degree + 1, k) / factorial(degree) * (u * (u > 0)) ** degree for k, u in terms)


def _weights(method: Method, fraction: Array) -> Sequence[Array]:
    """The weights of consecutive pixels, for a position that is `fraction` past the middle or lower middle one.

    A pixel that is just picked has none.
    """
    if method in (0, "lower"):
        return []
    if isinstance(method, int) and method > 1:
        return [_spline(method, abs(fraction + (method // 2 - k))) for k in range(method + 1)]
    return {1: blending.linear, "cosine": blending.cosine, "cubic": blending.catmull_rom}[method](fraction)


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
