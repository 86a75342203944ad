"""The drawing calls, which a window shares with the panes of its grid."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.colors import Colormap, is_color_like
from matplotlib.ticker import MaxNLocator

from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse.viz import _data, _layers
from ndfuse.viz._chart import Chart
from ndfuse.viz._picture import as_picture, colormap

_MARKERS = {"point": ".", "circle": "o", "square": "s", "triangle": "^", "cross": "x", "plus": "+", "star": "*"}


class Pane:
    """One cell of a window's grid. What is drawn on it between two calls of `Window.show` makes one frame."""

    def __init__(self, chart: Chart) -> None:
        self._own_chart = chart

    @property
    def axes(self) -> Any:
        """Matplotlib's axes, or None before the first drawing."""
        return self._chart("viz.axes").axes

    def image(
        self,
        image: Any,
        title: str | None = None,
        *,
        cmap: str | Colormap = "gray",
        vmin: float | None = None,
        vmax: float | None = None,
    ) -> None:
        """Draw a grey (height, width), RGB or RGBA image.

        Unless given, the range of a grey image is that of its finite values. The range of a colour image is 0 to 1
        for floats, 0 to 65,535 for uint16, and 0 to 255 for other integers.
        """
        call = "viz.image"
        picture, colours = as_picture(image, cmap, vmin, vmax, call)
        self._draw(call, title, np.array([(0, 0), picture.size]) - 0.5, _layers.picture, picture, colours)

    def plot(self, *coordinates: Any, title: str | None = None, color: Any = None) -> None:
        """Draw a line through `y`, `x, y`, `x, y, z`, or the rows of one (n, 2) or (n, 3) array."""
        call = "viz.plot"
        rows = _data.points(coordinates, call)
        style = {"linestyle": "-", "marker": "", "color": self._color(color, call)}
        self._draw(call, title, rows, _layers.line, rows, style)

    def scatter(
        self, *coordinates: Any, marker: str = "point", size: float = 6, title: str | None = None, color: Any = None
    ) -> None:
        """Mark points, given as for `plot`, with a point, circle, square, triangle, cross, plus or star."""
        call = "viz.scatter"
        if marker not in (*_MARKERS, *_MARKERS.values()):
            raise ArgumentError(f"{call}: the marker must be one of {', '.join(_MARKERS)}, not {marker!r}")
        rows = _data.points(coordinates, call)
        style = {"linestyle": "", "marker": _MARKERS.get(marker, marker), "markersize": size}
        self._draw(call, title, rows, _layers.line, rows, style | {"color": self._color(color, call)})

    def hist(
        self, counts: Any, low: float = 0, high: float | None = None, title: str | None = None, *, color: Any = None
    ) -> None:
        """Draw the counts of equal bins from `low` to `high`. Without `high`, each bin is 1 wide."""
        call = "viz.hist"
        heights = _data.floats(counts, call)
        if heights.ndim != 1 or not heights.size:
            raise ShapeError(f"{call}: the counts must be a vector that is not empty, not of shape {heights.shape}")
        ends = _interval((low, low + heights.size if high is None else high), call)
        edges = np.linspace(*ends, heights.size + 1)
        corners = np.column_stack([edges, np.append(heights, 0)])
        self._draw(call, title, corners, _layers.bars, heights, edges, self._color(color, call))

    def surface(self, *coordinates: Any, title: str | None = None, cmap: str | Colormap = "viridis") -> None:
        """Draw the heights `z`, or `x, y, z`, where x goes with the columns of z and y with its rows."""
        call = "viz.surface"
        grid = _data.mesh(coordinates, call)
        self._draw(call, title, grid, _layers.facets, grid, colormap(cmap, call))

    def vector_field(
        self, *coordinates: Any, scale: float | None = None, title: str | None = None, color: Any = None
    ) -> None:
        """Draw arrows from `points, directions`, each (..., 2) or (..., 3), or `x, y, u, v`, or `x, y, z, u, v, w`.

        An arrow is `scale` times its direction. By default the longest is about as long as the points are apart.
        """
        call = "viz.vector_field"
        strokes = _layers.arrow_strokes(*_data.vectors(coordinates, call), scale)
        self._draw(call, title, strokes, _layers.arrows, strokes, self._color(color, call))

    def set_axes_limits(self, x: Any = None, y: Any = None, z: Any = None, *, exact: bool = True) -> None:
        """Fix each axis to a (low, high) pair, or to the range of a longer array. With None it follows each frame.

        Unless `exact`, the limits move outwards to round numbers.
        """
        call = "viz.set_axes_limits"
        limits = [None if values is None else _interval(values, call) for values in (x, y, z)]
        self._settings(call).limits = [ends if exact or ends is None else _rounded(*ends) for ends in limits]

    def set_axes_titles(self, x: str = "", y: str = "", z: str = "") -> None:
        """Name the axes, in plain text."""
        self._settings("viz.set_axes_titles").labels = [str(x), str(y), str(z)]

    def set_axes_label_format(self, x: str | None = None, y: str | None = None, z: str | None = None) -> None:
        """Write the numbers along each axis with a printf format, such as "%.1f"."""
        call = "viz.set_axes_label_format"
        for form in filter(None, (x, y, z)):
            try:
                str.__mod__(form, 1.0)
            except (TypeError, ValueError):
                raise ArgumentError(f"{call}: {form!r} is not a printf format for one number, like '%.1f'") from None
        self._settings(call).formats = [x, y, z]

    def _chart(self, call: str) -> Chart:
        return self._own_chart

    def _settings(self, call: str) -> Chart:
        chart = self._chart(call)
        chart.is_changed = True
        return chart

    def _color(self, color: Any, call: str) -> Any:
        if color is not None and not is_color_like(color):
            raise ArgumentError(f"{call}: {color!r} is not a color that Matplotlib knows")
        return f"C{self._chart(call).drawn}" if color is None else color

    def _draw(self, call: str, title: str | None, points: _data.Floats, update: Callable[..., Any], *data: Any) -> None:
        chart = self._chart(call)
        chart.draw(call, _data.bounds(points.reshape(-1, points.shape[-1])), update, *data)
        if title is not None:
            chart.title = str(title)


def _interval(values: Any, call: str) -> tuple[float, float]:
    numbers = _data.floats(values, call).ravel()
    low, high = _data.bounds(numbers[:, None])[0] if numbers.size > 2 else np.append(numbers, [math.nan] * 2)[:2]
    if not low < high:
        raise ArgumentError(f"{call}: a range needs two finite numbers, the lower first, not {numbers.tolist()}")
    return float(low), float(high)


def _rounded(low: float, high: float) -> tuple[float, float]:
    ticks = MaxNLocator(steps=[1, 2, 5, 10]).tick_values(low, high)
    return float(ticks[0]), float(ticks[-1])
