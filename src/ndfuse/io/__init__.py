"""Saving and loading arrays."""

from ndfuse._core.errors import FileFormatError
from ndfuse.io._files import load, save

__all__ = ["FileFormatError", "load", "save"]
