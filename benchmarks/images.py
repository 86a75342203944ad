"""Ten common calls and one pipeline on a 4-megapixel photograph, beside SciPy or scikit-image and OpenCV.

    python benchmarks/images.py [--repeats N] [--only WORD]

Each library starts from its own array and ends with its own, evaluated. ndfuse and OpenCV get the same number of
threads, NDFUSE_NUM_THREADS. Times are medians of warm calls, and every answer is checked against the reference.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage
from skimage import color, data, exposure, transform

import ndfuse as nf
from ndfuse import image

SIDE = 2000
LUMA = np.array([0.2126, 0.7152, 0.0722], np.float32)
MIRROR = cv2.BORDER_REFLECT  # SciPy's "reflect"


class Case(NamedTuple):
    name: str
    source: str  # which image it takes
    ours: Callable
    reference: Callable
    opencv: Callable
    opencv_error: float = 1e-5  # the mean that is allowed, relative to the largest value; some of its methods differ


def photographs():
    """The Hubble Deep Field and a fundus photograph, blended so that there is both detail and smooth shading."""
    parts = [cv2.resize(photo, (SIDE, SIDE)) for photo in (data.hubble_deep_field(), data.retina())]
    rgb = cv2.addWeighted(parts[0], 0.6, parts[1], 0.4, 0)
    grey = rgb @ LUMA
    return {"rgb": rgb, "rgb32": rgb / np.float32(255), "grey": grey.astype(np.uint8), "grey32": grey / 255}


def scipy_gradient(x):
    return np.hypot(ndimage.sobel(x, 0, mode="mirror"), ndimage.sobel(x, 1, mode="mirror"))


def opencv_gradient(x):
    return cv2.magnitude(cv2.Sobel(x, cv2.CV_32F, 1, 0), cv2.Sobel(x, cv2.CV_32F, 0, 1))


def calls():
    kernel = np.random.default_rng(0).random((5, 5), np.float32)
    turn = cv2.getRotationMatrix2D(((SIDE - 1) / 2,) * 2, 30, 1)
    return [
        Case(
            "gaussian_filter, sigma 2",
            "grey32",
            lambda x: image.gaussian_filter(x, 2),
            lambda x: ndimage.gaussian_filter(x, 2),
            lambda x: cv2.GaussianBlur(x, (17, 17), 2, borderType=MIRROR),
        ),
        Case(
            "correlate, 5×5",
            "grey32",
            lambda x: image.correlate(x, kernel),
            lambda x: ndimage.correlate(x, kernel),
            lambda x: cv2.filter2D(x, -1, kernel, borderType=MIRROR),
        ),
        Case(
            "median_filter, 5×5",
            "grey",
            lambda x: image.median_filter(x, 5, mode="nearest"),
            lambda x: ndimage.median_filter(x, 5, mode="nearest"),
            lambda x: cv2.medianBlur(x, 5),
        ),
        Case(
            "dilate, 15×15",
            "grey",
            lambda x: image.dilate(x, 15),
            lambda x: ndimage.grey_dilation(x, 15),
            lambda x: cv2.dilate(x, np.ones((15, 15), np.uint8)),
        ),
        Case("sobel magnitude", "grey32", lambda x: image.sobel(x, magnitude="l2"), scipy_gradient, opencv_gradient),
        Case(
            "resize to 1333×1333",
            "grey32",
            lambda x: image.resize(x, (1333, 1333), anti_aliasing=False),
            lambda x: transform.resize(x, (1333, 1333), anti_aliasing=False),
            lambda x: cv2.resize(x, (1333, 1333)),
        ),
        Case(
            "rotate by 30°",
            "grey32",
            lambda x: image.rotate(x, 30),
            lambda x: transform.rotate(x, 30),
            lambda x: cv2.warpAffine(x, turn, (SIDE, SIDE)),
            1e-3,
        ),
        Case(
            "rgb2hsv",
            "rgb32",
            image.rgb2hsv,
            color.rgb2hsv,
            lambda x: cv2.cvtColor(x, cv2.COLOR_RGB2HSV),
        ),
        Case("equalize_hist", "grey", image.equalize_hist, exposure.equalize_hist, cv2.equalizeHist, 1e-2),
        Case(
            "integral_image",
            "grey32",
            image.integral_image,
            transform.integral_image,
            lambda x: cv2.integral(x, sdepth=cv2.CV_64F)[1:, 1:],
        ),
    ]


def edges(rgb):
    grey = image.gaussian_filter(image.rgb2gray(rgb, dtype=nf.float32), 1.5)
    return image.dilate(image.sobel(grey, magnitude="l2") > 20, 5)


def scipy_edges(rgb):
    return ndimage.grey_dilation(scipy_gradient(ndimage.gaussian_filter(rgb @ LUMA, 1.5)) > 20, 5)


def opencv_edges_from(grey):
    strength = opencv_gradient(cv2.GaussianBlur(grey, (13, 13), 1.5, borderType=MIRROR))
    return cv2.dilate(cv2.compare(strength, 20.0, cv2.CMP_GT), np.ones((5, 5), np.uint8))


def pipelines():
    """Grey, Gaussian, Sobel magnitude, threshold, dilate. OpenCV's second form rounds to 8 bits until the Sobel."""
    return [
        Case(
            "pipeline; OpenCV in float32",
            "rgb",
            edges,
            scipy_edges,
            lambda rgb: opencv_edges_from(cv2.transform(rgb.astype(np.float32), LUMA[None])),
            1e-4,
        ),
        Case(
            "pipeline; OpenCV in 8 bits",
            "rgb",
            edges,
            scipy_edges,
            lambda rgb: opencv_edges_from(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)),
            3e-2,
        ),
    ]


