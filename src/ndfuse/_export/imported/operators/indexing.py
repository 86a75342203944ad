"""Reads and writes at computed positions, sorting, and results whose length depends on values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ndfuse import _numpy as ops
from ndfuse._core import dtypes
from ndfuse._export.imported.operators.shapes import sliced
from ndfuse._export.imported.operators.table import Tensor, along, as_array, cast, choice, on_host, only, operator

_COMBINERS = {"none": None, "add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _counting(shape: tuple[int, ...], axis: int) -> Tensor:
    """Each element's position along one axis."""
    return along(ops.arange(shape[axis]), axis, len(shape))


def _element_key(indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    axis = normalize_axis_index(axis, indices.ndim)
    return tuple(indices if k == axis else _counting(indices.shape, k) for k in range(indices.ndim))


@operator("Gather", "mixed")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if on_host(indices) and not indices.ndim:
        return sliced(x, axis, int(indices))
    return np.take(x, indices, axis) if on_host(x) and on_host(indices) else ops.take(as_array(x), indices, axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x[_element_key(indices, axis)]


@operator("GatherND")
def gather_slices(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    batch = [_counting(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return x[*batch, *ops.unstack(indices, axis=-1)]


def _scattered(x: Tensor, key: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    result, combiner = ops.copy(x), choice("reduction", reduction, _COMBINERS)
    if combiner is None:
        result[key] = updates
        return result
    if reduction != "mean":
        combiner.at(result, key, updates)
        return result
    # The sum may not fit the dtype, where the mean does.
    is_whole = dtypes.is_integer(x.dtype)
    wide = np.dtype(f"{x.dtype.kind}8") if is_whole else dtypes.compute_dtype(x.dtype)
    counts = _scattered(ops.ones(x.shape, wide), key, ops.ones(updates.shape, wide), "add")
    x, updates = cast(x, wide), cast(updates, wide)
    if not is_whole:
        return cast(_scattered(x / counts, key, updates / counts[key], "add"), result.dtype)
    shares = _scattered(x // counts, key, updates // counts[key], "add")
    return cast(shares + _scattered(x % counts, key, updates % counts[key], "add") // counts, result.dtype)


@operator("Scatter ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scattered(x, _element_key(indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_slices(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    if not indices.shape[-1]:  # each index then stands for the whole tensor
        return _scattered(x[None], (ops.zeros(indices.shape[:-1], np.int64),), updates, reduction)[0]
    return _scattered(x, ops.unstack(indices, axis=-1), updates, reduction)


@operator("TensorScatter")
def update_cache(cache: Tensor, update: Tensor, starts: Tensor = None, axis: int = -2, mode: str = "linear") -> Tensor:
    places = ops.arange(update.shape[axis]) + (0 if starts is None else starts[:, None])
    if choice("mode", mode, ("linear", "circular")) == "circular":
        places = places % cache.shape[axis]
    key = ops.arange(len(cache))[:, None], places
    return ops.moveaxis(_scattered(ops.moveaxis(cache, axis, 1), key, ops.moveaxis(update, axis, 1), "none"), 1, axis)


@operator("OneHot", read="depth", untrained="values")
def one_hot(indices: Tensor, depth: Any, values: Tensor, axis: int = -1) -> Tensor:
    depth, indices = int(only(depth)), cast(indices, np.int64)
    classes = ops.expand_dims(ops.where(indices < 0, indices + depth, indices), axis)
    return ops.where(classes == along(ops.arange(depth), axis, classes.ndim), values[1], values[0])


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, lengths = _counting(x.shape, time_axis), along(lengths, batch_axis, x.ndim)
    sources = ops.where(times < lengths, lengths - 1 - times, times)
    return ops.take_along_axis(x, ops.broadcast_to(sources, x.shape), time_axis)


@operator("TopK", read="k")
def top_k(x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> Tensor:
    if not 0 <= only(k) <= x.shape[axis]:
        raise ValueError(f"k is {only(k)}, and the axis has {x.shape[axis]} elements")
    if largest:  # of equal elements the first still comes first
        order = x.shape[axis] - 1 - ops.flip(ops.argsort(ops.flip(x, axis), axis, stable=True), axis)
    else:
        order = ops.argsort(x, axis, stable=True)
    order = sliced(order, axis, slice(only(k)))
    return ops.take_along_axis(x, order, axis), order


@operator("NonZero")
def nonzero(x: Tensor) -> Tensor:
    return ops.argwhere(x).T


@operator("Compress")
def compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    return ops.compress(condition, x, axis)


@operator("Unique")
def unique(x: Tensor, axis: int | None = None, sorted: int = 1) -> Tensor:
    values, firsts, inverse, counts = ops.unique(x, True, True, True, axis)
    if sorted:
        return values, firsts, ops.ravel(inverse), counts
    order = ops.argsort(firsts)
    return ops.take(values, order, axis or 0), firsts[order], ops.argsort(order)[ops.ravel(inverse)], counts[order]


@operator("NonMaxSuppression", read="limit overlap threshold")
def suppress(
    boxes: Tensor, scores: Tensor, limit: Any = 0, overlap: Any = 0, threshold: Any = None, center_point_box: int = 0
) -> Tensor:
    """It runs on the host, since each choice depends on the last."""
    first, second = np.split(np.array(boxes.tolist(), np.float32).reshape(boxes.shape), 2, axis=-1)
    first, second = (first - second / 2, first + second / 2) if center_point_box else (first, second)
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas, marks, chosen = np.prod(high - low, -1), np.array(scores.tolist()), []
    for image, kind in np.ndindex(scores.shape[:2]):
        left = np.argsort(-marks[image, kind], stable=True)
        left = left if threshold is None else left[marks[image, kind, left] > only(threshold)]
        for _ in range(only(limit or 0)):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((image, kind, best))
            sides = np.minimum(high[image, left], high[image, best]) - np.maximum(low[image, left], low[image, best])
            shared = np.prod(np.maximum(sides, 0), -1)
            left = left[~(shared / (areas[image, left] + areas[image, best] - shared) > only(overlap or 0))]
    return ops.asarray(np.array(chosen, np.int64).reshape(-1, 3))
