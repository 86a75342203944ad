"""Images as bytes, and an artist that copies those to the screen without Matplotlib's resampling in floats."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import Colormap
from matplotlib.transforms import Bbox
from numpy.typing import NDArray
from PIL import Image

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.placement import placed
from ndfuse._core import dtypes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse.viz._data import real

# ArrayFire's names that Matplotlib lacks, with the nearest of its maps.
_ALIASES = {
    "default": "gray",
    "spectrum": "turbo",
    "colors": "hsv",
    "red": "Reds_r",
    "mood": "cool",
    "heat": "hot",
    "blue": "Blues_r",
}


def colormap(name: str | Colormap, call: str) -> Colormap:
    if isinstance(name, Colormap):
        return name
    if not isinstance(name, str) or _ALIASES.get(name, name) not in colormaps:
        raise ArgumentError(f"{call}: cmap must be {', '.join(_ALIASES)} or one of Matplotlib's maps, not {name!r}")
    return colormaps[_ALIASES.get(name, name)]


def _levels(x: Array, vmin: Any, vmax: Any) -> Array:
    """The values from `vmin` to `vmax` as 256 levels. NaN takes the lowest."""
    is_colour = x.ndim == 3
    if is_colour and x.dtype == np.uint8 and vmin is None and vmax is None:
        return x
    white = (65535 if x.dtype == np.uint16 else 255) if dtypes.is_integer(x.dtype) else 1
    x = x.astype(np.float64 if x.itemsize == 8 else np.float32, copy=False)
    if vmin is None:
        vmin = 0 if is_colour else ops.where(ops.isfinite(x), x, np.inf).min()
    if vmax is None:
        vmax = white if is_colour else ops.where(ops.isfinite(x), x, -np.inf).max()
    levels: Array = ops.fmin(ops.fmax((x - vmin) / (vmax - vmin) * 256, 0), 255).astype(np.uint8)
    return levels


@placed
def as_picture(data: Any, cmap: str | Colormap, vmin: Any, vmax: Any, call: str) -> tuple[Image.Image, Colormap]:
    """A grey, RGB or RGBA image of bytes, and the colours of its greys. Only the bytes leave the device."""
    x = real(data, call)
    x = x[..., 0] if x.shape[2:] == (1,) else x
    if x.ndim < 2 or x.shape[2:] not in ((), (3,), (4,)) or not x.size:
        raise ShapeError(
            f"{call}: an image must be (height, width) or (height, width, 3 or 4) and not empty: {x.shape}"
        )
    if vmin is not None and vmax is not None and not vmin < vmax:
        raise ArgumentError(f"{call}: vmin must be less than vmax, but they are {vmin} and {vmax}")
    return Image.fromarray(np.array(_levels(x, vmin, vmax))), colormap(cmap, call)


class Picture(Artist):
    """An image whose pixel in row y and column x is centred on the point (x, y)."""

    def set_data(self, image: Image.Image, colours: Colormap) -> None:
        self._image = image
        self._palette = colours(np.linspace(0, 1, 256), bytes=True).view(np.uint32).ravel()

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        to_screen = self.axes.transData
        whole = to_screen.transform(np.array([(0, 0), self._image.size]) - 0.5)
        seen = Bbox.intersection(Bbox(whole), self.axes.bbox)
        if seen is None:
            return
        corners = np.rint(seen.get_points())
        size = (np.diff(corners, axis=0)[0] * renderer.get_image_magnification()).astype(int)
        if not size.all():
            return
        region = np.sort(np.clip(to_screen.inverted().transform(corners) + 0.5, 0, self._image.size), axis=0)
        pixels = self._resampled(region.round(6), size)
        across, up = np.where(whole[1] > whole[0], 1, -1)
        context, (left, bottom) = renderer.new_gc(), corners[0]
        renderer.draw_image(context, left, bottom, pixels[::up, ::across])  # it takes the bottom row first
        context.restore()

    def _resampled(self, region: NDArray[Any], size: NDArray[Any]) -> NDArray[np.uint8]:
        """The part between two corners as RGBA of that size: averaged where it shrinks, and repeated where it grows."""
        method = Image.Resampling.BOX if (region[1] - region[0] > size).any() else Image.Resampling.NEAREST
        image = self._image.resize(tuple(size), method, tuple(region.flat))
        if image.mode != "L":
            return np.array(image.convert("RGBA"))
        return self._palette.take(np.asarray(image), mode="clip")[..., None].view(np.uint8)
