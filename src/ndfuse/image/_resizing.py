"""Resampling in which each axis is independent of the others: resizing and shifting."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.arguments import real_number
from ndfuse._core.dtypes import BOOL, FLOAT64
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.indexing.keys import along
from ndfuse.image._axes import (
    Axes,
    ChannelAxis,
    as_image,
    channels,
    count_of,
    per_axis,
    positive,
    refuse_ambiguous,
    window_axes,
)
from ndfuse.image._interpolation import Sampler, as_size, clipped, grid_sampler, sampler
from ndfuse.image._linear import gaussian_filter
from ndfuse.image._pixels import as_float, delivered, output_dtype, rounded


def _resampled(x: Array, positions: Mapping[int, Array], how: Sampler, prefilter: bool = True) -> Array:
    x, margin = how.coefficients(x, tuple(positions)) if prefilter else (x, 0)
    # Whole rows are read in vectors and single columns are not, so the last axis goes when there are fewest rows.
    shrinking = sorted(axis for axis in positions if len(positions[axis]) <= x.shape[axis])
    for axis in shrinking + sorted(positions.keys() - set(shrinking), reverse=True):
        x = how.along_axis(x, axis, positions[axis] + margin)
    return x


def _resized(
    call: str,
    image: Array,
    sizes: Mapping[int, int],
    whole: Axes,
    order: Any,
    mode: str,
    cval: float,
    clip: bool,
    preserve_range: bool,
    anti_aliasing: bool | None,
    sigma: Any,
) -> Array:
    """`whole` is all the axes of one image."""
    x, how = grid_sampler(image, order, mode, cval, preserve_range, call)
    factors = {axis: image.shape[axis] / size for axis, size in sizes.items()}
    if anti_aliasing is None:
        anti_aliasing = max(factors.values()) > 1 and (how.blends or dtypes.is_floating(image.dtype))
    result = x
    if anti_aliasing:
        if image.dtype == BOOL:
            raise ArgumentError(f"{call}: anti_aliasing must be False for booleans")
        sigma = [max(factor - 1, 0) / 2 for factor in factors.values()] if sigma is None else sigma
        axes = tuple(sizes) if count_of(sigma) == len(sizes) else whole
        result = gaussian_filter(x, sigma, mode=how.mode, cval=cval, axes=axes)
    positions = {
        axis: (ops.arange(sizes[axis], dtype=FLOAT64) + 0.5) * factor - 0.5
        for axis, factor in factors.items()
        if factor != 1
    }
    result = _resampled(result, positions, how)
    return ops.copy(clipped(result, x, whole, how) if clip else result)


def resize(
    image: Any,
    output_shape: Any,
    order: int | str | None = None,
    mode: str = "reflect",
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: Any = None,
    *,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The image at another size, over the same area. By default it is smoothed first along each axis that shrinks.

    Unless pixels are only picked, integers give floats from 0 to 1, or in their own range with `preserve_range`.
    """
    call = "image.resize"
    x, sizes = as_image(image, call, 1), as_size(output_shape, call)
    x = x[(..., *[None] * (len(sizes) - x.ndim))]
    if len(sizes) == 2:
        refuse_ambiguous(x, channel_axis, call)
    axes = window_axes(x, len(sizes), None, channel_axis, call)
    whole = tuple(sorted({*axes, *channels(x, channel_axis, call)}))
    settings = order, mode, cval, clip, preserve_range, anti_aliasing, anti_aliasing_sigma
    return _resized(call, x, dict(zip(axes, sizes, strict=True)), whole, *settings)


def rescale(
    image: Any,
    scale: Any,
    order: int | str | None = None,
    mode: str = "reflect",
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: Any = None,
    *,
    output_shape: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """`resize` by a factor, or one for each axis. The result is then cut, or filled with `cval`, to `output_shape`."""
    call = "image.rescale"
    x = as_image(image, call, 1)
    if count_of(scale) == 2:
        refuse_ambiguous(x, channel_axis, call)
    axes = window_axes(x, count_of(scale), None, channel_axis, call)
    factors = [float(positive(factor, call, "scale")) for factor in per_axis(scale, len(axes), call, "scale")]
    sizes = {axis: max(round(factor * x.shape[axis]), 1) for axis, factor in zip(axes, factors, strict=True)}
    whole = tuple(sorted({*axes, *channels(x, channel_axis, call)}))
    x = _resized(call, x, sizes, whole, order, mode, cval, clip, preserve_range, anti_aliasing, anti_aliasing_sigma)
    for axis, size in _canvas(x, axes, output_shape, call).items():
        x = ops.pad(x, {axis: (0, max(size - x.shape[axis], 0))}, constant_values=cval)
        x = along(x, axis, None, size)
    return x


def _canvas(x: Array, axes: Axes, output_shape: Any, call: str) -> dict[int, int]:
    sizes = [x.shape[axis] for axis in axes] if output_shape is None else as_size(output_shape, call)
    if len(sizes) != len(axes):
        raise ShapeError(f"{call}: output_shape has {len(sizes)} entries for {len(axes)} axes")
    return dict(zip(axes, sizes, strict=True))


def translate(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int | str = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
    *,
    output_shape: Any = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The image moved by (rows, columns), toward higher indices, in its own dtype."""
    call = "image.translate"
    x = as_image(input, call, 1)
    how, dtype = sampler(x, order, mode, cval, call), output_dtype(output, x.dtype, call)
    axes = window_axes(x, count_of(shift), None, channel_axis, call)
    sizes, shifts = _canvas(x, axes, output_shape, call), per_axis(shift, len(axes), call, "shift")
    shifts = [real_number(k, call, "shift") for k in shifts]
    positions = {axis: ops.arange(sizes[axis], dtype=FLOAT64) - k for axis, k in zip(axes, shifts, strict=True)}
    result = _resampled(as_float(x) if how.blends else x, positions, how, prefilter)
    return delivered(rounded(result, dtype), output, call)
