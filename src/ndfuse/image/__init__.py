"""Image processing, with the signatures of `scipy.ndimage` and scikit-image, on (..., height, width[, channels])."""

import sys as _sys

from ndfuse._numpy.calls.entry import install as _install
from ndfuse.image._color import gray2rgb, hsv2rgb, rgb2gray, rgb2hsv, rgb2ycbcr, ycbcr2rgb
from ndfuse.image._deconvolution import inverse_deconvolve, landweber, richardson_lucy
from ndfuse.image._edges import canny, sobel
from ndfuse.image._histograms import equalize_hist, histogram, threshold_otsu
from ndfuse.image._linear import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_kernel,
    uniform_filter,
)
from ndfuse.image._morphology import closing, dilate, erode, maximum_filter, minimum_filter, opening
from ndfuse.image._patches import fold, unfold
from ndfuse.image._pixels import img_as_float, img_as_float32, img_as_ubyte
from ndfuse.image._ranks import median_filter, rank_filter
from ndfuse.image._regions import confidence_connected, label
from ndfuse.image._resizing import rescale, resize, translate
from ndfuse.image._smoothing import anisotropic_diffusion, bilateral, mean_shift
from ndfuse.image._sums import integral_image, moments
from ndfuse.image._warping import corners, map_coordinates, rotate, skew, transform_coordinates, warp

__all__ = [
    "anisotropic_diffusion",
    "bilateral",
    "canny",
    "closing",
    "confidence_connected",
    "convolve",
    "convolve1d",
    "corners",
    "correlate",
    "correlate1d",
    "dilate",
    "equalize_hist",
    "erode",
    "fold",
    "gaussian_filter",
    "gaussian_kernel",
    "gray2rgb",
    "histogram",
    "hsv2rgb",
    "img_as_float",
    "img_as_float32",
    "img_as_ubyte",
    "integral_image",
    "inverse_deconvolve",
    "label",
    "landweber",
    "map_coordinates",
    "maximum_filter",
    "mean_shift",
    "median_filter",
    "minimum_filter",
    "moments",
    "opening",
    "rank_filter",
    "rescale",
    "resize",
    "rgb2gray",
    "rgb2hsv",
    "rgb2ycbcr",
    "richardson_lucy",
    "rotate",
    "skew",
    "sobel",
    "threshold_otsu",
    "transform_coordinates",
    "translate",
    "unfold",
    "uniform_filter",
    "warp",
    "ycbcr2rgb",
]

_install(_sys.modules[__name__], __name__)
