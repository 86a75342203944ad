"""The homography between matched points, some of which are wrong. The search is serial, so it runs on the host."""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.arguments import at_least, finite
from ndfuse._core.dtypes import FLOAT32
from ndfuse._core.errors import ArgumentError, MatrixError, ShapeError
from ndfuse.vision._inputs import choice, real_array

Floats: TypeAlias = NDArray[np.float64]

_CALL = "vision.find_homography"
_SAMPLE = 4
_BATCH = 64  # guesses that are tried together
_CONFIDENCE = 0.9999  # of having drawn one sample of inliers alone, at which RANSAC stops early
_REFITS = 10


class Homography(NamedTuple):
    """`matrix` takes (x, y, 1) of the source to a multiple of that of the destination. `inliers` is a mask."""

    matrix: Array
    inliers: Array

    @property
    def inlier_count(self) -> int:
        return int(self.inliers.sum())


def _points(x: Array) -> Floats:
    if x.shape[1:] not in ((2,), (1, 2)):
        raise ShapeError(f"{_CALL}: points must be rows of x and y, (n, 2), not {x.shape}")
    points = np.asarray(x).astype(np.float64).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ArgumentError(f"{_CALL}: the points must be finite")
    return np.column_stack([points, np.ones(len(points))])


def _normalizer(points: Floats) -> Floats:
    """The similarity that centres points at a typical distance of 1, which keeps the fit well conditioned."""
    x, y, _ = centre = np.median(points, axis=0)
    spread = np.median(np.linalg.norm(points - centre, axis=1)) or 1
    return np.array([[1 / spread, 0, -x / spread], [0, 1 / spread, -y / spread], [0, 0, 1]])


def _linear_fit(source: Floats, target: Floats) -> Floats:
    """The matrices that leave the least algebraic error, for stacks of points."""
    zeros = np.zeros_like(source)
    equations = np.block([[source, zeros, -target[..., :1] * source], [zeros, source, -target[..., 1:2] * source]])
    return np.linalg.eigh(equations.mT @ equations).eigenvectors[..., 0].reshape(*source.shape[:-2], 3, 3)


def _misses(matrices: Floats, source: Floats, target: Floats) -> Floats:
    mapped = matrices @ source.T
    return mapped[..., :2, :] / mapped[..., 2:, :] - target.T[:2]


def _squared_errors(matrices: Floats, source: Floats, target: Floats) -> Floats:
    errors: Floats = np.fmin(np.square(_misses(matrices, source, target)).sum(axis=-2), np.inf)
    return errors


def _guesses(source: Floats, target: Floats, count: int, random: np.random.Generator) -> Floats:
    """The exact fits to random samples, leaving out samples with three points in line or that would fold the plane."""
    samples = np.array([random.choice(len(source), _SAMPLE, replace=False) for _ in range(count)])
    triangles = samples[:, list(combinations(range(_SAMPLE), 3))]
    before, after = np.linalg.det(source[triangles]), np.linalg.det(target[triangles])
    is_spread = (np.minimum(abs(before), abs(after)) > 1e-6).all(axis=1)
    samples = samples[is_spread & (abs(np.sign(before * after).sum(axis=1)) == _SAMPLE)]
    return _linear_fit(source[samples], target[samples])