def timed(function, x, repeats):
    """The result, and the median seconds of the calls after the first."""
    seconds = []
    for _ in range(repeats + 1):
        result = None  # its memory is free for the next one, in every library
        start = time.perf_counter()
        result = function(x)
        nf.eval(result)
        nf.sync()
        seconds.append(time.perf_counter() - start)
    return np.asarray(result), statistics.median(seconds[1:])


def check(who, got, want, allowed):
    error = np.abs(got.astype(np.float64) - want).mean() / want.max()
    if got.shape != want.shape or not error <= allowed:
        raise SystemExit(f"{who} differs from the reference by {error:.2g} on average")


def in_reference_units(case, result):
    """OpenCV has degrees of hue, and 255 for 1."""
    if case.name == "rgb2hsv":
        return result / [360, 1, 1]
    return result / 255 if case.name.startswith(("equalize", "pipeline")) else result


def race(case, source, repeats):
    """Print a row, and return how many times faster ndfuse is than the reference and than OpenCV."""
    want, reference = timed(case.reference, source, min(repeats, 3))
    theirs, opencv = timed(case.opencv, source, repeats)
    got, ours = timed(case.ours, nf.asarray(source), repeats)
    check(f"{case.name}: ndfuse", got, want, 1e-5)
    check(f"{case.name}: OpenCV", in_reference_units(case, theirs), want, case.opencv_error)
    times = " | ".join(f"{1e3 * seconds:.1f}" for seconds in (ours, reference, opencv))
    kind = f"{source.dtype}{' RGB' * (source.ndim == 3)}"
    print(f"| {case.name} | {kind} | {times} | {reference / ours:.1f}× | {opencv / ours:.2f}× |", flush=True)
    return reference / ours, opencv / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    options, sources = parser.parse_args(), photographs()
    cv2.setNumThreads(nf.config.num_threads)

    def run(cases):
        return [race(case, sources[case.source], options.repeats) for case in cases if options.only in case.name]

    print(f"{SIDE}×{SIDE} pixels, {nf.config.num_threads} threads; above 1× means that ndfuse is faster\n")
    print("| call | image | ndfuse, ms | SciPy or scikit-image, ms | OpenCV, ms | against SciPy | against OpenCV |")
    print("|---|---|--:|--:|--:|--:|--:|")
    if ratios := run(calls()):
        reference, opencv = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"| **geometric mean** | | | | | **{reference:.1f}×** | **{opencv:.2f}×** |")
    run(pipelines())


if __name__ == "__main__":
    main()
