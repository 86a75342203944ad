"""The median filter of signals."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.creation.conversion import operand
from ndfuse.image import median_filter


def medfilt(volume: Any, kernel_size: Any = None, *, mode: str = "constant") -> Array:
    """The median in a box around each element, of one odd size (3 by default) or of one for each axis.

    The border is zeros, or as in another mode of `image.median_filter`: "reflect" mirrors it.
    """
    call, x = "signal.medfilt", operand(volume)
    sizes = shapes.as_integers(3 if kernel_size is None else kernel_size, call, "kernel_size")
    sizes = sizes * x.ndim if len(sizes) == 1 else sizes
    if len(sizes) != x.ndim or not x.ndim or not x.size:
        raise ShapeError(f"{call}: kernel_size {sizes} does not fit a volume of shape {x.shape}")
    if any(size < 1 or size % 2 == 0 for size in sizes):
        raise ArgumentError(f"{call}: each element of kernel_size should be odd and positive, not {kernel_size}")
    return median_filter(x, sizes, mode=mode, axes=tuple(range(x.ndim)))
