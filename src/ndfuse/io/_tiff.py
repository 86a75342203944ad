"""TIFF files. tifffile gives the samples as they are stored, and the tags say what they mean."""

from __future__ import annotations

import math
import struct
from io import BytesIO
from typing import Any, cast

import numpy as np
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from ndfuse._core.dtypes import HostArray
from ndfuse.io._pillow import frame_pixels
from ndfuse.io._pixels import Picture, plain_picture, rescaled, upright

_COLOURS = {PHOTOMETRIC.MINISWHITE: "L", PHOTOMETRIC.MINISBLACK: "L", PHOTOMETRIC.RGB: "RGB"}


def _unpremultiplied(samples: HostArray, colours: int, bits: int) -> HostArray:
    """Colours that were stored multiplied by their opacity, as they are without it."""
    is_integer = samples.dtype.kind != "f"
    white = (1 << bits) - 1 if is_integer else 1
    opacity = samples[..., colours, None] / white
    straight = samples[..., :colours] / np.where(opacity == 0, 1, opacity)
    samples[..., :colours] = np.rint(np.minimum(straight, white)) if is_integer else straight
    return samples


def _grey_or_rgb(stored: HostArray, page: Any) -> Picture:
    planes, _, height, width, interleaved = page.shaped
    samples = np.moveaxis(stored.reshape(-1, *page.shaped), 1, -1).reshape(-1, height, width, planes * interleaved)
    colours, bits = _COLOURS[page.photometric], page.bitspersample
    if not isinstance(bits, int):  # tifffile has already widened channels of unequal depth, such as 5, 6 and 5 bits
        bits = 8 * samples.itemsize
    if bits < 8:
        samples, bits = rescaled(samples.astype(np.uint8), (1 << bits) - 1), 8
    if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind in "iu":
        samples[..., 0] = (1 << bits) - 1 - samples[..., 0] if samples.dtype.kind == "u" else ~samples[..., 0]

    # OpenCV writes an alpha channel without the tag that names it.
    extras = tuple(page.extrasamples) or (EXTRASAMPLE.UNASSALPHA,) * (samples.shape[-1] == len(colours) + 1)
    if extras[:1] == (EXTRASAMPLE.ASSOCALPHA,):
        samples = _unpremultiplied(samples, len(colours), bits)
    mode = colours + "A" if extras and extras[0] != EXTRASAMPLE.UNSPECIFIED else colours
    is_multispectral = mode == "L" and samples.shape[-1] > 1
    return Picture(upright(samples, page.tags.valueof("Orientation", 1)), None if is_multispectral else mode, bits)


def _other_colours(data: bytes, pages: list[Any]) -> Picture:
    """tifffile leaves palettes, CMYK, YCbCr and Lab as they are stored, and Pillow turns them into RGB."""
    image, frames = Image.open(BytesIO(data)), []
    for page in pages:
        image.seek(page.index)
        frames.append(plain_picture(frame_pixels(image)))
    return frames[0]._replace(samples=np.stack([frame.samples for frame in frames]))


def _frames(data: bytes, part: Any, pages: list[Any]) -> Picture:
    """A page or a series of them, with one axis for its frames."""
    if part.keyframe.photometric in _COLOURS:
        return _grey_or_rgb(part.asarray(), part.keyframe)
    return _other_colours(data, pages)


def _stack(data: bytes, series: Any) -> Picture:
    """A series, with those of its leading axes that count frames, such as time and depth."""
    picture = _frames(data, series, list(series))
    frames, *frame_shape = picture.samples.shape
    prefixes = (series.shape[:k] for k in range(series.ndim))
    leading = next((prefix for prefix in prefixes if math.prod(prefix) == frames), (frames,))
    return picture._replace(samples=picture.samples.reshape(*leading, *frame_shape))


def _is_whole(file: TiffFile, data: bytes) -> bool:
    """tifffile only logs a page that is missing, and fills it with zeros or leaves it out."""
    has_next = struct.unpack_from(file.tiff.offsetformat, data, cast(int, file.pages.next_page_offset))[0]
    return not has_next and all(page is not None for series in file.series for page in series)


def _every_frame(file: TiffFile, data: bytes) -> Picture:
    if not _is_whole(file, data):
        raise ValueError("some of its pages are missing, so it is cut short or part of a set; `frame=k` reads one page")
    # Thumbnails, overviews and transparency masks only accompany the picture.
    wanted = [series for series in file.series if not (series.keyframe.is_reduced or series.keyframe.is_mask)]
    parts = [_stack(data, series) for series in wanted or file.series[:1]]
    if len({(samples.shape, samples.dtype, mode, bits) for samples, mode, bits in parts}) > 1:
        raise ValueError(f"its {len(file.pages)} pages differ in size or kind; `frame=k` reads one page")
    return parts[0]._replace(samples=np.stack([part.samples for part in parts])) if len(parts) > 1 else parts[0]


def read(data: bytes, frame: int | None) -> Picture:
    """One page, or all as a stack."""
    with TiffFile(BytesIO(data)) as file:
        if not file.pages:
            raise ValueError("it has no pages, so it may be cut short")
        if frame is None:
            return _every_frame(file, data)
        if frame >= len(file.pages):
            raise ValueError(f"there is no frame {frame} among its {len(file.pages)}")
        page = file.pages.get(frame)
        picture = _frames(data, page, [page])
        return picture._replace(samples=picture.samples[0]) if len(picture.samples) == 1 else picture
