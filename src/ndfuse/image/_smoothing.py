"""Smoothing that keeps edges."""

from __future__ import annotations

from collections.abc import Sequence
from math import log, nan
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.arguments import at_least, one_of
from ndfuse._core.dtypes import INT32
from ndfuse._numpy.creation.conversion import asarray
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse.image._axes import Axes, ChannelAxis, as_image, channels, laid_along, positive, spatial_axes
from ndfuse.image._borders import padded
from ndfuse.image._pixels import as_narrow_float, cast, rounded
from ndfuse.image._windows import Span, combined, shifted, windows


def _planes(x: Array, color: bool, channel_axis: ChannelAxis, call: str) -> tuple[list[Array], Axes]:
    """The arrays that make up one colour, and the axis to join them on. Without `color`, channels are just a batch."""
    axis = channels(x, channel_axis, call) if color else ()
    return ops.split(x, x.shape[axis[0]], axis[0]) if axis else [x], axis


def _joined(planes: Sequence[Array], axis: Axes, like: Array) -> Array:
    return rounded(ops.concatenate(planes, axis[0]) if axis else planes[0], like.dtype)


def bilateral(
    image: Any,
    win_size: int | None = None,
    sigma_color: Any = None,
    sigma_spatial: float = 1.0,
    *,
    color: bool = True,
    mode: str = "mirror",
    cval: float = 0.0,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The mean over a disc, with Gaussian weights on the distance and on the difference in value, in the image's dtype.

    The disc is `win_size` across, or reaches 1.5 × `sigma_spatial`. `sigma_color` is in the pixels' own units, and
    defaults to their standard deviation. With `color`, the difference is the sum of those of the channels.
    """
    call = "image.bilateral"
    x = as_image(image, call)
    plane, width = spatial_axes(x, channel_axis, call), float(positive(sigma_spatial, call, "sigma_spatial"))
    by_sigma = win_size is None or win_size in (0, -1)  # OpenCV's ways to leave it out
    radius = max(round(1.5 * width) if by_sigma else at_least(1, win_size, call, "win_size") // 2, 1)
    spans, values = [Span(axis, 2 * radius + 1, radius) for axis in plane], as_narrow_float(x)
    centres, axis = _planes(values, color, channel_axis, call)
    if sigma_color is None:
        spread = ops.std(values, plane + axis, keepdims=True)
        sigma = ops.where(spread == 0, 1, spread)[..., None, None]
    else:
        sigma = asarray(positive(sigma_color, call, "sigma_color"), values.dtype)
    squares = ((np.indices((2 * radius + 1,) * 2) - radius) ** 2).sum(0)
    nearness = asarray(np.exp(-0.5 * squares / width**2) * (squares <= radius**2), values.dtype)
    views = [windows(padded(centre, spans, mode, cval, call), spans)[0] for centre in centres]
    gap = combined([abs(view - centre[..., None, None]) for view, centre in zip(views, centres, strict=True)], ops.add)
    # Weights that small count for nothing, and would be subnormal numbers, which are slow.
    floor = 2 * log(np.finfo(values.dtype).eps)
    weights = nearness * ops.exp(ops.maximum(gap * gap * (-0.5 / (sigma * sigma)), floor))
    total = ops.sum(weights, (-2, -1))
    return _joined([ops.sum(weights * view, (-2, -1)) / total for view in views], axis, x)


def mean_shift(
    image: Any,
    sigma_spatial: float,
    sigma_color: float,
    iterations: int = 5,
    *,
    color: bool = True,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Each pixel's value after it has moved, `iterations` times, to the mean place and value of those that are like it.

    Those are within 1.5 × `sigma_spatial` along each axis, and within `sigma_color` in value. With `color`, that is
    the Euclidean distance over the channels. The result has the image's dtype.
    """
    call = "image.mean_shift"
    x = as_image(image, call)
    plane = spatial_axes(x, channel_axis, call)
    radius = max(int(1.5 * positive(sigma_spatial, call, "sigma_spatial")), 1)
    spans, limit = (
        [Span(axis, 2 * radius + 1, radius) for axis in plane],
        positive(sigma_color, call, "sigma_color") ** 2,
    )
    modes, axis = _planes(as_narrow_float(x), color, channel_axis, call)
    # Nothing is like a NaN, so the border is never counted.
    views = [windows(padded(values, spans, "constant", nan, call), spans)[0] for values in modes]
    places = [laid_along(ops.arange(n, dtype=INT32), (k,), x.ndim) for k, n in enumerate(modes[0].shape)]
    steps = ops.arange(-radius, radius + 1, dtype=modes[0].dtype)

    def moved(modes: Sequence[Array], around: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        gaps = [pixels - mode[..., None, None] for pixels, mode in zip(around, modes, strict=True)]
        is_like = combined([gap * gap for gap in gaps], ops.add) <= limit
        count = ops.maximum(ops.sum(is_like, (-2, -1), steps.dtype), 1)
        *changes, down, across = (
            ops.sum(ops.where(is_like, values, 0), (-2, -1)) / count for values in (*gaps, steps[:, None], steps)
        )
        shifts = dict(zip(plane, (down, across), strict=True))
        return [mode + change for mode, change in zip(modes, changes, strict=True)], [
            place + cast(ops.rint(shifts[k]), INT32) if k in plane else place for k, place in enumerate(places)
        ]

    for turn in range(at_least(0, iterations, call, "iterations")):
        modes, places = moved(modes, [take_found(view, tuple(places)) for view in views] if turn else views)
    return ops.copy(_joined(modes, axis, x))


def _diffusion_rate(x: Array, plane: Axes, conductance: Any, flux: str, equation: str, call: str) -> Array:
    spans = [Span(axis, 3, 1) for axis in plane]
    around = padded(x, spans, "nearest", 0, call)

    def at(axis: int, along: int, aside: int = 0) -> Array:
        return shifted(around, spans, (1 + aside, 1 + along) if axis else (1 + along, 1 + aside))

    steps = {(axis, side): at(axis, side) - x for axis in (0, 1) for side in (-1, 1)}
    typical = ops.mean(steps[0, 1] ** 2 + steps[1, 1] ** 2, plane, keepdims=True) * conductance**2
    scale = 1 / ops.where(typical == 0, 1, typical)
    flows = []
    for (axis, side), step in steps.items():
        square = step * step
        if equation == "curvature":  # the whole gradient, midway between the two pixels
            square = square + ((at(axis, 0, 1) - at(axis, 0, -1) + at(axis, side, 1) - at(axis, side, -1)) / 4) ** 2
            step = step / ops.sqrt(ops.where(square == 0, 1, square))
        passed = ops.exp(ops.maximum(square * -scale, -60)) if flux == "exponential" else 1 / (1 + square * scale)
        flows.append(step * passed)
    rate = combined(flows, ops.add)
    if equation == "gradient":
        return rate
    # Only the neighbours that a pixel moves toward set its speed, which keeps the scheme stable.
    toward = combined([ops.where(step * rate > 0, step * step, 0) for step in steps.values()], ops.add)
    return ops.where(toward == 0, 0, rate * ops.sqrt(ops.where(toward == 0, 1, toward)))


def anisotropic_diffusion(
    image: Any,
    time_step: float = 0.125,
    conductance: Any = 1.0,
    iterations: int = 10,
    flux: str = "exponential",
    equation: str = "gradient",
    *,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Diffusion that is slow across edges, as floats in the image's own range.

    The `equation` is Perona and Malik's "gradient", or the modified "curvature" equation. A gradient of s passes
    `exp(-s²)` of the flux ("exponential") or `1 / (1 + s²)` ("quadratic"), where s is in units of `conductance`
    times the image's root mean square gradient. Steps of up to 0.25, or 0.125 for curvature, are stable.
    """
    call = "image.anisotropic_diffusion"
    x = as_narrow_float(as_image(image, call))
    plane = spatial_axes(x, channel_axis, call)
    positive(time_step, call, "time_step")
    settings = (
        positive(conductance, call, "conductance"),
        one_of(("exponential", "quadratic"), flux, call, "flux"),
        one_of(("gradient", "curvature"), equation, call, "equation"),
    )
    for _ in range(at_least(0, iterations, call, "iterations")):
        x = x + time_step * _diffusion_rate(x, plane, *settings, call)
        ops.eval(x)  # a cut in the middle of a step would store its many terms
    return ops.copy(x)
