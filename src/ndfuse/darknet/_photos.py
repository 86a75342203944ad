"""Photos in any of their forms, as the pixels that Darknet would see."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse.io._images import imread

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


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
    """float32 from 0 to 1, of shape (height, width, channels). Transparency is dropped, as Darknet drops it."""
    given = _as_array(image)
    pixels = given[..., None] if given.ndim == 2 else given
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] not in ({1, 3, 4} if channels in (1, 3) else {channels}):
        raise ShapeError(
            f"detect: the network takes {channels} channels, so an image must have a shape such as "
            f"(height, width, {channels}), not {given.shape}"
        )
    if pixels.dtype in (ops.uint8, ops.uint16):
        pixels = pixels.astype(ops.float32) / ops.iinfo(pixels.dtype).max
    elif not ops.isdtype(pixels.dtype, "real floating"):
        raise DTypeError(f"detect: an image must be uint8, uint16 or floating, not {pixels.dtype}")
    elif (brightest := float(pixels.max())) > 2:  # filters overshoot 1 a little
        raise ArgumentError(f"detect: a floating image must be from 0 to 1, but this reaches {brightest:g}")
    pixels = pixels.astype(ops.float32, copy=False)
    if channels == 1 and pixels.shape[2] > 1:
        return pixels[..., :3] @ ops.asarray(_LUMA)
    return ops.broadcast_to(pixels[..., :channels], (*pixels.shape[:2], channels))
