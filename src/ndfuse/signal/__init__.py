"""Convolution, filters, interpolation and spectrograms, with the signatures of `scipy.signal`."""

import sys as _sys

from ndfuse._numpy.calls.entry import install as _install
from ndfuse.signal import windows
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
from ndfuse.signal._filters import lfilter, lfilter_zi, sosfilt, sosfilt_zi
from ndfuse.signal._interpolation import interp1d, interp2d
from ndfuse.signal._median import medfilt
from ndfuse.signal._spectrogram import istft, stft
from ndfuse.signal._zero_phase import filtfilt, sosfiltfilt
from ndfuse.signal.windows import bartlett, blackman, boxcar, gaussian, get_window, hamming, hann, kaiser, tukey

__all__ = [
    "bartlett",
    "blackman",
    "boxcar",
    "choose_conv_method",
    "convolve",
    "convolve2d",
    "convolve_separable",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "filtfilt",
    "gaussian",
    "get_window",
    "hamming",
    "hann",
    "interp1d",
    "interp2d",
    "istft",
    "kaiser",
    "lfilter",
    "lfilter_zi",
    "medfilt",
    "oaconvolve",
    "sosfilt",
    "sosfilt_zi",
    "sosfiltfilt",
    "stft",
    "tukey",
    "windows",
]

_install(_sys.modules[__name__], __name__)
