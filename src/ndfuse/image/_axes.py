"""Telling height, width, channels and batch axes apart."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias

from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.arguments import finite, real_number
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.shapes.views import broadcast_to

ChannelAxis: TypeAlias = int | Literal["auto"] | None
Axes: TypeAlias = tuple[int, ...]

MAX_CHANNELS = 4  # a longer last axis is a width, unless the caller says otherwise


def as_image(data: Any, call: str, least: int = 2) -> Array:
    """A real array that has pixels, and at least so many axes."""
    if data is None or isinstance(data, str | bytes | PathLike):
        raise DTypeError(f"{call}: the image must be an array, not {type(data).__name__}; io.imread reads files")
    x = operand(data)
    if x.ndim < least:
        raise ShapeError(f"{call}: the image must have {least} or more axes, but its shape is {x.shape}")
    if not x.size:
        raise ShapeError(f"{call}: the image is empty; its shape is {x.shape}")
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"{call}: the image must be real, not {x.dtype}")
    return x


def as_mask(mask: Any, x: Array, call: str) -> Array:
    """Booleans in the shape of an image."""
    found = astype(operand(mask), dtypes.BOOL, copy=False)
    if not shapes.fits(found.shape, x.shape):
        raise ShapeError(f"{call}: a mask of shape {found.shape} does not fit an image of shape {x.shape}")
    return broadcast_to(found, x.shape)


def is_given(channel_axis: ChannelAxis) -> bool:
    return channel_axis is not None and not (isinstance(channel_axis, str) and channel_axis == "auto")


def channels(x: Array, channel_axis: ChannelAxis, call: str) -> Axes:
    """The axis of the channels, if there is one."""
    if is_given(channel_axis):
        return (shapes.normalize_axis(channel_axis, x.ndim, call),)
    return (x.ndim - 1,) if channel_axis and x.ndim > 2 and x.shape[-1] <= MAX_CHANNELS else ()


def refuse_ambiguous(x: Array, channel_axis: ChannelAxis, call: str) -> None:
    """For the geometric functions, in which scikit-image takes any third axis for channels."""
    if x.ndim == 3 and channel_axis == "auto" and x.shape[-1] > MAX_CHANNELS:
        raise ShapeError(
            f"{call}: an array of shape {x.shape} could be one image with {x.shape[-1]} channels, or {len(x)} grey "
            "images; pass channel_axis=-1 for the first, or channel_axis=None for the second"
        )


def spatial_axes(x: Array, channel_axis: ChannelAxis, call: str, count: int = 2) -> Axes:
    """The last axes that are not the channels: by default, height and width."""
    others = tuple(axis for axis in range(x.ndim) if axis not in channels(x, channel_axis, call))
    if len(others) < count:
        raise ShapeError(f"{call}: {count} axes are needed besides the channels, but the image has shape {x.shape}")
    return others[len(others) - count :]


def window_axes(x: Array, count: int | None, axes: Any, channel_axis: ChannelAxis, call: str) -> Axes:
    """The axes that a window or a list of `count` settings is for. One number for them all has the count None."""
    if axes is not None:
        if is_given(channel_axis):
            raise ArgumentError(f"{call}: give axes or channel_axis, but not both")
        return shapes.normalize_axes(axes, x.ndim, call)
    if count in (None, x.ndim) and not is_given(channel_axis):
        return tuple(range(x.ndim))
    if count is None:
        return spatial_axes(x, channel_axis, call, 2 if x.ndim > 2 else 1)
    if count > x.ndim or count < min(x.ndim - is_given(channel_axis), 2):
        raise ShapeError(f"{call}: a window or setting for {count} axes does not fit an image of shape {x.shape}")
    return spatial_axes(x, channel_axis, call, count)


def count_of(setting: Any) -> int | None:
    """The length of a sequence, or None for one value."""
    is_sequence = isinstance(setting, Sequence) and not isinstance(setting, str)
    return len(setting) if is_sequence or getattr(setting, "shape", None) else None


def per_axis(setting: Any, count: int, call: str, name: str) -> list[Any]:
    """A setting for each of `count` axes, from one value or a sequence."""
    if count_of(setting) is None:
        return [setting] * count
    if len(setting) != count:
        raise ShapeError(f"{call}: {name} has {len(setting)} entries for {count} axes")
    return list(setting)


def positive(value: Any, call: str, name: str) -> Any:
    """The value as it is, so that an array can be differentiated."""
    if not isinstance(real_number(value, call, name), Array):
        finite(value, call, name, above=0)
    return value


def laid_along(values: Array, axes: Axes, ndim: int) -> Array:
    """An array with one axis for each of some ascending `axes`, shaped to broadcast against `ndim` of them."""
    return values[tuple(slice(None) if axis in axes else None for axis in range(ndim))]
