"""Convolution, filters, interpolation and spectrograms, with the signatures of `scipy.signal`."""

import sys as _sys

from ndfuse._ops.entry import install as _install
from ndfuse.signal._convolution import (
    choose_conv_method,
    convolve,
    convolve2d,
    convolve_separable,
    correlate,
    correlate2d,
    fftconvolve,
    oaconvolve,
)

__all__ = [
    "choose_conv_method",
    "convolve",
    "convolve2d",
    "convolve_separable",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "oaconvolve",
]

_install(_sys.modules[__name__], __name__)
