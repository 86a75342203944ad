"""`imread` and `imsave`. The libraries that they call are slow to import, so each waits until it is needed."""

from __future__ import annotations

from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, snapshot
from ndfuse._core import dtypes
from ndfuse._core.arguments import at_least
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, DTypeError, FileFormatError, ShapeError
from ndfuse._core.files import PathLike, as_path, replacing, writing_to
from ndfuse._numpy.creation.conversion import asarray, astype
from ndfuse.io._pixels import MODES, Picture, as_pixels

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF's
# The formats that keep each dtype. Pillow would clip the values to 8 bits for some of the others.
_DEEP_FORMATS = {"uint16": ("PNG", "TIFF", "PPM", "JPEG2000"), "int32": ("TIFF",)}


def _decoded(data: bytes, frame: int | None) -> Picture:
    if data.startswith(_TIFF_SIGNATURES):
        from ndfuse.io import _tiff

        return _tiff.read(data, frame)
    from ndfuse.io import _pillow

    return _pillow.read(data, frame or 0)


def imread(
    source: PathLike | BinaryIO, mode: str | None = None, *, dtype: Any = None, frame: int | None = None
) -> Array:
    """The image at a path, in `bytes` or in a binary file object, as (height, width) or (height, width, channels).

    It has the file's own channels and depth, in the order RGBA, and is turned as its EXIF orientation says.
    A `mode` of "L" (grey), "LA", "RGB" or "RGBA" gives those channels in 8 bits. `dtype` casts without scaling.
    A TIFF stack has leading axes for its pages, and an animation gives its first frame, unless `frame` picks one.
    """
    frame = None if frame is None else at_least(0, frame, "io.imread", "frame")
    if mode is not None and mode not in MODES:
        raise ArgumentError(f"io.imread: the mode must be None or one of {', '.join(MODES)}, not {mode!r}")
    data: Any
    if isinstance(source, bytes | bytearray | memoryview):
        name, data = "the data", bytes(source)
    elif hasattr(source, "read"):
        name, data = "the file", source.read()
        if not isinstance(data, bytes):
            raise DTypeError("io.imread: the file must be open in binary mode")
    else:
        path = as_path(source, "io.imread")
        name, data = str(path), path.read_bytes()
    from PIL import UnidentifiedImageError

    try:
        pixels = as_pixels(_decoded(data, frame), mode)
    except MemoryError:
        raise
    except UnidentifiedImageError:
        cause = "is not an image in a format that Pillow reads" if data else "is empty"
        raise FileFormatError(f"io.imread: {name} {cause}") from None
    except Exception as error:  # each decoder has its own classes
        raise FileFormatError(f"io.imread: {name} cannot be read as an image: {error}") from error
    return from_host(pixels) if dtype is None else astype(from_host(pixels), dtype)


def _format(name: str) -> str:
    from PIL import Image

    kind = Image.registered_extensions().get("." + name.lower().lstrip("."), name.upper())
    if kind not in Image.SAVE:
        raise ArgumentError(f"io.imsave: {name!r} is no format that Pillow writes, such as png, jpg, tif, bmp or webp")
    return kind


def _samples(image: Any, kind: str) -> HostArray:
    """The pixels in a shape and dtype that the format holds."""
    x = asarray(image)
    if not x.size or not (x.ndim == 2 or (x.ndim == 3 and x.shape[2] <= len(MODES))):
        raise ShapeError(f"io.imsave: the shape must be (height, width) or have 1 to 4 channels last, not {x.shape}")
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"io.imsave: the image must be real, not {x.dtype}")
    pixels = snapshot(x[..., 0] if x.shape[2:] == (1,) else x)
    if pixels.dtype == bool:
        return pixels * np.uint8(255)
    if dtypes.is_floating(pixels.dtype):
        pixels = pixels.astype(np.float32)
        if pixels.ndim == 2 and kind == "TIFF":
            return pixels
        low, high = pixels.min(), pixels.max()
        if not -0.5 < 255 * low <= 255 * high < 255.5:
            raise ArgumentError(
                f"io.imsave: floats must be between 0 and 1 for {kind}, and these are from {low:g} to {high:g}. "
                "Scale or clip them, or cast values from 0 to 255 to uint8"
            )
        return np.asarray(np.rint(255 * pixels), np.uint8)
    if pixels.dtype != np.uint8 and (pixels.ndim > 2 or kind not in _DEEP_FORMATS.get(pixels.dtype.name, ())):
        raise DTypeError(
            f"io.imsave: {kind} cannot be written from {pixels.dtype} of shape {pixels.shape}. Convert it to uint8; "
            "a grey image may also be uint16 in PNG, TIFF, PGM or JPEG 2000, or int32 in TIFF"
        )
    return pixels


def imsave(target: PathLike | BinaryIO | None, image: Any, format: str | None = None, **options: Any) -> bytes | None:
    """Write an image to a path or a binary file object, or return its bytes if `target` is None.

    The `format`, such as "png", defaults to the path's suffix. `options`, such as `quality`, go to Pillow's encoder.
    Floats from 0 to 1 and booleans become 8 bits, except that grey TIFF keeps floats. A path is replaced in one step.
    """
    path: Path | None = None if target is None or hasattr(target, "write") else as_path(target, "io.imsave")
    name = format or (path and path.suffix)
    if not name:
        raise ArgumentError("io.imsave: give a format, such as 'png', or a path with a suffix")
    from PIL.Image import fromarray

    kind, encoded = _format(name), BytesIO()
    pixels = _samples(image, kind)
    try:
        fromarray(pixels).save(encoded, kind, **options)
    except (OSError, ValueError, TypeError) as error:
        raise ArgumentError(
            f"io.imsave: an image of shape {pixels.shape} cannot be written as {kind}: {error}"
        ) from None
    if path is not None:
        with replacing(path) as draft:
            draft.write_bytes(encoded.getbuffer())
    elif target is not None:
        with writing_to(target) as file:
            file.write(encoded.getvalue())
    return encoded.getvalue() if target is None else None
