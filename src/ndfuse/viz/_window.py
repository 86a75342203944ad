"""`Window`: a grid of panes, and the frames that it shows and records."""

from __future__ import annotations

import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from ndfuse._core import shapes
from ndfuse._core.errors import ArgumentError, IndexingError
from ndfuse._core.files import PathLike
from ndfuse.viz._chart import Chart
from ndfuse.viz._data import Floats
from ndfuse.viz._outputs import Recording, open_screen
from ndfuse.viz._pane import Pane

_CALL = "viz.Window"


def _counts(values: Any, names: str, length: int = 2) -> tuple[int, ...]:
    counts = shapes.as_integers(values, _CALL, names)
    if len(counts) != length or min(counts) < 1:
        raise ArgumentError(f"{_CALL}: {names} must be at least 1, not {values}")
    return counts


class Window(Pane):
    """Live pictures, `width` by `height` pixels. A drawing call on the window itself shows a frame at once.

    The panes of a grid, `window[row, column]`, take the same calls, and keep them for the next `show`.
    `record` names a GIF that plays at `fps`, a PNG for the last frame, or a PNG for each, as in "frame{:03}.png".
    The window closes itself after `frames` frames, if that is given.
    """

    def __init__(
        self,
        width: int = 800,
        height: int = 600,
        title: str = "ndfuse",
        *,
        grid: tuple[int, int] = (1, 1),
        visible: bool = True,
        record: PathLike | None = None,
        fps: float = 25,
        frames: int | None = None,
    ) -> None:
        size, grid_shape = _counts((width, height), "width and height"), _counts(grid, "rows and columns")
        self._last_frame = None if frames is None else _counts(frames, "frames", 1)[0]
        self._recording = None if record is None else Recording(record, fps, _CALL)
        self._finish_recording = weakref.finalize(self, self._recording.finish) if self._recording else None
        self._screen = open_screen()
        self._charts: list[Chart] = []
        self._grid = (0, 0)
        self._background: Any = None
        self._frame_count = 0
        self._is_closed = False
        self._is_visible = bool(visible)
        self.figure.set_layout_engine("none")  # whatever the user's settings say: the panes place themselves
        self.figure.canvas.mpl_connect("draw_event", self._after_full_draw)
        self.figure.canvas.mpl_connect("close_event", self._after_closing)
        self.set_size(*size)
        self.set_title(title)
        self.grid(*grid_shape)
        if visible:
            self.set_visibility(True)

    @property
    def figure(self) -> Figure:
        """Matplotlib's figure."""
        return self._screen.figure

    @property
    def on_screen(self) -> bool:
        """Whether there is a desktop or a notebook to show frames on."""
        return self._screen.is_watched

    @property
    def frame_count(self) -> int:
        """How many frames have been shown."""
        return self._frame_count

    @property
    def closed(self) -> bool:
        """Whether the user or the program has closed the window. It then shows no more frames."""
        if not self._is_closed:
            self._screen.handle_events()
        return self._is_closed

    def set_title(self, title: str) -> None:
        """Set the text of the title bar."""
        if self.figure.canvas.manager is not None and not self._is_closed:
            self.figure.canvas.manager.set_window_title(str(title))

    def set_size(self, width: int, height: int) -> None:
        """Set the size of the picture, in pixels."""
        if not self._is_closed:
            self._screen.resize(*_counts((width, height), "width and height"))

    def set_position(self, x: int, y: int) -> None:
        """Move a window on the desktop, so that its top left corner is at this pixel."""
        if not self._is_closed:
            self._screen.move(*shapes.as_integers((x, y), _CALL, "a position"))

    def set_visibility(self, visible: bool) -> None:
        """Show or hide the window. A hidden one still records."""
        self._is_visible = bool(visible)
        if not self._is_closed:
            self._screen.set_visible(self._is_visible)

    def grid(self, rows: int, columns: int) -> None:
        """Divide the window into equal panes. They start empty, unless the grid is as it was."""
        rows, columns = _counts((rows, columns), "rows and columns")
        if self._grid == (rows, columns):
            return
        for chart in self._charts:
            chart.remove()
        width, height = 1 / columns, 1 / rows
        self._grid = rows, columns
        self._charts = [
            Chart(self.figure, Bbox.from_bounds(j * width, i * height, width, height))
            for i in reversed(range(rows))
            for j in range(columns)
        ]

    def __getitem__(self, place: tuple[int, int] | int) -> Pane:
        """The pane at `[row, column]`, or the n-th in reading order."""
        index = shapes.as_integers(place, _CALL, "a pane's place")
        extents = self._grid if len(index) == 2 else (len(self._charts),)
        if len(index) != len(extents) or not all(-n <= k < n for k, n in zip(index, extents, strict=True)):
            raise IndexingError(f"{_CALL}: there is no pane {place} in a grid of shape {self._grid}")
        return Pane(self._charts[np.ravel_multi_index(index, extents, mode="wrap")])

    def show(self) -> None:
        """Show and record a frame, if anything has changed since the last, and answer the user's clicks and keys."""
        if self.closed or not self._render():
            return
        if self._is_visible:
            self._screen.present()
        if self._recording is not None:
            self._recording.add(self._screen.frame(), self._frame_count)
        elif self._is_visible and not self.on_screen and not self._frame_count:
            warnings.warn(
                f"{_CALL}: there is no screen. Pass record='name.gif' to keep the frames, or visible=False to use save",
                stacklevel=2,
            )
        self._frame_count += 1
        self._screen.handle_events()
        if self._frame_count == self._last_frame:
            self.close()

    def save(self, path: PathLike) -> None:
        """Write the present frame as PNG or GIF."""
        still = Recording(path, 1, f"{_CALL}.save")
        self.show()
        if self._background is None:
            raise ArgumentError(f"{_CALL}.save: the window was closed before it showed a frame")
        still.add(self._screen.frame(), self._frame_count)
        still.finish()

    def wait(self) -> None:
        """Keep a window on the desktop until the user closes it. Elsewhere, return at once."""
        self.show()
        while self.figure.canvas.manager is not None and self._is_visible and not self.closed:
            time.sleep(0.02)

    def close(self) -> None:
        """Close the window and finish its recording, which otherwise happens when the program ends."""
        if not self._is_closed:
            self._screen.close()
            self._after_closing()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _chart(self, call: str) -> Chart:
        first, *others = self._charts
        if others:
            raise ArgumentError(f"{call}: the window has a grid, so pick a pane first, as in window[0, 0]")
        return first

    def _draw(self, call: str, title: str | None, points: Floats, update: Callable[..., Any], *data: Any) -> None:
        if not self._is_closed:
            super()._draw(call, title, points, update, *data)
            self.show()

    def _render(self) -> bool:
        """Bring the canvas up to date, and tell whether the panes have changed."""
        is_changed = any(chart.is_changed and chart.layers for chart in self._charts)
        for chart in self._charts:
            chart.finish_frame()
        canvas = self._screen.canvas
        if self.figure.stale or self._background is None:
            canvas.draw()
        elif is_changed:
            canvas.restore_region(self._background)
            self._draw_layers()
        return is_changed

    def _after_full_draw(self, event: Any) -> None:
        """A full draw leaves out the layers, so that later frames can start from a copy of it."""
        if event.canvas.is_saving():
            self._background = None
        else:
            self._background = event.canvas.copy_from_bbox(self.figure.bbox)
            self._draw_layers()

    def _draw_layers(self) -> None:
        for chart in self._charts:
            for layer in chart.layers:
                if layer.artist.get_animated():
                    self.figure.draw_artist(layer.artist)

    def _after_closing(self, event: Any = None) -> None:
        self._is_closed = True
        if self._finish_recording is not None:
            self._finish_recording()
