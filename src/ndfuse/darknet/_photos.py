"""Photos in any of their forms, as the pixels that Darknet would see."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse.io import imread

_LUMA = 0.299, 0.587, 0.114
_WHITE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


def _as_array(image: Any) -> Array:
    from PIL import Image, ImageOps

    if isinstance(image, str | os.PathLike):
        return imread(image, "RGB")
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)
        is_deep = image.mode.startswith(("I", "F"))  # converting would clip these to 8 bits, not scale them
        image = np.asarray(image if is_deep else image.convert("RGBA"))
    return ops.asarray(image)


def as_pixels(image: Any, channels: int) -> Array:
    """An array of shape (height, width, its own channels) that suits a network of so many `channels`."""
    given = _as_array(image)
    pixels = given[..., None] if given.ndim == 2 else given
    if (
        pixels.ndim != 3
        or not pixels.size
        or pixels.shape[2] not in ({1, 2, 3, 4} if channels in (1, 3) else {channels})
    ):
        raise ShapeError(
            f"detect: the network takes {channels} channels, so an image must have a shape such as "
            f"(height, width, {channels}), not {given.shape}"
        )
    if ops.isdtype(pixels.dtype, "real floating"):
        if (brightest := float(pixels.max())) > 2:  # filters overshoot 1 a little
            raise ArgumentError(f"detect: a floating image must be from 0 to 1, but this reaches {brightest:g}")
    elif pixels.dtype not in _WHITE:
        raise DTypeError(
            f"detect: an image must be uint8, uint16 or floating, not {pixels.dtype}; divide it by the value of white"
        )
    return pixels


def _stretched(pixels: Array, length: int, axis: int) -> Array:
    """Linear interpolation with the corners aligned and no antialiasing, which the weights were trained on."""
    places = np.linspace(0, pixels.shape[axis] - 1, length)
    below, above = (
        ops.take(pixels, nearest(places).astype(np.int32), axis, mode="clip").astype(ops.float32)
        for nearest in (np.floor, np.ceil)
    )
    share = ops.asarray((places % 1).reshape(-1, *[1] * (pixels.ndim - 1 - axis)), ops.float32)
    return below + share * (above - below)


def resized(pixels: Array, height: int, width: int, channels: int) -> Array:
    """float32 from 0 to 1, of this shape. Transparency is dropped, as Darknet drops it."""
    small = _stretched(_stretched(pixels, height, 0), width, 1) / _WHITE.get(pixels.dtype, 1)
    if channels in (1, 3) and small.shape[2] == 2:
        small = small[..., :1]
    if channels == 1 and small.shape[2] > 1:
        return ops.sum(small[..., :3] * ops.asarray(_LUMA, ops.float32), axis=-1, keepdims=True)
    return ops.broadcast_to(small[..., :channels], (height, width, channels))
