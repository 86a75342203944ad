"""Cutting an image into patches, and adding patches up to an image. The layout is PyTorch's."""

from __future__ import annotations

from typing import Any, NamedTuple

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.arguments import at_least
from ndfuse._core.errors import ShapeError
from ndfuse.image._axes import as_image, per_axis


class _Cut(NamedTuple):
    """How patches lie along one axis of some length."""

    length: int
    size: int
    dilation: int
    padding: int
    stride: int

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def patches(self) -> int:
        return (self.length + 2 * self.padding - self.extent) // self.stride + 1


def _cuts(call: str, *settings: Any) -> list[_Cut]:
    least = {"the image's size": 1, "kernel_size": 1, "dilation": 1, "padding": 0, "stride": 1}
    pairs = (
        [at_least(least[name], value, call, name) for value in per_axis(setting, 2, call, name)]
        for name, setting in zip(least, settings, strict=True)
    )
    rows, columns = (_Cut(*values) for values in zip(*pairs, strict=True))
    if min(rows.patches, columns.patches) < 1:
        patch, image = f"{rows.extent}×{columns.extent}", f"{rows.length}×{columns.length}"
        raise ShapeError(f"{call}: a patch that spans {patch} does not fit in an image of {image} and its padding")
    return [rows, columns]


def unfold(
    input: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
    *,
    columns: bool = True,
    channel_axis: int | None = -3,
) -> Array:
    """Each patch as a column, (..., channels × patch size, patches), or as a row if not `columns`.

    Channels come before height and width unless `channel_axis` says otherwise. An array of two axes has none.
    """
    call = "image.unfold"
    x = as_image(input, call)
    has_channels = channel_axis is not None and x.ndim > 2
    x = ops.moveaxis(x, shapes.normalize_axis(channel_axis, x.ndim, call), -3) if has_channels else x[..., None, :, :]
    down, across = cuts = _cuts(call, x.shape[-2:], kernel_size, dilation, padding, stride)
    x = ops.pad(x, {-2: down.padding, -1: across.padding})
    patches = ops.sliding_window_view(x, [cut.extent for cut in cuts], (-2, -1))
    patches = patches[..., :: down.stride, :: across.stride, :: down.dilation, :: across.dilation]
    patches = ops.moveaxis(patches, (-4, -3), (-2, -1) if columns else (-5, -4))
    count = down.patches * across.patches
    return ops.reshape(ops.copy(patches, "C"), (*x.shape[:-3], *((-1, count) if columns else (count, -1))))


def _overlapped(x: Array, cut: _Cut) -> Array:
    """The line that patches add up to, from a last two axes of (place in the patch, patch)."""
    line = ops.zeros((*x.shape[:-2], cut.length + 2 * cut.padding), x.dtype)
    for k in range(cut.size):
        line[..., k * cut.dilation :: cut.stride][..., : cut.patches] += x[..., k, :]
    return line[..., cut.padding : cut.padding + cut.length]


def fold(
    input: Any,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
    *,
    columns: bool = True,
    channel_axis: int | None = -3,
) -> Array:
    """The image of (height, width) `output_size` in which the patches of `unfold` are added up at their places."""
    call = "image.fold"
    x = as_image(input, call)
    x = x if columns else x.mT
    down, across = _cuts(call, output_size, kernel_size, dilation, padding, stride)
    area, count = down.size * across.size, down.patches * across.patches
    if x.shape[-1] != count or x.shape[-2] % area or (channel_axis is None and x.shape[-2] != area):
        needed = f"{count} patches of {area} pixels" + ("" if channel_axis is None else " for each channel")
        raise ShapeError(f"{call}: these settings need {needed}, but there are {x.shape[-1]} of {x.shape[-2]}")
    x = ops.reshape(x, (*x.shape[:-2], -1, down.size, across.size, down.patches, across.patches))
    x = _overlapped(ops.swapaxes(x, -3, -2), across)
    x = ops.copy(_overlapped(ops.moveaxis(x, -1, -3), down).mT, "C")
    return x[..., 0, :, :] if channel_axis is None else ops.moveaxis(x, -3, channel_axis)
