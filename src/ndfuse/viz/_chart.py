"""One cell of a figure: its axes, and the artists that it keeps from frame to frame."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, ScalarFormatter
from matplotlib.transforms import Bbox

from ndfuse._core.errors import ShapeError
from ndfuse.viz import _layers
from ndfuse.viz._data import Floats, bounds

# Room around the axes in inches: left, bottom, right, top. Being fixed, it keeps a live plot from jittering.
_MARGINS = {"image": (0, 0, 0, 0), "plane": (0.7, 0.48, 0.18, 0.12), "space": (0.1, 0.3, 0.4, 0)}
_TITLE_HEIGHT = 0.28
_GAP = 0.03  # around an image that has neighbours
_SLACK = 0.04  # the share of the data's range that is added to each end of an axis


class Layer(NamedTuple):
    update: Callable[..., Any]
    artist: Artist
    extent: Floats


class Chart:
    """The n-th thing that a frame draws takes over the artist of the n-th thing in the frame before."""

    def __init__(self, figure: Figure, cell: Bbox) -> None:
        self.figure, self._cell = figure, cell
        self.axes: Any = None
        self.layers: list[Layer] = []
        self.drawn = 0
        self.title = ""
        self.limits: list[tuple[float, float] | None] = [None] * 3
        self.labels = ["", "", ""]
        self.formats: list[str | None] = [None] * 3
        self.is_changed = False
        self._kind = ""
        self._applied: dict[str, Any] = {}

    def draw(self, call: str, extent: Floats, update: Callable[..., Any], *data: Any) -> None:
        """Add a layer to the frame. `extent` has its least and greatest value along each axis."""
        is_flat = len(extent) == 2
        if not self.drawn:
            self._use_axes("image" if update is _layers.picture else "plane" if is_flat else "space")
        elif is_flat == (self._kind == "space"):
            raise ShapeError(f"{call}: one frame of a pane cannot have both 2-D and 3-D drawings")
        if self.drawn < len(self.layers) and self.layers[self.drawn].update is not update:
            self._drop_layers()
        previous = self.layers[self.drawn].artist if self.drawn < len(self.layers) else None
        artist = update(self.axes, previous, *data)
        if previous is None:
            artist.set_animated(is_flat)  # in space, what hides what is settled by drawing the whole axes
        self.layers[self.drawn : self.drawn + 1] = [Layer(update, artist, extent)]
        self.drawn += 1
        self.is_changed = True

    def finish_frame(self) -> None:
        """Drop what was not drawn again, and bring titles and limits up to date. An untouched chart stays as it is."""
        if self.drawn:
            self._drop_layers()
        if self.is_changed and self.layers:
            self._decorate()
        self.drawn, self.is_changed = 0, False

    def remove(self) -> None:
        if self.axes is not None:
            self.axes.remove()
        self.axes, self.layers, self._applied = None, [], {}

    def _drop_layers(self) -> None:
        for layer in self.layers[self.drawn :]:
            layer.artist.remove()
        del self.layers[self.drawn :]

    def _use_axes(self, kind: str) -> None:
        if kind == self._kind:
            return
        self.remove()
        self._kind = kind
        self.axes = self.figure.add_axes(self._cell.bounds, projection="3d" if kind == "space" else None)
        self.axes.set_axes_locator(self._place)
        self.axes.set_autoscale_on(False)
        if kind == "image":
            self.axes.set_aspect("equal")
            self.axes.set_axis_off()

    def _place(self, axes: Any, renderer: Any) -> Bbox:
        gap = _GAP if self._kind == "image" and min(self._cell.size) < 1 else 0
        margins = np.add(_MARGINS[self._kind], (gap, gap, gap, gap + _TITLE_HEIGHT * bool(self.title)))
        shares = np.minimum(margins.reshape(2, 2) / self.figure.get_size_inches(), np.divide(self._cell.size, 3))
        return Bbox(self._cell.get_points() + shares * [[1], [-1]])

    def _fitted_limits(self) -> Floats:
        if self._kind == "image":
            across, down = self.layers[0].extent
            return np.array([across, down[::-1]])
        extent = bounds(np.hstack([layer.extent for layer in self.layers]).T)
        limits: Floats = extent + np.diff(extent) * [-_SLACK, _SLACK]
        if self.layers[0].update is _layers.bars and not extent[1, 0]:
            limits[1, 0] = 0
        return limits

    def _decorate(self) -> None:
        axes, plain = self.axes, {"parse_math": False, "usetex": False}
        if self._differs("title", self.title):
            axes.set_title(self.title, y=1, fontsize="medium", **plain)
        for name, fitted, limits, label, form in zip(
            "xyz", self._fitted_limits(), self.limits, self.labels, self.formats, strict=False
        ):
            axis = getattr(axes, f"{name}axis")
            if self._differs(f"{name} limits", ends := limits or tuple(fitted)):
                axes.set(**{f"{name}lim": ends})
            if self._differs(f"{name} label", label):
                axis.set_label_text(label, **plain)
            if self._differs(f"{name} format", form):
                axis.set_major_formatter(FormatStrFormatter(form.replace("$", r"\$")) if form else ScalarFormatter())

    def _differs(self, setting: str, value: Any) -> bool:
        """Note a setting's value. Applying an unchanged one would redraw the whole figure, and undo a user's zoom."""
        differs = bool(self._applied.get(setting) != value)
        self._applied[setting] = value
        return differs
