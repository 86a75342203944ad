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


def _grey_or_rgb(samples: HostArray, page: Any) -> Picture:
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
    return Picture(samples, None if is_multispectral else mode, bits)


def _from_palette(samples: HostArray, page: Any) -> Picture:
    palette = (page.colormap.T >> 8).astype(np.uint8)
    colours = palette[samples[..., 0].astype(np.intp)]
    if EXTRASAMPLE.UNASSALPHA in page.extrasamples[:1] and samples.dtype == np.uint8:
        return Picture(np.concatenate([colours, samples[..., 1:2]], axis=-1), "RGBA", 8)
    return Picture(colours, "RGB", 8)


def _from_inks(samples: HostArray, page: Any) -> Picture:
    if samples.dtype.kind != "u" or page.bitspersample < 8 or samples.shape[-1] - len(page.extrasamples) != 4:
        raise ValueError("its inks are not cyan, magenta, yellow and black in 8 bits or more")
    inks = (samples[..., :4] >> (page.bitspersample - 8)).astype(np.uint8)
    image = Image.frombytes("CMYK", (inks.shape[-2], math.prod(inks.shape[:-2])), inks.tobytes())
    return Picture(frame_pixels(image).reshape(*inks.shape[:-1], 3), "RGB", 8)


def _through_pillow(data: bytes, pages: list[Any]) -> Picture:
    """tifffile leaves YCbCr and Lab as they are stored, or cannot read them."""
    image, frames = Image.open(BytesIO(data)), []
    for page in pages:
        image.seek(page.index)
        frames.append(plain_picture(frame_pixels(image)))
    return frames[0]._replace(samples=np.stack([frame.samples for frame in frames]))


_MEANINGS = {
    **dict.fromkeys(_COLOURS, _grey_or_rgb),
    PHOTOMETRIC.PALETTE: _from_palette,
    PHOTOMETRIC.SEPARATED: _from_inks,
}


def _frames(data: bytes, part: Any, pages: list[Any]) -> Picture:
    """A page or a series of them, with one axis for its frames."""
    page = part.keyframe
    if page.photometric not in _MEANINGS:
        return _through_pillow(data, pages)
    planes, _, height, width, interleaved = page.shaped
    stored = np.moveaxis(part.asarray().reshape(-1, *page.shaped), 1, -1)
    picture = _MEANINGS[page.photometric](stored.reshape(-1, height, width, planes * interleaved), page)
    return picture._replace(samples=upright(picture.samples, page.tags.valueof("Orientation", 1)))


def _page(data: bytes, page: Any) -> Picture:
    picture = _frames(data, page, [page])
    return picture._replace(samples=picture.samples[0]) if len(picture.samples) == 1 else picture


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


def _main(parts: list[Any]) -> list[Any]:
    """Pages or series, without the thumbnails, overviews and transparency masks that only accompany the picture."""
    return [part for part in parts if not (part.keyframe.is_reduced or part.keyframe.is_mask)] or parts[:1]


def _every_frame(file: TiffFile, data: bytes) -> Picture:
    if not _is_whole(file, data):
        raise ValueError("some of its pages are missing, so it is cut short or part of a set; `frame=k` reads one page")
    # Where no metadata describes a stack, tifffile would regroup the pages, or judge them all by a few.
    if file.series[0].kind in ("generic", "uniform"):
        parts = [_page(data, page) for page in _main([file.pages.get(k) for k in range(len(file.pages))])]
    else:
        parts = [_stack(data, series) for series in _main(file.series)]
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
        return _page(data, file.pages.get(frame))
