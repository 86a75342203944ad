"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import check_writeable, from_host, from_node, host_of, layout_of, to_node, with_layout, write
from ndfuse._core import shapes
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import IndexingError, ShapeError, translated
from ndfuse._core.layout import Layout
from ndfuse._core.mode import current_mode, silently
from ndfuse._ops.conversion import asarray


def _position(item: Any, axis: int, length: int) -> int:
    try:
        if isinstance(item, bool | np.bool):
            raise TypeError
        position = operator.index(item)
    except TypeError:
        raise IndexingError(f"only integers, slices, ... and None are valid indices, not {item!r}") from None
    if not -length <= position < length:
        raise IndexingError(f"index {position} is out of bounds for axis {axis} with size {length}")
    return position % length


def _select(layout: Layout, key: tuple[Any, ...]) -> Layout:
    """The view that a basic index picks."""
    ndim = len(layout.shape)
    indexed = sum(item is not None and item is not Ellipsis for item in key)
    ellipses = sum(item is Ellipsis for item in key)
    if ellipses > 1:
        raise IndexingError(f"an index can only have a single ellipsis ('...'), but {key} has {ellipses}")
    if indexed > ndim:
        raise IndexingError(f"too many indices: the array has shape {layout.shape}, but {indexed} axes were indexed")
    kept: list[int | None] = []
    axis, offset = 0, 0
    for item in key if ellipses else (*key, Ellipsis):
        if item is None:
            kept.append(None)
        elif item is Ellipsis:
            kept += range(axis, axis + ndim - indexed)
            axis += ndim - indexed
        elif isinstance(item, slice):
            try:
                layout = layout.sliced(axis, item)
            except (TypeError, ValueError) as error:
                raise translated(error, f"{item} for axis {axis}") from None
            kept.append(axis)
            axis += 1
        else:
            offset += _position(item, axis, layout.shape[axis]) * layout.strides[axis]
            axis += 1
    shape = tuple(1 if k is None else layout.shape[k] for k in kept)
    return Layout(shape, tuple(0 if k is None else layout.strides[k] for k in kept), layout.offset + offset)


def get_item(x: Array, key: Any) -> Array:
    key = key if isinstance(key, tuple) else (key,)
    layout = _select(layout_of(x), key)
    if layout.shape or any(item is Ellipsis for item in key):
        return with_layout(x, layout)
    if current_mode().eager_below and x.shape:
        return from_host(host_of(with_layout(x, layout))[()])
    return from_node(to_node(x, layout))


def assigned_value(value: Any, dtype: DType, shape: shapes.Shape) -> Array:
    """The right side of an assignment, as an array that broadcasts to `shape`."""
    if isinstance(value, int | float | complex):
        try:
            return from_host(silently(np.array, value, dtype)[()])
        except (TypeError, ValueError, OverflowError) as error:
            raise translated(error, f"assigning {value!r} to {dtype} elements") from None
    array = value if isinstance(value, Array) else asarray(value, dtype)
    extra = array.ndim - len(shape)
    if extra > 0 and all(n == 1 for n in array.shape[:extra]):
        array = with_layout(array, layout_of(array).permuted(range(extra, array.ndim)))
    if not shapes.fits(array.shape, shape):
        raise ShapeError(f"could not broadcast a value of shape {array.shape} into a target of shape {shape}")
    return array


def set_item(x: Array, key: Any, value: Any) -> None:
    check_writeable(x, "assignment")
    target = with_layout(x, _select(layout_of(x), key if isinstance(key, tuple) else (key,)))
    write(target, assigned_value(value, x.dtype, target.shape))
