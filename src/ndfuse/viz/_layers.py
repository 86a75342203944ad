"""What a pane can show. Each function updates the artist of the frame before, or makes one if it is given None."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection  # type: ignore[import-untyped]
from PIL.Image import Image

from ndfuse.viz._data import Floats, bounds
from ndfuse.viz._picture import Picture

_MOST_FACETS = 64  # along each side of a surface; Matplotlib sorts and draws them one by one


def picture(axes: Any, artist: Any, image: Image, colours: Colormap) -> Any:
    artist = artist or axes.add_artist(Picture())
    artist.set_data(image, colours)
    return artist


def line(axes: Any, artist: Any, rows: Floats, style: dict[str, Any]) -> Any:
    artist = artist or axes.plot(*rows[:0].T, scalex=False, scaley=False)[0]
    (artist.set_data if rows.shape[1] == 2 else artist.set_data_3d)(*rows.T)
    artist.set(**style)
    return artist


def bars(axes: Any, artist: Any, counts: Floats, edges: Floats, color: Any) -> Any:
    artist = artist or axes.stairs([0], [0, 1], fill=True)
    artist.set_data(counts, edges)
    artist.set_facecolor(color)
    return artist


def facets(axes: Any, artist: Any, grid: Floats, colours: Colormap) -> Any:
    rows, columns = (np.linspace(0, n - 1, min(n, _MOST_FACETS + 1)).round().astype(int) for n in grid.shape[:2])
    grid = grid[np.ix_(rows, columns)]
    corners = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=2).reshape(-1, 4, 3)
    corners = corners[~np.isnan(corners).any(axis=(1, 2))]
    artist = artist or axes.add_collection(Poly3DCollection([], antialiased=False, linewidth=0), autolim=False)
    artist.set_verts(corners)
    artist.set(array=corners[..., 2].mean(axis=1), cmap=colours, clim=bounds(grid.reshape(-1, 3))[2])
    return artist


def arrow_strokes(origins: Floats, directions: Floats, scale: float | None) -> Floats:
    """Five points for each arrow: tail, tip, barb, tip, barb. Without a scale, the longest just reaches a neighbour."""
    count, rank = origins.shape
    # Axes differ in their units, so lengths and barbs are worked out in a box whose sides are 1.
    sides = np.diff(bounds(origins))[:, 0]
    shafts = directions / sides
    if scale is None:
        longest = np.fmax.reduce(np.linalg.norm(shafts, axis=1), initial=0)
        scale = 0.9 / (longest * count ** (1 / rank)) if longest else 1
    shafts = shafts * scale
    across = np.zeros_like(shafts)
    across[:, 0], across[:, 1] = np.hypot(shafts[:, 1], np.linalg.norm(shafts[:, 2:], axis=1)), shafts[:, 0]
    across[:, 0] *= np.where(shafts[:, 1] < 0, 1, -1)
    strokes = [0 * shafts, shafts, 0.7 * shafts + 0.15 * across, shafts, 0.7 * shafts - 0.15 * across]
    points: Floats = origins[:, None] + np.stack(strokes, axis=1) * sides
    return points


def arrows(axes: Any, artist: Any, strokes: Floats, color: Any) -> Any:
    collection = LineCollection if strokes.shape[2] == 2 else Line3DCollection
    artist = artist or axes.add_collection(collection([], linewidth=1), autolim=False)
    artist.set_segments(strokes)
    artist.set_color(color)
    return artist
