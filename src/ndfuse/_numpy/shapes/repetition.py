"""New arrays that repeat the elements of another. Even repeats are a broadcast and a reshape, so they fuse."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._array.gate import small_result
from ndfuse._core import shapes
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.layout import Layout
from ndfuse._ir import nodes
from ndfuse._numpy.calls.library import find_positions
from ndfuse._numpy.creation.conversion import array, operand
from ndfuse._numpy.creation.creation import zeros
from ndfuse._numpy.indexing.keys import along
from ndfuse._numpy.shapes.views import ravel, reshape

__all__ = ["repeat", "resize", "tile"]


def _repeated(x: Array, counts: shapes.Shape, call: str, *, whole: bool) -> Array:
    """Each axis `counts[axis]` times as long: the whole of it again and again, or else each element in turn."""
    source = layout_of(x).broadcast((1,) * (len(counts) - x.ndim) + x.shape)
    shape = shapes.checked_size(tuple(n * count for n, count in zip(source.shape, counts, strict=True)), call)
    axes = []
    for length, stride, count in zip(source.shape, source.strides, counts, strict=True):
        pair = [(count, 0), (length, stride)] if whole else [(length, stride), (count, 0)]
        axes += [axis for axis in pair if axis[0] != 1]
    layout = Layout(tuple(n for n, _ in axes), tuple(stride for _, stride in axes), source.offset)
    return from_node(nodes.reshape(to_node(x, layout), shape), scalar=False)


def _only_along(x: Array, axis: int, count: int) -> shapes.Shape:
    return tuple(count if k == axis else 1 for k in range(x.ndim))


def cycled(x: Array, axis: int, length: int) -> Array:
    """An axis that is not empty, repeated until it has this length."""
    return along(tile(x, _only_along(x, axis, -(-length // x.shape[axis]))), axis, 0, length)


def tile(A: Any, reps: Any) -> Array:
    """The whole array repeated along each axis. Counts and axes are matched from the last."""
    x, counts = operand(A), shapes.as_shape(reps, "tile")
    if prod(counts) == 1:  # a copy, which keeps the order in memory
        return array(x, ndmin=len(counts))
    small = small_result(x.size * prod(counts), np.tile, x, counts)
    return _repeated(x, (1,) * (x.ndim - len(counts)) + counts, "tile", whole=True) if small is None else small


def _sources(counts: HostArray) -> tuple[HostArray]:
    if counts.size and counts.min() < 0:
        raise ArgumentError(f"repeat: repeats may not be negative, but one is {counts.min()}")
    return (np.repeat(np.arange(counts.size), counts.astype(np.int64)),)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Array:
    """Each element along an axis, or of the flattened array, repeated: all alike, or each by its own count."""
    x = operand(a)
    if axis is None or not x.shape:
        x, axis = ravel(x), axis or 0
    axis = shapes.normalize_axis(axis, x.ndim, "repeat")
    if type(repeats) is not int:
        counts = operand(repeats)
        if counts.dtype.kind not in "iub" and isinstance(repeats, Array | np.ndarray):
            raise DTypeError(f"repeat: repeats must be integers, not {counts.dtype}")
        if counts.shape not in ((), (1,), (x.shape[axis],)):
            raise ShapeError(f"repeat: repeats of shape {counts.shape} do not fit axis {axis} of shape {x.shape}")
        if counts.size != 1:
            (sources,) = find_positions("repeat", _sources, counts)
            return ops.take(x, sources, axis)
        repeats = int(counts.item())
    if repeats < 0:
        raise ArgumentError(f"repeat: repeats may not be negative, but it is {repeats}")
    small = small_result(x.size * repeats, np.repeat, x, repeats, axis)
    return _repeated(x, _only_along(x, axis, repeats), "repeat", whole=False) if small is None else small


def resize(a: Any, new_shape: Any) -> Array:
    """A new array of any shape, filled with the flattened elements again and again."""
    x, shape = ravel(a), shapes.as_shape(new_shape, "resize")
    return reshape(cycled(x, 0, prod(shape)), shape) if x.size else zeros(shape, x.dtype)
