"""The keypoints of SIFT and GLOH: extrema of differences of Gaussians, located to a fraction of a pixel."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndfuse import _numpy as ops
from ndfuse import image as images
from ndfuse._array.array import Array
from ndfuse._core.dtypes import FLOAT32, INT64
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse.image._windows import along_runs
from ndfuse.vision._blocks import in_blocks
from ndfuse.vision._pyramid import Pyramid
from ndfuse.vision._responses import shifted

_CAMERA_BLUR = 0.5  # what a photograph is taken to have already
_BORDER = 5
_STEPS = 5  # that an extremum may take to settle
_BLOCK = 1024


class Blobs(NamedTuple):
    """Keypoints in the units of their own octave. `level` is the pyramid's image that is nearest in scale."""

    level: Array
    y: Array
    x: Array
    sigma: Array
    contrast: Array
    zoom: Array  # the size of the octave's pixels in those of the first octave


def blurred_octaves(x: Array, layers: int, sigma: float, doubled: bool) -> Pyramid | None:
    """Stacks of `layers + 3` ever more blurred images, each half the size of the last. None if the image is tiny."""
    if doubled:
        x = images.resize(x, [2 * side for side in x.shape], order=1, mode="edge", anti_aliasing=False, clip=False)
    sigmas = [sigma * 2 ** (layer / layers) for layer in range(layers + 3)]
    octaves: list[list[Array]] = []
    while min(x.shape) > 2 * _BORDER:
        octave = [x if octaves else _blurred(x, _CAMERA_BLUR * (2 if doubled else 1), sigma)]
        for step in pairwise(sigmas):
            octave.append(_blurred(octave[-1], *step))
        octaves.append(octave)
        ops.eval(x := octave[layers][::2, ::2].copy())
    return Pyramid(octaves) if octaves else None


def _blurred(x: Array, has: float, wanted: float) -> Array:
    blurred = images.gaussian_filter(x, math.sqrt(max(wanted**2 - has**2, 0.01)), mode="mirror")
    ops.eval(blurred)
    return blurred


def find_blobs(pyramid: Pyramid, sigma: float, contrast_threshold: float, edge_threshold: float) -> Blobs | None:
    """The extrema that settle, have contrast and do not lie along an edge, strongest first. None if there are none."""
    depth, height, width = pyramid.stacks[0].shape
    layers = depth - 3
    least_contrast = contrast_threshold / layers
    starts = ops.concatenate(
        [
            ops.argwhere(_extrema(stack, least_contrast / 2)) + ops.asarray([octave * depth + 1, _BORDER, _BORDER])
            for octave, stack in enumerate(pyramid.stacks)
        ]
    )
    if not len(starts):
        return None
    place, offset, contrast, roundness = in_blocks(partial(_settled, pyramid), _BLOCK, starts)
    is_round = roundness > edge_threshold / (edge_threshold + 1) ** 2
    kept = ops.flatnonzero((abs(offset) < 0.5).all(axis=1) & (contrast >= least_contrast) & is_round)
    if not len(kept):
        return None
    # Several starts can settle on one place.
    keys = (take_found(place, kept) * ops.asarray([height * width, width, 1])).sum(axis=1)
    kept = take_found(kept, ops.unique(keys, return_index=True)[1])
    kept = take_found(kept, ops.argsort(take_found(contrast, kept), descending=True))
    place, offset, contrast = (take_found(values, kept) for values in (place, offset, contrast))
    level, y, x = ops.unstack(place.astype(FLOAT32) + offset, axis=1)
    octave = (place[:, 0] // depth).astype(FLOAT32)
    return Blobs(place[:, 0], y, x, sigma * ops.exp2((level - octave * depth) / layers), contrast, ops.exp2(octave))


def _extrema(stack: Array, threshold: float) -> Array:
    """Where a difference of two layers is the greatest or the least of the 27 around it."""
    differences = shifted(stack[1:] - stack[:-1], _BORDER - 1)
    highest, lowest = (_over_cubes(differences, pick) for pick in (ops.fmax, ops.fmin))
    centre = shifted(differences[1:-1], 1)
    mask: Array = ((centre >= highest) & (centre > threshold)) | ((centre <= lowest) & (centre < -threshold))
    return mask


def _over_cubes(x: Array, pick: Callable[[Array, Array], Array]) -> Array:
    for axis in range(3):
        x = along_runs(x, axis, 3, pick, may_overlap=True)
    return x


def _settled(pyramid: Pyramid, place: Array) -> tuple[Array, Array, Array, Array]:
    """Move each (level, row, column) towards the peak of the quadratic around it, and give `_fitted` there."""
    level, depth = place[:, 0], len(pyramid.stacks[0])
    first = level - level % depth
    _, height, width = pyramid.layout(level)
    low = ops.stack(ops.broadcast_arrays(first + 1, _BORDER, _BORDER), axis=1)
    high = ops.stack([first + depth - 3, height - _BORDER - 1, width - _BORDER - 1], axis=1)
    ops.eval(low, high, fit := _fitted(pyramid, place))
    for _ in range(_STEPS - 1):
        ops.eval(place := ops.clip(place + ops.rint(ops.nan_to_num(fit[0])).astype(INT64), low, high))
        ops.eval(fit := _fitted(pyramid, place))
    return place, *fit


@cache
def _stencils() -> NDArray[np.float32]:
    """The weights that give the value, gradient and Hessian at the centre of a 3×3×3 cube: (27, 1 + 3 + 9)."""
    by_order = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]])
    units = np.eye(3, dtype=int)
    orders = [units[0] * 0, *units, *(a + b for a in units for b in units)]
    return np.array([reduce(np.kron, by_order[order]) for order in orders], np.float32).T


def _fitted(pyramid: Pyramid, place: Array) -> tuple[Array, Array, Array]:
    """The way to the peak of the quadratic around each place, its height, and det / trace² of its curvature."""
    level, row, column = ops.unstack(place, axis=1)
    ops.eval(pixels := pyramid.read(level, row, column, np.mgrid[-1:3, -1:2, -1:2].reshape(3, -1)))
    terms = (pixels[:, 9:] - pixels[:, :-9]) @ ops.asarray(_stencils())
    value, gradient, hessian = terms[:, 0], terms[:, 1:4], terms[:, 4:].reshape(-1, 3, 3)
    # Cramer's rule, because a singular matrix must spoil only its own row.
    adjugate = ops.cross(ops.roll(hessian, -1, axis=1), ops.roll(hessian, -2, axis=1))
    determinant = (adjugate[:, 0] * hessian[:, 0]).sum(axis=1, keepdims=True)
    offset = -(adjugate * gradient[:, None]).sum(axis=2) / determinant
    roundness = adjugate[:, 0, 0] / ops.square(hessian[:, 1, 1] + hessian[:, 2, 2])
    return offset, abs(value + (gradient * offset).sum(axis=1) / 2), roundness
