"""SIFT and GLOH: histograms of the gradients around each blob, at its own scale and orientation.

Gradients are sampled on a grid that grows and turns with the keypoint. Each sample's share in each cell of a
descriptor is then a constant, and the histograms are one matrix product.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.arguments import at_least, finite
from ndfuse._core.dtypes import FLOAT32
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse.vision._blocks import in_blocks
from ndfuse.vision._features import Features
from ndfuse.vision._inputs import grey_image
from ndfuse.vision._pyramid import Pyramid
from ndfuse.vision._scale_space import blurred_octaves, find_blobs

_BLOCK = 256
_SPACING = 0.625  # between samples, in sigmas
_DIRECTIONS = 36
_RIVAL = 0.8  # a direction with this share of the best one's weight makes a keypoint of its own
_CAP = 0.2  # on one entry of a unit descriptor, so that a few hard edges do not decide a match


class Cells(NamedTuple):
    """A square of `side` samples, each cell's weight on each sample, and how many directions a cell tells apart."""

    side: int
    weights: NDArray[np.float32]
    directions: int


def _steps(side: int) -> NDArray[np.float32]:
    return ((np.arange(side) - (side - 1) / 2) * _SPACING).astype(np.float32)


def _cells(side: int, spread: float, directions: int, shares: Callable[..., Any]) -> Cells:
    """`shares(y, x)` divides the samples among cells, under a Gaussian of `spread`. Lengths are in sigmas."""
    y, x = (grid.ravel() for grid in np.meshgrid(_steps(side), _steps(side), indexing="ij"))
    weights = np.reshape(shares(y, x), (-1, side * side)) * np.exp(-(x * x + y * y) / (2 * spread**2))
    return Cells(side, np.ascontiguousarray(weights.T, np.float32), directions)


def _tents(values: NDArray[Any], knots: list[float], period: float | None = None) -> NDArray[Any]:
    """Each knot's share of each value, under linear interpolation."""
    return np.array([np.interp(values, knots, unit, period=period) for unit in np.eye(len(knots))])


@cache
def _one_disc() -> Cells:
    return _cells(15, 1.5, _DIRECTIONS, lambda y, x: np.ones_like(x))


@cache
def _squares() -> Cells:
    """Four rows of four squares, each 3 sigmas wide."""
    knots = [-7.5, -4.5, -1.5, 1.5, 4.5, 7.5]
    return _cells(24, 6, 8, lambda y, x: _tents(y, knots)[1:-1, None] * _tents(x, knots)[1:-1])


@cache
def _rings() -> Cells:
    """A disc, and two rings of eight sectors, which end at 6, 11 and 15 fifteenths of the patch's radius."""

    def shares(y: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
        disc, inner, outer, _ = _tents(np.hypot(y, x), [1.75, 4.25, 6.5, 8.5])
        sectors = _tents(np.arctan2(y, x), [math.tau * sector / 8 for sector in range(8)], math.tau)
        return np.vstack([disc, inner * sectors, outer * sectors])

    return _cells(28, 6, 16, shares)


def _gradients(pyramid: Pyramid, side: int, *keypoints: Array) -> tuple[Array, Array]:
    """The length of the gradient at each sample, and its direction in turns from the keypoint's: (count, side²)."""
    level, y, x, sigma, angle = (values[:, None, None] for values in keypoints)
    ops.eval(cos := ops.cos(angle) * sigma, sin := ops.sin(angle) * sigma)
    along = ops.asarray(_steps(side + 2))
    across = along[:, None]
    ops.eval(patches := pyramid.sample(level, y + along * sin + across * cos, x + along * cos - across * sin))
    dy, dx = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1], patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    dy, dx = (ops.where(ops.isfinite(dx + dy), change, 0) for change in (dy, dx))  # what is outside has no say
    length, turns = ops.sqrt(dx * dx + dy * dy), ops.arctan2(dy, dx) * (1 / math.tau)
    return length.reshape(-1, side * side), turns.reshape(-1, side * side)


def _votes(length: Array, turns: Array, directions: int) -> Array:
    """Each gradient's length, divided between the two nearest directions: (count, directions, samples)."""
    apart = turns[:, None] - ops.asarray(np.arange(directions)[:, None] / directions, FLOAT32)
    votes: Array = length[:, None] * ops.maximum(1 - directions * abs(apart - ops.rint(apart)), 0)
    return votes


def _histograms(pyramid: Pyramid, cells: Cells, *keypoints: Array) -> Array:
    """The weight of each direction in each cell: (count, directions, cells)."""
    ops.eval(gradients := _gradients(pyramid, cells.side, *keypoints))
    votes = _votes(*gradients, cells.directions).reshape(-1, cells.side**2)
    histograms: Array = (votes @ ops.asarray(cells.weights)).reshape(len(keypoints[0]), cells.directions, -1)
    return histograms


