"""Live images and plots on Matplotlib: in a window, in a notebook, or recorded to a file."""

try:
    import matplotlib as _matplotlib  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError("ndfuse.viz needs Matplotlib: pip install 'ndfuse[viz]'", name=_error.name) from _error

from ndfuse.viz._pane import Pane
from ndfuse.viz._window import Window

__all__ = ["Pane", "Window"]
