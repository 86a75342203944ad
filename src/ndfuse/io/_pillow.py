"""Pictures through Pillow, and through other libraries where Pillow would keep only 8 of 16 bits."""

from __future__ import annotations

from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ndfuse._core.dtypes import HostArray
from ndfuse.io._pixels import MODES, Picture, plain_picture, rescaled, upright

_PNG_DEPTH = 24  # the place of that byte in the file
_JPEG2000_START, _JPEG2000_DEPTH = b"\xff\x4f\xff\x51", 42  # from its code stream to the first channel's bits, less one
_JPEG_END = b"\xff\xd9"
# Arbitrary coded data before each of the eight restart markers, so that a decoder which wants more finds some.
_JPEG_FILLER = b"".join(bytes(range(37, 255, 7)) + bytes([0xFF, 0xD0 + k]) for k in range(8))


def frame_pixels(image: Image.Image) -> HostArray:
    """The present frame, upright. Palettes and other colour models become RGB."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return np.array(image)
    colours = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return np.array(image.convert(colours + "A" if image.has_transparency_data else colours))


def _deep_png(data: bytes, image: Image.Image) -> Picture:
    from imagecodecs import png_decode

    picture = plain_picture(png_decode(data))
    return picture._replace(samples=upright(picture.samples, image.getexif().get(ExifTags.Base.Orientation, 1)))


def _jpeg2000_bits(data: bytes) -> int:
    return (data[data.index(_JPEG2000_START) + _JPEG2000_DEPTH] & 0x7F) + 1


def _deep_jpeg2000(data: bytes) -> Picture:
    """Its samples are shifted to the top of 16 bits, as Pillow shifts those of a grey file."""
    from imagecodecs import jpeg2k_decode

    samples = jpeg2k_decode(data)
    return plain_picture(samples << (8 * samples.itemsize - _jpeg2000_bits(data)))


def _netpbm(data: bytes) -> Picture:
    from netpbmfile import NetpbmFile

    with NetpbmFile(BytesIO(data)) as file:
        samples = file.asarray().reshape(-1, file.height, file.width, file.depth)[0]
        return plain_picture(rescaled(samples, file.maxval))


def _jpeg(data: bytes, image: Image.Image) -> HostArray:
    try:
        return frame_pixels(image)
    except OSError:
        # Some cameras leave out the end marker. Given one, the decoder would also make up the rest of a file that
        # is cut short. So the picture counts as whole only if more data before the marker changes nothing.
        ended, filled = (frame_pixels(Image.open(BytesIO(data + more + _JPEG_END))) for more in (b"", _JPEG_FILLER))
        if not np.array_equal(ended, filled):
            raise
        return ended


def read(data: bytes, frame: int) -> Picture:
    image = Image.open(BytesIO(data))
    if frame:
        if frame >= (count := getattr(image, "n_frames", 1)):
            raise ValueError(f"there is no frame {frame} among its {count}")
        image.seek(frame)
    if image.format == "PNG" and data[_PNG_DEPTH] == 16 and not frame:
        return _deep_png(data, image)
    if image.format == "JPEG2000" and image.mode in MODES and _jpeg2000_bits(data) > 8:
        return _deep_jpeg2000(data)
    # Pillow copies the samples of a plain 8-bit PPM file, and narrows or widens those of any other.
    if image.format == "PPM" and (image.mode == "I" or (image.mode == "RGB" and image.tile[0].codec_name != "raw")):
        return _netpbm(data)
    return plain_picture(_jpeg(data, image) if image.format == "JPEG" else frame_pixels(image))
