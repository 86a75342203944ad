"""How much each pixel looks like a corner or a blob. All of these work on the last two axes, or those named."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse import image as images
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.arguments import at_least, finite, real_number
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse.image._axes import as_image
from ndfuse.image._pixels import as_unit_float
from ndfuse.vision._inputs import choice

FAST_RADIUS = 3
_QUARTER = [(-3, 0), (-3, 1), (-2, 2), (-1, 3)]
_HALF = [*_QUARTER, *((dx, -dy) for dy, dx in _QUARTER)]
_RING = [*_HALF, *((-dy, -dx) for dy, dx in _HALF)]


def shifted(x: Array, margin: int, dy: int = 0, dx: int = 0) -> Array:
    """For each pixel that is `margin` or more from the border, the one that is `dy` below it and `dx` to its right."""
    height, width = x.shape[-2:]
    part: Array = x[..., margin + dy : height - margin + dy, margin + dx : width - margin + dx]
    return part


def _over_arcs(ring: list[Array], length: int, combine: Callable[[Array, Array], Array]) -> list[Array]:
    """`combine` over each run of `length` neighbours on a ring. Runs double in length, and so share their work."""
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        ring = list(map(combine, ring, ring[step:] + ring[:step]))
        covered += step
    return ring


def fast_response(x: Array, arc_length: int) -> Array:
    """The most by which a whole arc is brighter or darker than its centre, for the pixels that have a whole ring."""
    centre, ring = shifted(x, FAST_RADIUS), [shifted(x, FAST_RADIUS, *offset) for offset in _RING]
    bright = reduce(ops.maximum, _over_arcs(ring, arc_length, ops.minimum), centre)
    dark = reduce(ops.minimum, _over_arcs(ring, arc_length, ops.maximum), centre)
    response: Array = ops.maximum(bright - centre, centre - dark)
    return response


def susan_disc(radius: int) -> list[tuple[int, int]]:
    steps = range(1 - radius, radius)
    return [(dy, dx) for dy in steps for dx in steps if math.hypot(dy, dx) < radius]


def similar_area(x: Array, radius: int, difference: float) -> Array:
    """A soft count of the pixels of a disc that are like its centre, for the pixels that have a whole disc."""
    centre = shifted(x, radius - 1)
    gaps = ((shifted(x, radius - 1, *offset) - centre) * (1 / difference) for offset in susan_disc(radius))
    area: Array = reduce(operator.add, (ops.exp(-ops.square(gap * gap * gap)) for gap in gaps))
    return area


def sobel_pair(x: Array) -> tuple[Array, Array]:
    """Sobel's derivatives down and across, for the pixels that have all their neighbours."""
    down, across = x[..., 2:, :] - x[..., :-2, :], x[..., 2:] - x[..., :-2]
    return (
        down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:],
        across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :],
    )


def structure(x: Array, average: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The determinant and the trace of the structure tensor, whose entries `average` gathers from each pixel's."""
    down, across = sobel_pair(x)
    yy, xy, xx = average(down * down), average(down * across), average(across * across)
    return yy * xx - xy * xy, yy + xx


def harris_response(
    image: Any,
    method: str = "k",
    k: float = 0.05,
    eps: float = 1e-6,
    sigma: float = 1,
    *,
    block_size: int | None = None,
) -> Array:
    """Harris's measure at each pixel of (..., height, width), as `skimage.feature.corner_harris` gives it.

    It is `det - k * trace**2` of the structure tensor, or `2 * det / (trace + eps)` for the method "eps". The tensor
    is averaged under a Gaussian of `sigma`, or over a square of `block_size` if that is given.
    """
    call = "vision.harris_response"
    x, method = as_unit_float(as_image(image, call)), choice(("k", "eps"), method, call, "method")

    def average(product: Array) -> Array:
        if block_size is None:
            return images.gaussian_filter(product, finite(sigma, call, "sigma"), mode="constant", axes=(-2, -1))
        side = at_least(2, block_size, call, "block_size")
        return images.uniform_filter(product, side, mode="constant", axes=(-2, -1))

    k, eps = real_number(k, call, "k"), real_number(eps, call, "eps")
    determinant, trace = structure(ops.pad(x, {-2: 1, -1: 1}), average)
    response: Array = determinant - k * trace * trace if method == "k" else 2 * determinant / (trace + eps)
    return response


def difference_of_gaussians(
    image: Any,
    low_sigma: Any,
    high_sigma: Any = None,
    *,
    mode: str = "nearest",
    cval: float = 0,
    channel_axis: int | None = None,
    truncate: float = 4.0,
) -> Array:
    """The image under a narrow Gaussian, less the image under a wide one, as in `skimage.filters`.

    Each sigma is a number, or one for each axis but `channel_axis`, and 0 leaves an axis alone. `high_sigma` is
    1.6 times `low_sigma` unless given. Integers are first scaled so that their greatest is 1.
    """
    call = "vision.difference_of_gaussians"
    x = as_unit_float(as_image(image, call, 1))
    skipped = None if channel_axis is None else shapes.normalize_axis(channel_axis, x.ndim, call)
    axes = tuple(axis for axis in range(x.ndim) if axis != skipped)
    low = np.array(low_sigma, float, ndmin=1)
    high = 1.6 * low if high_sigma is None else np.array(high_sigma, float, ndmin=1)
    if not {low.shape, high.shape} <= {(1,), (len(axes),)}:
        raise ShapeError(f"{call}: each sigma must be one number or {len(axes)}, not {low_sigma} and {high_sigma}")
    if not ((low >= 0) & (low <= high) & (high < np.inf)).all():
        raise ArgumentError(f"{call}: the sigmas must have 0 <= low_sigma <= high_sigma, not {low} and {high}")
    narrow, wide = (
        images.gaussian_filter(
            x, np.broadcast_to(sigma, len(axes)).tolist(), mode=mode, cval=cval, truncate=truncate, axes=axes
        )
        for sigma in (low, high)
    )
    difference: Array = narrow - wide
    return difference
