"""Checks on the images and settings that the detectors take."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from ndfuse import image as images
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._ops.conversion import operand


def real_array(data: Any, call: str) -> Array:
    x = operand(data)
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"{call} takes real numbers, not {x.dtype}")
    return x


def grey_image(data: Any, call: str) -> tuple[Array, int]:
    """One grey image in its own units, as uint8 or a float of 32 bits or more, and the value of white in them."""
    x = real_array(data, call)
    if x.ndim < 2 or x.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ShapeError(f"{call}: the image must be (height, width) or (height, width, 1, 3 or 4), not {x.shape}")
    if not x.size:
        raise ShapeError(f"{call}: the image is empty; its shape is {x.shape}")
    white = (65535 if x.dtype == dtypes.UINT16 else 255) if dtypes.is_integer(x.dtype) else 1
    is_colour = x.shape[2:] > (1,)
    if x.dtype != dtypes.FLOAT64 and (is_colour or x.dtype != dtypes.UINT8):
        x = x.astype(dtypes.FLOAT32, copy=False)
    return images.rgb2gray(x[..., :3]) if is_colour else x.reshape(x.shape[:2]), white


def whole(value: Any, name: str, call: str, least: int, most: float = math.inf) -> int:
    count = shapes.as_integer(value, call, name)
    if not least <= count <= most:
        allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ArgumentError(f"{call}: {name} must be {allowed}, not {count}")
    return count


def number(value: Any, name: str, call: str, *, above: float | None = None) -> float:
    """A finite number that is greater than `above`, or else not negative."""
    if not isinstance(value, Real):
        raise DTypeError(f"{call}: {name} must be a number, not {value!r}")
    found = float(value)
    if not (math.isfinite(found) and (found >= 0 if above is None else found > above)):
        allowed = "at least 0" if above is None else f"above {above}"
        raise ArgumentError(f"{call}: {name} must be finite and {allowed}, not {value}")
    return found


def choice(value: Any, name: str, call: str, options: Any) -> str:
    """One of the options, in any case."""
    if not isinstance(value, str) or value.lower() not in options:
        raise ArgumentError(f"{call}: {name} must be one of {', '.join(options)}, not {value!r}")
    return value.lower()
