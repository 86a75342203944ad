"""Connected regions. Following a region is serial by nature, so SciPy does it on the host."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.arguments import at_least, one_of
from ndfuse._core.dtypes import BOOL, INT32, HostArray
from ndfuse._core.errors import ArgumentError, RangeError, ShapeError
from ndfuse._numpy.calls.library import find_positions
from ndfuse._numpy.creation.conversion import asarray
from ndfuse.image._axes import Axes, ChannelAxis, as_image, laid_along, positive, spatial_axes, window_axes
from ndfuse.image._morphology import maximum_filter
from ndfuse.image._pixels import as_float, cast, delivered, output_dtype


def _neighbours(count: int, diagonals: bool) -> HostArray:
    steps: HostArray = abs(np.indices((3,) * count) - 1).sum(0)
    return steps <= (count if diagonals else 1)


def _labels(axes: Axes, structure: HostArray, mask: HostArray) -> tuple[HostArray, int]:
    from scipy import ndimage

    links = np.zeros((3,) * mask.ndim, bool)
    links[tuple(slice(None) if axis in axes else 1 for axis in range(mask.ndim))] = structure
    labels, count = ndimage.label(mask, links)
    return labels, count


def connected_to(seeds: Array, mask: Array, plane: Axes, *, diagonals: bool) -> Array:
    """The regions of a mask that hold a seed."""

    def search(seeds: HostArray, mask: HostArray) -> tuple[HostArray]:
        labels, count = _labels(plane, _neighbours(len(plane), diagonals), mask)
        is_seeded = np.zeros(count + 1, bool)
        is_seeded[labels[seeds]] = True
        is_seeded[0] = False
        return (is_seeded.take(labels),)

    return find_positions("regions", search, seeds, mask)[0]


def label(
    input: Any,
    structure: Any = None,
    output: Any = None,
    *,
    connectivity: int | None = None,
    channel_axis: ChannelAxis = "auto",
) -> Any:
    """The connected regions of nonzero pixels, numbered from 1, and how many there are.

    Neighbours are those that share a side, or are marked in `structure`, or are the 4 or 8 of a `connectivity`.
    The numbers run on through a batch. If `output` is an array it is filled, and only the count is returned.
    """
    call = "image.label"
    x = as_image(input, call, 1)
    if connectivity is not None:
        if structure is not None:
            raise ArgumentError(f"{call}: give a structure or a connectivity, but not both")
        structure = _neighbours(2, one_of((4, 8), connectivity, call, "connectivity") == 8)
    axes = window_axes(x, None if structure is None else np.ndim(structure), None, channel_axis, call)
    links = _neighbours(len(axes), False) if structure is None else np.asarray(structure, bool)
    if links.shape != (3,) * len(axes) or (links != np.flip(links)).any():
        raise ShapeError(f"{call}: the structure must be symmetric and 3 long on each axis; its shape is {links.shape}")
    labels, total = find_positions("label", partial(_labels, axes, links), cast(x, BOOL))
    count, dtype = int(total), output_dtype(output, INT32, call)
    if np.asarray(count).astype(dtype) != count:
        raise RangeError(f"{call}: {dtype} cannot number {count} regions")
    labels = delivered(cast(labels, dtype), output, call)
    return count if isinstance(output, Array) else (labels, count)


def confidence_connected(
    image: Any,
    seeds: Any,
    radius: int = 1,
    multiplier: float = 2.5,
    iterations: int = 4,
    fill_value: Any = True,
    *,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The region around some (row, column) seeds whose pixels are within `multiplier` deviations of its mean.

    The mean and deviation are first those within `radius` of the seeds, and then `iterations` times those of the
    region. The result is booleans or, with a number as `fill_value`, that number and 0 in the image's dtype.
    """
    call = "image.confidence_connected"
    x = as_image(image, call)
    plane, points = spatial_axes(x, channel_axis, call), np.atleast_2d(np.asarray(seeds))
    size = [x.shape[axis] for axis in plane]
    if points.shape[1:] != (2,) or not points.size or not dtypes.is_integer(points.dtype):
        raise ShapeError(f"{call}: the seeds must be integer pairs (row, column), not {points.dtype} {points.shape}")
    if ((points < 0) | (points >= size)).any():
        raise ArgumentError(f"{call}: a seed is outside the image of {size[0]}×{size[1]} pixels")
    marks = np.zeros(size, bool)
    marks[tuple(points.T)] = True
    sown = ops.broadcast_to(laid_along(asarray(marks), plane, x.ndim), x.shape)
    region = maximum_filter(sown, 2 * at_least(0, radius, call, "radius") + 1, axes=plane)
    values, multiplier = as_float(x), positive(multiplier, call, "multiplier")
    # The range always takes in the seeds, or the region could be empty.
    darkest = ops.min(values, plane, keepdims=True, where=sown, initial=np.inf)
    brightest = ops.max(values, plane, keepdims=True, where=sown, initial=-np.inf)
    for _ in range(at_least(0, iterations, call, "iterations") + 1):
        mean = ops.mean(values, plane, keepdims=True, where=region)
        reach = multiplier * ops.std(values, plane, keepdims=True, where=region)
        fits = (values >= ops.minimum(mean - reach, darkest)) & (values <= ops.maximum(mean + reach, brightest))
        region = connected_to(sown, fits, plane, diagonals=False)
    return region if fill_value is True else ops.where(region, asarray(fill_value, x.dtype), ops.zeros((), x.dtype))
