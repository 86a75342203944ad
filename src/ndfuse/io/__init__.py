"""Saving and loading arrays."""

from ndfuse.io._files import FileFormatError, load, save

__all__ = ["FileFormatError", "load", "save"]
