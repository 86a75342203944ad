"""Saving and loading arrays and images."""

from ndfuse._core.errors import FileFormatError
from ndfuse.io._files import load, save
from ndfuse.io._images import imread, imsave

__all__ = ["FileFormatError", "imread", "imsave", "load", "save"]
