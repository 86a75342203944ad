"""Sums over an image: its moments, and its table of running totals."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.arguments import at_least
from ndfuse._numpy.creation.conversion import asarray
from ndfuse.image._axes import ChannelAxis, as_image, per_axis, window_axes
from ndfuse.image._pixels import as_float


def moments(
    image: Any, order: int = 3, *, spacing: Any = None, axes: Any = None, channel_axis: ChannelAxis = "auto"
) -> Array:
    """`M[i, j]`, the sum of `row**i * column**j * image`, up to `order`. Batch axes and channels come first."""
    call = "image.moments"
    x = as_float(as_image(image, call, 1))
    chosen, powers = window_axes(x, None, axes, channel_axis, call), np.arange(at_least(0, order, call, "order") + 1)
    steps = per_axis(1 if spacing is None else spacing, len(chosen), call, "spacing")
    for axis, step in sorted(zip(chosen, steps, strict=True), reverse=True):
        table = asarray((np.arange(x.shape[axis]) * float(step))[:, None] ** powers, x.dtype)
        x = ops.moveaxis(ops.moveaxis(x, axis, -1) @ table, -1, axis)
    return ops.moveaxis(x, chosen, tuple(range(-len(chosen), 0)))


def integral_image(image: Any, *, dtype: Any = None, axes: Any = None, channel_axis: ChannelAxis = "auto") -> Array:
    """The sum of each pixel and all those above it and to its left, in 64 bits unless there is a `dtype`."""
    call = "image.integral_image"
    x = as_image(image, call, 1)
    dtype = dtypes.FLOAT64 if dtype is None and dtypes.is_floating(x.dtype) else dtype
    for axis in window_axes(x, None, axes, channel_axis, call):
        x = ops.cumsum(x, axis, dtype)
    return x