def _best_guess(
    source: Floats, target: Floats, limit: float | None, iterations: int, seed: Any
) -> tuple[Floats, float]:
    """The guess of least cost: the median of the squared errors, or their sum if each is capped at a `limit`."""
    random, best, least, tried = np.random.default_rng(seed), None, math.inf, 0
    middle = min((len(source) + _SAMPLE) // 2, len(source) - 1)  # the median, without the sample's own exact fits
    while tried < iterations:
        guesses = _guesses(source, target, min(_BATCH, iterations - tried), random)
        tried += _BATCH
        errors = _squared_errors(guesses, source, target)
        costs = np.partition(errors, middle)[:, middle] if limit is None else np.minimum(errors, limit).sum(axis=1)
        if costs.min(initial=math.inf) < least:
            best, least = guesses[costs.argmin()], costs.min()
            if limit is not None:
                luck = np.mean(errors[costs.argmin()] <= limit) ** _SAMPLE
                needed = np.log(1 - _CONFIDENCE) / np.log1p(-luck)
                iterations = math.ceil(min(iterations, abs(needed)))
    if best is None:
        raise MatrixError(f"{_CALL}: no sample of four pairs gave a homography; the points may lie on one line")
    return best, least


def _refined(matrix: Floats, source: Floats, target: Floats, limit: float) -> Floats:
    """Fit the inliers until they stay the same, then bring them as near as can be to their targets."""
    from scipy.optimize import least_squares

    inliers = _squared_errors(matrix, source, target) <= limit
    for _ in range(_REFITS):
        refit = _linear_fit(source[inliers], target[inliers])
        found = _squared_errors(refit, source, target) <= limit
        if found.sum() <= _SAMPLE:
            return matrix
        matrix, inliers, is_settled = refit, found, (found == inliers).all()
        if is_settled:
            break

    def misses(entries: Floats) -> Floats:
        # The last entry of the result pins the matrix's scale, which the distances leave free.
        return np.append(_misses(entries.reshape(3, 3), source[inliers], target[inliers]), entries @ entries - 1)

    # Keypoints of coarse scales are placed far worse than the others, so the errors have heavy tails.
    typical = math.sqrt(np.median(_squared_errors(matrix, source, target)[inliers])) or 1
    entries: Floats = least_squares(misses, matrix.ravel(), loss="cauchy", f_scale=typical, max_nfev=30).x
    return entries.reshape(3, 3)


def find_homography(
    source: Any,
    destination: Any,
    method: str = "ransac",
    threshold: float = 3.0,
    iterations: int = 2000,
    seed: int | None = 0,
) -> Homography:
    """The homography that takes the most of the (n, 2) `source` points to their `destination`, and which those are.

    For "ransac" an inlier lands within `threshold` pixels. "lmeds" finds its own threshold, but needs more than half
    of the pairs to be right. Either tries up to `iterations` samples of four, and fits the inliers of the best.
    The matrix is float64, or float32 if both sets of points are, and its last entry is 1.
    """
    given = real_array(source, _CALL), real_array(destination, _CALL)
    starts, ends = map(_points, given)
    if not _SAMPLE <= len(starts) == len(ends):
        raise ShapeError(f"{_CALL} needs 4 or more pairs of points, but has {len(starts)} and {len(ends)} points")
    is_ransac = choice(("ransac", "lmeds"), method, _CALL, "method") == "ransac"
    threshold, iterations = finite(threshold, _CALL, "threshold", above=0), at_least(1, iterations, _CALL, "iterations")
    seed = None if seed is None else at_least(0, seed, _CALL, "seed")
    before, after = _normalizer(starts), _normalizer(ends)
    starts, ends, limit = starts @ before.T, ends @ after.T, (threshold * after[0, 0]) ** 2
    with np.errstate(all="ignore"):
        matrix, cost = _best_guess(starts, ends, limit if is_ransac else None, iterations, seed)
        if not is_ransac:
            # Rousseeuw's estimate of the deviation from a median, corrected for few points; inliers are within 2.5.
            deviation = 1.4826 * (1 + 5 / max(len(starts) - _SAMPLE, 1)) * math.sqrt(cost)
            limit = max(2.5 * deviation, 1e-5) ** 2
        matrix = _refined(matrix, starts, ends, limit)
        inliers = _squared_errors(matrix, starts, ends) <= limit
    in_pixels = np.linalg.solve(after, matrix @ before)
    dtype = FLOAT32 if given[0].dtype == given[1].dtype == FLOAT32 else None
    return Homography(ops.asarray(in_pixels / in_pixels[2, 2], dtype), ops.asarray(inliers))
