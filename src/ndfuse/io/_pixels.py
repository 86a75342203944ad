"""A decoded picture, and what `imread` does to it whichever library decoded it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ndfuse._core.dtypes import HostArray

MODES = ("L", "LA", "RGB", "RGBA")  # by the number of channels

# For each EXIF orientation: whether rows and columns change places, and then the steps down and across.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class Picture(NamedTuple):
    samples: HostArray
    """Of shape (..., height, width, channels)."""
    mode: str | None
    """What the first channels mean, as one of `MODES`, or None if the file does not say."""
    bits: int
    """How many bits of a sample are in use."""


def plain_picture(pixels: HostArray) -> Picture:
    """One frame, whose shape tells its mode and whose dtype tells its depth."""
    samples = np.atleast_3d(pixels)
    return Picture(samples, MODES[samples.shape[-1] - 1], 8 * samples.itemsize)


def upright(samples: HostArray, orientation: int) -> HostArray:
    is_transposed, down, across = _ORIENTATIONS.get(orientation, (False, 1, 1))
    return (samples.swapaxes(-3, -2) if is_transposed else samples)[..., ::down, ::across, :]


def rescaled(samples: HostArray, white: int) -> HostArray:
    """Unsigned samples that run to `white`, stretched over the whole range of their dtype."""
    top = np.iinfo(samples.dtype).max
    return samples if white == top else np.rint(np.minimum(samples, white) * (top / white)).astype(samples.dtype)


def _in_8_bits(samples: HostArray, bits: int) -> HostArray:
    if samples.dtype.kind == "u" and bits <= 16:
        return np.asarray(samples >> (bits - 8), np.uint8)
    if samples.dtype.kind == "f" and 0 <= samples.min() <= samples.max() <= 1:
        return np.asarray(np.rint(255 * samples), np.uint8)
    raise ValueError(f"its {samples.dtype} samples have no fixed range to bring to 8 bits; leave out the mode")


def _converted(picture: Picture, mode: str) -> HostArray:
    from PIL.Image import fromarray

    samples, own, bits = picture
    if own is None:
        raise ValueError(f"it does not say which of its {samples.shape[-1]} bands are colours; leave out the mode")
    # Each pixel is converted alone, so a stack can pass as one tall image.
    rows = _in_8_bits(samples[..., : len(own)], bits).reshape(-1, samples.shape[-2], len(own))
    image = fromarray(rows[..., 0] if own == "L" else rows).convert(mode)
    return np.array(image).reshape(*samples.shape[:-1], len(mode))


def as_pixels(picture: Picture, mode: str | None) -> HostArray:
    """A new array, in 8 bits if there is a `mode`. A lone channel has no axis."""
    samples = picture.samples if mode is None else _converted(picture, mode)
    pixels = samples[..., 0] if samples.shape[-1] == 1 else samples
    return np.require(pixels, pixels.dtype.newbyteorder("="), ["C", "W"])