def _orientations(pyramid: Pyramid, level: Array, y: Array, x: Array, sigma: Array) -> tuple[Array, Array]:
    """For each keypoint and direction: whether the histogram has a high peak there, and that peak's exact angle."""
    weights = _histograms(pyramid, _one_disc(), level, y, x, sigma, ops.zeros_like(x))[..., 0]
    smoothing = sum(np.roll(np.eye(_DIRECTIONS), shift, 0) * math.comb(4, shift + 2) for shift in range(-2, 3))
    weights = weights @ ops.asarray(smoothing, FLOAT32)
    before, after = ops.roll(weights, 1, axis=1), ops.roll(weights, -1, axis=1)
    is_peak = (weights > before) & (weights >= after) & (weights >= _RIVAL * weights.max(axis=1, keepdims=True))
    place = ops.arange(_DIRECTIONS, dtype=FLOAT32) + (before - after) / (2 * (before - 2 * weights + after))
    return is_peak, place * (math.tau / _DIRECTIONS) % math.tau


def _unit(rows: Array) -> Array:
    scaled: Array = rows / ops.maximum(ops.sqrt((rows * rows).sum(axis=1, keepdims=True)), np.finfo(FLOAT32).tiny)
    return scaled


def _describe(pyramid: Pyramid, cells: Cells, *keypoints: Array) -> tuple[Array]:
    # Directions are listed anticlockwise on the screen, as in OpenCV, whose descriptors therefore match ours.
    histograms = ops.roll(_histograms(pyramid, cells, *keypoints)[:, ::-1], 1, axis=1)
    return (_unit(ops.minimum(_unit(histograms.mT.reshape(len(histograms), -1)), _CAP)),)


def _detect_and_describe(
    call: str,
    cells: Cells,
    image: Any,
    layers: Any,
    contrast_threshold: Any,
    edge_threshold: Any,
    sigma: Any,
    double_input: bool,
    max_features: Any,
) -> tuple[Features, Array]:
    grey, white = grey_image(image, call)
    contrast = finite(contrast_threshold, call, "contrast_threshold")
    edge = finite(edge_threshold, call, "edge_threshold", above=1)
    most = None if max_features is None else at_least(1, max_features, call, "max_features")
    layers, sigma = at_least(1, layers, call, "layers"), finite(sigma, call, "sigma", above=0)
    pyramid = blurred_octaves(grey.astype(FLOAT32) / white, layers, sigma, double_input)
    nothing = Features(), ops.empty((0, cells.weights.shape[1] * cells.directions), FLOAT32)
    if pyramid is None or (blobs := find_blobs(pyramid, sigma, contrast, edge)) is None:
        return nothing
    is_peak, angles = in_blocks(partial(_orientations, pyramid), _BLOCK, *(values[:most] for values in blobs[:4]))
    owner, direction = (indices[:most] for indices in ops.nonzero(is_peak))
    if not len(owner):
        return nothing
    angle = take_found(angles, (owner, direction))
    level, y, x, sigma, score, zoom = (take_found(values, owner) for values in blobs)
    (descriptors,) = in_blocks(partial(_describe, pyramid, cells), _BLOCK, level, y, x, sigma, angle)
    # The first pixel of a doubled image is centred a quarter of a pixel before that of the original.
    zoom, origin = (zoom / 2, -0.25) if double_input else (zoom, 0)
    return Features(x * zoom + origin, y * zoom + origin, score, angle, 2 * sigma * zoom), descriptors


def sift(
    image: Any,
    layers: int = 3,
    contrast_threshold: float = 0.04,
    edge_threshold: float = 10,
    sigma: float = 1.6,
    double_input: bool = True,
    max_features: int | None = None,
) -> tuple[Features, Array]:
    """SIFT keypoints, strongest first, and their descriptors: rows of 128 float32 values with a length of 1.

    Each octave is searched at `layers` scales, from a blur of `sigma`; `double_input` adds an octave at twice the
    size. A keypoint needs a contrast of `contrast_threshold / layers` of white, and a ratio of its two curvatures
    below `edge_threshold`.
    """
    return _detect_and_describe(
        "vision.sift", _squares(), image, layers, contrast_threshold, edge_threshold, sigma, double_input, max_features
    )


def gloh(
    image: Any,
    layers: int = 3,
    contrast_threshold: float = 0.04,
    edge_threshold: float = 10,
    sigma: float = 1.6,
    double_input: bool = True,
    max_features: int | None = None,
) -> tuple[Features, Array]:
    """The keypoints of `sift`, with descriptors of 272 values: 16 directions in each of 17 log-polar cells."""
    return _detect_and_describe(
        "vision.gloh", _rings(), image, layers, contrast_threshold, edge_threshold, sigma, double_input, max_features
    )
