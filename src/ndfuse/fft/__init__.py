"""Discrete Fourier transforms: `numpy.fft`, and the Array API's extension."""

import sys as _sys

import numpy as _np

from ndfuse._numpy.calls.entry import install as _install
from ndfuse.fft._frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from ndfuse.fft._transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_install(_sys.modules[__name__], __name__, _np.fft)
