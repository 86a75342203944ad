"""Checks on the images and settings that the detectors take."""

from __future__ import annotations

from typing import Any

from ndfuse import image as images
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.arguments import one_of
from ndfuse._core.errors import DTypeError, ShapeError
from ndfuse._numpy.creation.conversion import operand
from ndfuse.image._axes import as_image


def real_array(data: Any, call: str) -> Array:
    x = operand(data)
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"{call} takes real numbers, not {x.dtype}")
    return x


def grey_image(data: Any, call: str) -> tuple[Array, int]:
    """One grey image in its own units, as uint8 or a float of 32 bits or more, and the value of white in them."""
    x = as_image(data, call, 0)
    if x.ndim < 2 or x.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ShapeError(f"{call}: the image must be (height, width) or (height, width, 1, 3 or 4), not {x.shape}")
    white = (65535 if x.dtype == dtypes.UINT16 else 255) if dtypes.is_integer(x.dtype) else 1
    is_colour = x.shape[2:] > (1,)
    if x.dtype != dtypes.FLOAT64 and (is_colour or x.dtype != dtypes.UINT8):
        x = x.astype(dtypes.FLOAT32, copy=False)
    return images.rgb2gray(x[..., :3]) if is_colour else x.reshape(x.shape[:2]), white


def choice(options: Any, value: Any, call: str, name: str) -> str:
    """One of the options, in any case."""
    return str(one_of(options, value.lower() if isinstance(value, str) else value, call, name))
