"""ORB: FAST corners over a pyramid, ranked by Harris's measure, with binary descriptors that turn with the corner."""

from __future__ import annotations

import math
from functools import cache, partial
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndfuse import _numpy as ops
from ndfuse import image as images
from ndfuse._array.array import Array
from ndfuse._core.arguments import at_least, finite
from ndfuse._core.dtypes import FLOAT32, INT32, INT64, UINT8
from ndfuse._core.shapes import Shape
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse.vision._blocks import in_blocks
from ndfuse.vision._corners import fast_threshold, marked, peaks
from ndfuse.vision._features import Features
from ndfuse.vision._inputs import grey_image
from ndfuse.vision._pyramid import interpolated
from ndfuse.vision._responses import FAST_RADIUS, fast_response, shifted, structure

_BITS = 256
_RADIUS = 15  # of the patch that gives the orientation and the descriptor
_DRIFT = 2  # the farthest that a corner moves to the peak of Harris's measure
_EDGE = _RADIUS + _DRIFT + 1
_BLUR = 2  # under the descriptor's samples
_HARRIS_RADIUS, _HARRIS_SIGMA, _HARRIS_K = 6, 1.3, 0.04
_SHARPNESS = 3  # of the weights whose centre is taken for that peak
_BLOCK = 512


@cache
def _pattern() -> NDArray[np.float32]:
    """How far along the orientation, and how far across it, each end of each comparison is: (2, 2, bits).

    A patch grows brighter along its orientation, so a pair in that direction would nearly always give the same
    bit. The pairs therefore lie mostly across it. `RandomState` gives the same stream in every version of NumPy.
    """
    random, draws = np.random.RandomState(0), 8 * _BITS
    middles, halves = random.uniform(-_RADIUS, _RADIUS, (draws, 2)), random.normal(0, (1.5, 5), (draws, 2))
    pairs = np.stack([middles + halves, middles - halves])
    usable = (np.linalg.norm(pairs, axis=2).max(axis=0) <= _RADIUS) & (np.linalg.norm(halves, axis=1) >= 2)
    return np.ascontiguousarray(pairs[:, usable][:, :_BITS].transpose(2, 0, 1), np.float32)


def _level_shapes(shape: Shape, scale_factor: float, count: int) -> list[Shape]:
    """Ever smaller shapes, for as long as a patch fits."""
    shapes = (tuple(round(side / scale_factor**index) for side in shape) for index in range(count))
    return list(takewhile(lambda sides: min(sides) > 2 * _EDGE, shapes))


def _sheet(x: Array, shapes: list[Shape], smooth: bool) -> Array:
    """The image at each size, one below the other, so that one kernel searches them all."""
    levels, smaller = [x], x.astype(FLOAT32)
    for shape in shapes[1:]:
        ops.eval(smaller := images.resize(smaller, shape, order=1, mode="edge", anti_aliasing=smooth, clip=False))
        level = (smaller + 0.5).astype(UINT8) if x.dtype == UINT8 else smaller
        levels.append(ops.pad(level, {1: (0, x.shape[1] - shape[1])}))
    ops.eval(sheet := ops.concatenate(levels))
    return sheet


def _corners(sheet: Array, shapes: list[Shape], threshold: float) -> tuple[Array, Array, Array]:
    """The rows, columns and scores of the FAST corners whose patches lie inside one level."""
    ends = np.concatenate([np.pad(np.full(height - 2 * _EDGE, width - _EDGE), _EDGE) for height, width in shapes])
    places = ops.arange(sheet.shape[1], dtype=INT32)
    is_inside = (places >= _EDGE) & (places < ops.asarray(ends[:, None], INT32))
    response = fast_response(sheet, 9)
    rows, columns, scores = marked(response, peaks(response, threshold) & shifted(is_inside, FAST_RADIUS), 0)
    return rows + FAST_RADIUS, columns + FAST_RADIUS, scores.astype(FLOAT32)


def _patches(sheet: Array, radius: int, row: Array, column: Array) -> Array:
    windows = ops.sliding_window_view(sheet, (2 * radius + 1,) * 2)
    ops.eval(patches := take_found(windows, (row - radius, column - radius)).astype(FLOAT32))
    return patches


@cache
def _harris_windows() -> NDArray[np.float32]:
    """A column of Gaussian weights over a patch for each pixel within `_DRIFT` of its centre."""
    apart = np.subtract.outer(np.arange(-_HARRIS_RADIUS, _HARRIS_RADIUS + 1), np.arange(-_DRIFT, _DRIFT + 1))
    bells = np.exp(-0.5 * (apart / _HARRIS_SIGMA) ** 2)
    bells /= bells.sum(axis=0)
    return np.kron(bells, bells).astype(np.float32)


