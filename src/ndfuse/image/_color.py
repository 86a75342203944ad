"""Colour spaces. Each function works pixel by pixel, on an array of any rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.arguments import one_of
from ndfuse._core.errors import DTypeError, ShapeError
from ndfuse._numpy.indexing.keys import on_axis
from ndfuse.image._axes import as_image, channels, count_of
from ndfuse.image._pixels import as_float, as_unit_float, cast, float_dtype

_LUMA = {601: (0.299, 0.587, 0.114), 709: (0.2126, 0.7152, 0.0722), 2020: (0.2627, 0.678, 0.0593)}


def _three_channels(image: Any, channel_axis: int, call: str) -> list[Array]:
    x = as_image(image, call, 1)
    found = channels(x, channel_axis, call)
    if not found or x.shape[found[0]] != 3:
        raise ShapeError(f"{call}: axis {channel_axis} must hold 3 channels, but the image has shape {x.shape}")
    return list(ops.unstack(x, axis=found[0]))


def _three_numbers(values: Any, call: str, name: str) -> list[Any]:
    if count_of(values) != 3:
        raise ShapeError(f"{call}: {name} must be three numbers, not {values}")
    return [value if isinstance(value, Array) else float(value) for value in values]


def _mixed(planes: Sequence[Array], weights: Sequence[Any]) -> Array:
    red, green, blue = (plane * weight for plane, weight in zip(planes, weights, strict=True))
    mixed: Array = red + green + blue
    return mixed


def _stacked(planes: Sequence[Array], axis: int) -> Array:
    """Writes to the channels share one kernel, where `stack` would store each costly plane and then interleave them."""
    shape = planes[0].shape
    axis = shapes.normalize_axis(axis, len(shape) + 1, "image")
    result = ops.zeros((*shape[:axis], len(planes), *shape[axis:]), planes[0].dtype)
    for k, plane in enumerate(planes):
        result[on_axis(axis, k)] = plane
    return result


def rgb2gray(rgb: Any, weights: Any = _LUMA[709], *, channel_axis: int = -1, dtype: Any = None) -> Array:
    """The weighted sum of red, green and blue, in the input's own range. Integers give float64, or `dtype`."""
    call = "image.rgb2gray"
    planes = _three_channels(rgb, channel_axis, call)
    dtype = float_dtype(planes[0].dtype) if dtype is None else dtypes.as_dtype(dtype)
    if not dtypes.is_floating(dtype):
        raise DTypeError(f"{call}: dtype must be a float, not {dtype}")
    return cast(_mixed([cast(plane, dtype) for plane in planes], _three_numbers(weights, call, "weights")), dtype)


def gray2rgb(image: Any, factors: Any = None, *, channel_axis: int = -1) -> Array:
    """Three copies of a grey image along a new axis, each times its factor if there are `factors`."""
    x = as_image(image, "image.gray2rgb", 0)
    if factors is None:
        return ops.stack([x] * 3, channel_axis)
    return ops.stack([as_float(x) * k for k in _three_numbers(factors, "image.gray2rgb", "factors")], channel_axis)


def rgb2hsv(rgb: Any, *, channel_axis: int = -1) -> Array:
    """Hue, saturation and value, each from 0 to 1."""
    red, green, blue = map(as_unit_float, _three_channels(rgb, channel_axis, "image.rgb2hsv"))
    value = ops.maximum(ops.maximum(red, green), blue)
    spread = value - ops.minimum(ops.minimum(red, green), blue)
    is_grey, is_blue, is_green = spread == 0, blue == value, green == value
    turn = ops.where(is_blue, red - green, ops.where(is_green, blue - red, green - blue)) / ops.where(
        is_grey, 1, spread
    )
    hue = ops.where(is_blue, turn + 4, ops.where(is_green, turn + 2, turn)) / 6
    hue = ops.where(is_grey, 0, ops.where(hue < 0, hue + 1, hue))
    return _stacked([hue, spread / ops.where(is_grey, 1, value), value], channel_axis)


def hsv2rgb(hsv: Any, *, channel_axis: int = -1) -> Array:
    """The inverse of `rgb2hsv`."""
    hue, saturation, value = map(as_unit_float, _three_channels(hsv, channel_axis, "image.hsv2rgb"))
    sixths = 6 * (hue - ops.floor(hue))
    # How far each primary is dimmed: not at all within a sixth of a turn from its own hue, and fully beyond two.
    dimming = 2 - abs(sixths - 3), abs(sixths - 2) - 1, abs(sixths - 4) - 1
    return _stacked([value * (1 - saturation * ops.clip(amount, 0, 1)) for amount in dimming], channel_axis)


def rgb2ycbcr(rgb: Any, standard: int = 601, *, channel_axis: int = -1) -> Array:
    """Luma from 16 to 235 and two chromas from 16 to 240, by ITU-R BT.601, BT.709 or BT.2020."""
    call = "image.rgb2ycbcr"
    weights = _LUMA[one_of(_LUMA, standard, call, "standard")]
    planes = list(map(as_unit_float, _three_channels(rgb, channel_axis, call)))
    luma = _mixed(planes, weights)
    chromas = [128 + (planes[k] - luma) * (112 / (1 - weights[k])) for k in (2, 0)]
    return _stacked([16 + 219 * luma, *chromas], channel_axis)


def ycbcr2rgb(ycbcr: Any, standard: int = 601, *, channel_axis: int = -1) -> Array:
    """The inverse of `rgb2ycbcr`, with colours from 0 to 1."""
    call = "image.ycbcr2rgb"
    of_red, of_green, of_blue = _LUMA[one_of(_LUMA, standard, call, "standard")]
    luma, blueness, redness = map(as_float, _three_channels(ycbcr, channel_axis, call))
    luma = (luma - 16) / 219
    red, blue = luma + (redness - 128) * ((1 - of_red) / 112), luma + (blueness - 128) * ((1 - of_blue) / 112)
    return _stacked([red, (luma - of_red * red - of_blue * blue) / of_green, blue], channel_axis)
