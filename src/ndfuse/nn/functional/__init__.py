"""The layers and losses as functions of arrays, with the names and arguments of `torch.nn.functional`."""

import sys as _sys

from ndfuse._ops.entry import install as _install
from ndfuse.nn.functional._linear import bilinear, linear

__all__ = [
    "bilinear",
    "linear",
]

_install(_sys.modules[__name__], __name__)