def _polished(sheet: Array, white: int, row: Array, column: Array) -> tuple[Array, Array, Array]:
    """Harris's measure near each corner, and the y and x of its peak, which is steadier than FAST's pixel."""
    windows = ops.asarray(_harris_windows())
    patches = _patches(sheet, _HARRIS_RADIUS + 1, row, column) / white
    determinant, trace = structure(patches, lambda products: products.reshape(len(row), -1) @ windows)
    ops.eval(measure := determinant - _HARRIS_K * trace * trace)
    best = measure.max(axis=1, keepdims=True)
    weights = ops.exp(_SHARPNESS * (measure - best) / abs(best))
    steps = ops.asarray(np.mgrid[-_DRIFT : _DRIFT + 1, -_DRIFT : _DRIFT + 1].reshape(2, -1).T, FLOAT32)
    drift = ops.nan_to_num(weights @ steps / weights.sum(axis=1, keepdims=True))
    return best[:, 0], row.astype(FLOAT32) + drift[:, 0], column.astype(FLOAT32) + drift[:, 1]


def _describe(sheet: Array, y: Array, x: Array) -> tuple[Array, Array]:
    """The direction from each keypoint to its patch's centre of brightness, and the descriptor."""
    offsets = np.mgrid[-_RADIUS : _RADIUS + 1, -_RADIUS : _RADIUS + 1].reshape(2, -1).T
    levers = offsets * (np.linalg.norm(offsets, axis=1, keepdims=True) < _RADIUS + 0.5)
    patches = _patches(sheet, _RADIUS, ops.rint(y).astype(INT64), ops.rint(x).astype(INT64))
    moments = patches.reshape(len(y), -1) @ ops.asarray(levers, FLOAT32)
    angle = ops.arctan2(moments[:, 0], moments[:, 1])
    y, x, cos, sin = (values[:, None, None] for values in (y, x, ops.cos(angle), ops.sin(angle)))
    ops.eval(cos, sin)
    along, across = ops.asarray(_pattern())
    height, width = sheet.shape
    ends = interpolated(sheet.ravel(), 0, height, width, y + along * sin + across * cos, x + along * cos - across * sin)
    ops.eval(ends)
    bits = (ends[:, 0] < ends[:, 1]).reshape(len(y), -1, 8) * ops.asarray(1 << np.arange(8), UINT8)
    return angle % math.tau, ops.sum(bits, axis=2, dtype=UINT8)


def _shared_out(score: Array, level: Array, scale_factor: float, most: int) -> Array:
    """The indices of `most` keypoints, strongest first. Each level gives its best, in proportion to its side."""
    order = ops.lexsort((-score, level))
    place = ops.arange(len(level)) - ops.searchsorted(level, level)  # the levels are in order already
    turn = (place.astype(FLOAT32) + 0.5) * scale_factor ** level.astype(FLOAT32)
    chosen = take_found(order, ops.argsort(turn)[:most])
    return take_found(chosen, ops.argsort(take_found(score, chosen), descending=True))


def orb(
    image: Any,
    threshold: float | None = None,
    max_features: int = 500,
    scale_factor: float = 1.2,
    levels: int = 8,
    blur: bool = True,
) -> tuple[Features, Array]:
    """ORB keypoints, and their 256-bit descriptors as rows of 32 bytes.

    `threshold` is that of `fast`. Each of up to `levels` images is `scale_factor` times smaller than the one before.
    `blur` smooths them before the descriptors are read, which makes those steadier under noise.
    """
    call = "vision.orb"
    x, white = grey_image(image, call)
    limit, most = fast_threshold(threshold, x, white, call), at_least(1, max_features, call, "max_features")
    scale_factor = finite(scale_factor, call, "scale_factor", above=1)
    shapes = _level_shapes(x.shape, scale_factor, at_least(1, levels, call, "levels"))
    nothing = Features(), ops.empty((0, _BITS // 8), UINT8)
    if not shapes:
        return nothing
    sheet = _sheet(x if x.dtype == UINT8 else x.astype(FLOAT32), shapes, scale_factor > 1.5)
    row, column, score = _corners(sheet, shapes, limit)
    if not len(row):
        return nothing
    heights = [height for height, _ in shapes]
    level = take_found(ops.asarray(np.repeat(np.arange(len(shapes)), heights)), row)
    chosen = ops.sort(_shared_out(score, level, scale_factor, 2 * most))
    level, row, column = (take_found(values, chosen) for values in (level, row, column))
    score, row, column = in_blocks(partial(_polished, sheet, white), _BLOCK, row, column)
    # Neighbouring corners can move to one peak, and twins would fail each other's ratio test.
    pixel = ops.rint(row).astype(INT64) * x.shape[1] + ops.rint(column).astype(INT64)
    chosen = ops.unique(pixel, return_index=True)[1]
    chosen = take_found(chosen, _shared_out(take_found(score, chosen), take_found(level, chosen), scale_factor, most))
    level, row, column, score = (take_found(values, chosen) for values in (level, row, column, score))

    sheet = sheet.astype(FLOAT32)
    ops.eval(sheet := images.gaussian_filter(sheet, _BLUR, mode="nearest", radius=3) if blur else sheet)
    angle, descriptors = in_blocks(partial(_describe, sheet), _BLOCK, row, column)
    table = np.column_stack([np.cumsum(heights) - heights, np.divide(x.shape, shapes)])
    top, down, across = ops.unstack(take_found(ops.asarray(table, FLOAT32), level), axis=1)
    centres = (column + 0.5) * across - 0.5, (row - top + 0.5) * down - 0.5
    return Features(*centres, score, angle, (2 * _RADIUS + 1) * across), descriptors
