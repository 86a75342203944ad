"""An array with slices taken out or put in."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.dtypes import BOOL
from ndfuse._core.errors import ArgumentError, IndexingError, ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.calls.library import find_positions
from ndfuse._numpy.creation.conversion import array, asarray, operand
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._numpy.indexing.indexing import assigned_value
from ndfuse._numpy.indexing.keys import on_axis, out_of_bounds
from ndfuse._numpy.indexing.positions import as_indices, flatnonzero
from ndfuse._numpy.indexing.selection import with_axis

__all__ = ["delete", "insert", "trim_zeros"]


def _ordered_like(x: Array, result: Array) -> Array:
    return asarray(result, order="F" if x.flags.fnc else "C")


def _spliced(x: Array, axis: int, start: int, stop: int, *middle: Array) -> Array:
    parts = [x[on_axis(axis, slice(start))], *middle, x[on_axis(axis, slice(stop, None))]]
    return _ordered_like(x, ops.concatenate(parts, axis))


@gated(np.delete, reads=True)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    """A copy without the slices along an axis that an integer, slice, index array or mask names."""
    x, k = with_axis(arr, axis, "delete")
    length = x.shape[k]
    if type(obj) is int:
        if not -length <= obj < length:
            raise out_of_bounds(obj, k, length)
        return _spliced(x, k, obj % length, obj % length + 1)
    if not isinstance(obj, slice):
        obj = list(obj) if isinstance(obj, tuple) else obj
        if (mask := operand(obj)).dtype == BOOL and mask.shape != (length,):
            raise ShapeError(f"delete: a mask for axis {k} must have shape ({length},), not {mask.shape}")
    kept = ops.ones(length, BOOL)
    kept[obj] = False
    result = x[on_axis(k, kept)]
    return _ordered_like(x, result) if isinstance(obj, slice) else result


def _insertion_points(obj: Any, axis: int, length: int) -> Array:
    if isinstance(obj, slice):
        return ops.arange(*obj.indices(length))
    points = operand(obj)
    if points.ndim > 1 or (points.dtype == BOOL and points.ndim != 1):
        raise ShapeError(f"insert: the indices must be an integer or 1-d, not {points.dtype} of shape {points.shape}")
    if (points.size or isinstance(obj, Array | np.ndarray)) and points.dtype.kind not in "biu":
        raise IndexingError(f"insert: indices must be integers, not {points.dtype}")
    points = flatnonzero(points) if points.dtype == BOOL else as_indices(obj, "insert")
    for culprit in points[abs(points) > length]:
        raise out_of_bounds(int(culprit), axis, length)
    return points


@gated(np.insert, reads=True)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    """A copy with values put in before some indices of an axis."""
    x, k = with_axis(arr, axis, "insert")
    length = x.shape[k]
    points = _insertion_points(obj, k, length)

    def slices(source: Any, count: int) -> Array:
        shape = (*x.shape[:k], count, *x.shape[k + 1 :])
        return ops.broadcast_to(assigned_value(asarray(source, x.dtype), x.dtype, shape), shape)

    if points.size == 1:
        block = array(values, x.dtype, copy=None, ndmin=x.ndim)
        block = block if points.ndim else ops.moveaxis(block, 0, k)
        point = points.item()
        return _spliced(x, k, point, point, slices(block, block.shape[k]))
    old, new = np.arange(length), np.arange(length, length + points.size)
    (sources,) = find_positions("insert", lambda host: (np.insert(old, host, new),), points)
    return _ordered_like(x, take_found(ops.concatenate([x, slices(values, points.size)], k), on_axis(k, sources)))


def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    """A view without the slices of zeros at the front ("f") and back ("b") of some axes, or all. A list stays one."""
    x, ends = operand(filt), trim.lower()
    if ends not in ("fb", "bf", "f", "b"):
        raise ArgumentError(f"trim_zeros: trim must be 'f', 'b' or 'fb', not {trim!r}")
    key = [slice(None)] * x.ndim
    for k in shapes.normalize_axes(axis, x.ndim, "trim_zeros"):
        filled = flatnonzero(ops.any(x, tuple(other for other in range(x.ndim) if other != k)))
        start, stop = (int(filled[0]), int(filled[-1]) + 1) if filled.size else (0, 0)
        key[k] = slice(start if "f" in ends else None, stop if "b" in ends or not stop else None)
    return filt[key[0]] if isinstance(filt, list | tuple) and x.ndim == 1 else x[tuple(key)]
