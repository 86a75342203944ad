"""Finding the nearest descriptors, by comparing every pair."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.arguments import at_least, finite
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse.vision._blocks import in_blocks
from ndfuse.vision._inputs import choice, real_array

_LONGEST_PACKED = 64  # bytes, as BRISK and FREAK have; scikit-image's SIFT has 128 uint8, which are numbers
_METRICS = {
    "ssd": "ssd",
    "sqeuclidean": "ssd",
    "euclidean": "euclidean",
    "sad": "sad",
    "cityblock": "sad",
    "hamming": "hamming",
}
_MOST_DISTANCES = 1 << 22  # that are held at once
_FEW = 4  # up to this many neighbours are found one by one, and more by sorting


class Neighbors(NamedTuple):
    """A row for each query, with its nearest neighbour first."""

    indices: Array
    distances: Array


def _words(x: Array) -> Array:
    """The bits of each row in unsigned words, as wide as the row allows up to 32 bits."""
    x = ops.ascontiguousarray(x.astype(dtypes.UINT8) if x.dtype == dtypes.BOOL else x)
    words: Array = x.view(f"u{math.gcd(x.shape[1] * x.itemsize, 4)}")
    return words


def _comparable(query: Any, train: Any, metric: str, axis: Any, call: str) -> tuple[Array, Array]:
    """Both sets, with a row for each descriptor, in the dtype in which they are compared."""
    a, b = real_array(query, call), real_array(train, call)
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError(f"{call}: the descriptors must be matrices, not of shapes {a.shape} and {b.shape}")
    if not shapes.normalize_axis(axis, 2, call):
        a, b = a.T, b.T
    if a.shape[1] != b.shape[1] or not a.shape[1]:
        raise ShapeError(f"{call}: the descriptors need one length above 0, but have {a.shape[1]} and {b.shape[1]}")
    if metric == "hamming":
        if a.dtype != b.dtype or dtypes.is_floating(a.dtype):
            raise DTypeError(f"{call}: bits must be in one integer or bool dtype, not {a.dtype} and {b.dtype}")
        return _words(a), _words(b)
    dtype = ops.promote_types(a.dtype, b.dtype)
    if dtypes.is_floating(dtype):
        dtype = dtypes.compute_dtype(dtype)
    else:
        dtype = dtypes.INT64 if dtype.itemsize <= 2 else dtypes.FLOAT64  # squares of wider integers would overflow
    return a.astype(dtype, "C", copy=False), b.astype(dtype, "C", copy=False)


def _distances(query: Array, train: Array, metric: str) -> Array:
    a = query[:, None]
    if metric == "hamming":
        return ops.sum(ops.bitwise_count(a ^ train), axis=2, dtype=dtypes.INT32)
    totals = ops.sum(abs(a - train) if metric == "sad" else ops.square(a - train), axis=2)
    return ops.fmin(totals, math.inf) if dtypes.is_floating(totals.dtype) else totals


def _nearest(train: Array, k: int, metric: str, query: Array) -> tuple[Array, Array]:
    ops.eval(distances := _distances(query, train, metric))
    if k > _FEW:
        values, indices = ops.top_k(distances, k, largest=False, stable=True)
        return indices, values
    far = math.inf if dtypes.is_floating(distances.dtype) else np.iinfo(distances.dtype).max
    count = distances.shape[1]
    places, is_left, found = ops.arange(count, dtype=dtypes.INT32), ops.asarray(True), []
    for _ in range(k):
        least = ops.where(is_left, distances, far).min(axis=1, keepdims=True)
        place = ops.where(is_left & (distances == least), places, count).min(axis=1, keepdims=True)
        is_left = is_left & (places != place)
        found.append((place.astype(dtypes.INT64), least))
    indices, values = (ops.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
    return indices, values


def _search(query: Array, train: Array, k: int, metric: str) -> Neighbors:
    nearest = partial(_nearest, train, k, metric)
    size = max(_MOST_DISTANCES // len(train), 1)
    indices, distances = nearest(query) if len(query) <= size else in_blocks(nearest, size, query)
    return Neighbors(indices, ops.sqrt(distances) if metric == "euclidean" else distances)


def _neighbors(query: Any, train: Any, k: Any, metric: Any, axis: Any, call: str) -> Neighbors:
    metric = _METRICS[choice(_METRICS, metric, call, "metric")]
    query, train = _comparable(query, train, metric, axis, call)
    k = at_least(1, k, call, "k")
    if k > len(train):
        raise ArgumentError(f"{call}: k is {k}, but there are only {len(train)} descriptors to choose from")
    return _search(query, train, k, metric)


def nearest_neighbors(query: Any, train: Any, k: int = 1, metric: str = "ssd", axis: int = -1) -> Neighbors:
    """For each descriptor of `query`, the indices of the `k` nearest in `train`, and their distances.

    The metric is "ssd" (the sum of squared differences), "sad" (of absolute ones), "euclidean" or "hamming". A
    descriptor's values lie along `axis`. Of equal distances the lower index comes first, and NaN counts as infinity.
    """
    return _neighbors(query, train, k, metric, axis, "vision.nearest_neighbors")


def hamming_match(query: Any, train: Any, k: int = 1, axis: int = -1) -> Neighbors:
    """`nearest_neighbors` by the number of bits that differ, for descriptors of integers or bools."""
    return _neighbors(query, train, k, "hamming", axis, "vision.hamming_match")


def match_descriptors(
    descriptors1: Any,
    descriptors2: Any,
    metric: str | None = None,
    *,
    max_distance: float = math.inf,
    cross_check: bool = True,
    max_ratio: float = 1.0,
) -> Array:
    """A row of two indices for each descriptor of the first set whose nearest in the second is convincing.

    It must be nearer than `max_distance`, and nearer than `max_ratio` times the second nearest if that is below 1.
    With `cross_check`, each must be the other's nearest. The metric is one of `nearest_neighbors`: by default
    "hamming" for bools and for up to 64 uint8, which are packed bits, and otherwise "euclidean". For bools,
    `max_distance` is a share of the bits, as in scikit-image.
    """
    call = "vision.match_descriptors"
    first = real_array(descriptors1, call)
    are_bools, shape = first.dtype == dtypes.BOOL, first.shape
    if metric is None:
        is_packed = first.dtype == dtypes.UINT8 and first.ndim and first.shape[-1] <= _LONGEST_PACKED
        metric = "hamming" if is_packed or are_bools else "euclidean"
    metric = _METRICS[choice(_METRICS, metric, call, "metric")]
    first, second = _comparable(first, descriptors2, metric, -1, call)
    has_rival = finite(max_ratio, call, "max_ratio", above=0) < 1 and len(second) > 1
    if not (len(first) and len(second)):
        return ops.empty((0, 2), dtypes.INT64)
    indices, distances = _search(first, second, 2 if has_rival else 1, metric)
    own, partner = ops.arange(len(first)), indices[:, 0]
    is_share = are_bools and metric == "hamming"
    if is_share and 1 < max_distance < math.inf:
        raise ArgumentError(f"{call}: for bools, max_distance is a share of the bits, from 0 to 1, not {max_distance}")
    is_kept = (distances[:, 0] / shape[-1] if is_share else distances[:, 0]) < max_distance
    if has_rival:
        is_kept &= distances[:, 0] < max_ratio * distances[:, 1]
    if cross_check:
        is_kept &= take_found(_search(second, first, 1, metric).indices[:, 0], partner) == own
    pairs: Array = ops.stack([own, partner], axis=1)[is_kept]
    return pairs
