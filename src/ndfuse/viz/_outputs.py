"""Where frames go: to a window on the desktop, to a notebook's cell, or to files."""

from __future__ import annotations

import io
import re
import sys
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.registry import backend_registry
from matplotlib.figure import Figure
from PIL import Image

from ndfuse._core.errors import ArgumentError
from ndfuse._core.files import PathLike, as_path, replacing

_DPI = 100
_FRAME_NUMBER = re.compile(r"\{(:0?\d*d?)?\}")


class Offscreen:
    """A figure that nobody watches. The other screens add to it."""

    is_watched = False

    def __init__(self) -> None:
        self.figure = Figure(dpi=_DPI)
        self.canvas: Any = FigureCanvasAgg(self.figure)

    def frame(self) -> Image.Image:
        return Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")

    def present(self) -> None:
        """Pass on what the canvas holds."""

    def handle_events(self) -> None:
        pass

    def resize(self, width: int, height: int) -> None:
        # Matplotlib rounds the size in pixels down.
        self.figure.set_size_inches((width + 1e-6) / self.figure.dpi, (height + 1e-6) / self.figure.dpi)

    def move(self, x: int, y: int) -> None:
        pass

    def set_visible(self, visible: bool) -> None:
        pass

    def close(self) -> None:
        pass


class Notebook(Offscreen):
    """One output of a cell, which each frame replaces."""

    is_watched = True
    _handle: Any = None

    def present(self) -> None:
        file = io.BytesIO()
        self.frame().save(file, "PNG", compress_level=1)
        display = sys.modules["IPython"].display
        picture = display.Image(file.getvalue())
        if self._handle is None:
            self._handle = display.display(picture, display_id=True)
        else:
            self._handle.update(picture)


class Desktop(Offscreen):
    """A window of the toolkit that Matplotlib has chosen."""

    is_watched = True

    def __init__(self, toolkit: str) -> None:
        from matplotlib import pyplot

        with matplotlib.rc_context({"toolbar": "none", "interactive": False}):
            self.figure = pyplot.figure(dpi=_DPI)
        self.canvas = self.figure.canvas  # the figure gives it up on closing, and it holds the last frame
        self._toolkit, self._manager = toolkit, self.canvas.manager
        self._size, self._density = (1, 1), 1.0

    def present(self) -> None:
        if self.canvas.supports_blit:
            self.canvas.blit()
        else:
            self.canvas.draw_idle()

    def handle_events(self) -> None:
        self.canvas.flush_events()
        if self.canvas.device_pixel_ratio != self._density and self.figure.canvas is self.canvas:
            self.resize(*self._size)  # the toolkit learns the density once the window is on a screen

    def resize(self, width: int, height: int) -> None:
        """A dense screen magnifies by a whole number, since any other would make an image's pixels uneven."""
        self._size, self._density = (width, height), self.canvas.device_pixel_ratio
        zoom = max(round(self._density), 1)
        super().resize(width * zoom, height * zoom)
        self.canvas.flush_events()

    def move(self, x: int, y: int) -> None:
        if self._toolkit == "tk":
            self._window("set_position").geometry(f"+{x}+{y}")
        else:
            self._window("set_position").move(x, y)

    def set_visible(self, visible: bool) -> None:
        if visible:
            self._manager.show()
        elif self._toolkit == "tk":
            self._window("set_visibility").withdraw()
        else:
            self._window("set_visibility").hide()

    def close(self) -> None:
        from matplotlib import pyplot

        pyplot.close(self.figure)
        self.canvas.flush_events()  # Tk takes a window down only when it is next idle

    def _window(self, method: str) -> Any:
        if self._toolkit not in ("tk", "qt"):
            raise ArgumentError(f"viz.Window.{method} works with Tk and Qt, but Matplotlib uses {self._toolkit}")
        return self._manager.window


def open_screen() -> Offscreen:
    toolkit = backend_registry.resolve_backend(matplotlib.get_backend())[1]  # type: ignore[no-untyped-call]
    if toolkit not in (None, "nbagg", "webagg"):
        return Desktop(str(toolkit))
    in_kernel = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    return Notebook() if in_kernel else Offscreen()


class Recording:
    """Frames for a GIF, for a PNG of the last, or for a PNG of each if the name has a `{}` for its number."""

    def __init__(self, path: PathLike, fps: float, call: str) -> None:
        self._path = as_path(path, call).absolute()
        self._format = self._path.suffix[1:].upper()
        if self._format not in ("GIF", "PNG"):
            raise ArgumentError(f"{call}: the file's name must end in .png or .gif, but it is {self._path.name!r}")
        if not 0 < fps <= 100:
            raise ArgumentError(f"{call}: fps must be above 0 and at most 100, not {fps}")
        self._path.parent.stat()  # a missing folder is better found before the run than after it
        self._milliseconds = 10 * round(100 / fps)  # a GIF counts in hundredths of a second
        self._frames: list[Image.Image] = []

    def add(self, frame: Image.Image, number: int) -> None:
        name = _FRAME_NUMBER.sub(lambda field: field[0].format(number), self._path.name)
        if name != self._path.name:
            self._write(self._path.with_name(name), [frame])
        elif self._format == "GIF":
            self._frames.append(frame.quantize(method=Image.Quantize.MAXCOVERAGE))
        else:
            self._frames = [frame]

    def finish(self) -> None:
        if self._frames:
            self._write(self._path, self._frames)
        self._frames = []

    def _write(self, path: Path, frames: list[Image.Image]) -> None:
        animation = {"save_all": True, "append_images": frames[1:], "duration": self._milliseconds, "loop": 0}
        with replacing(path) as draft:
            frames[0].save(draft, self._format, **(animation if self._format == "GIF" else {}))
