"""What stands between the brackets of `x[key]`, checked against a layout. No array in it is evaluated here."""

from __future__ import annotations

import operator
from functools import lru_cache
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import to_node
from ndfuse._array.scalar import IntegerScalar
from ndfuse._core.dtypes import BOOL, INT64
from ndfuse._core.errors import DTypeError, IndexingError, translated
from ndfuse._core.foreign_arrays import without_mask
from ndfuse._core.layout import Layout
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import MAX_DIMS
from ndfuse._numpy.creation.conversion import asarray

_PLAIN = frozenset({int, slice, NoneType, EllipsisType})
_PLAIN_BOUNDS = frozenset({int, NoneType})
_VALID = "only integers, slices, ..., None and integer or boolean arrays are valid indices"


class ArrayIndex(NamedTuple):
    """An integer array or a mask, the axes of `Key.layout` that it indexes, and the first one's number in `x`."""

    array: Array
    axes: range
    source_axis: int


class Key(NamedTuple):
    """A key's basic part applied, and its arrays still to be.

    The axes that the arrays index give way to their broadcast shape, which follows `place` of the other axes.
    A 0-d mask indexes a new axis of length 1.
    """

    layout: Layout
    arrays: list[ArrayIndex]
    place: int
    has_ellipsis: bool

    @property
    def sliced_axes(self) -> list[int]:
        indexed = {axis for index in self.arrays for axis in index.axes}
        return [axis for axis in range(len(self.layout.shape)) if axis not in indexed]


def out_of_bounds(position: int, axis: int, length: int) -> IndexingError:
    return IndexingError(f"index {position} is out of bounds for axis {axis} with size {length}")


def _can_be_read(index: Array) -> bool:
    """Inside vmap or a branch it may have no value, or one that is never used. It then indexes as a 0-d array does."""
    recorders = current_mode().recorders
    return not recorders or not (to_node(index).is_abstract or any(recorder.conditional for recorder in recorders))


def _item(item: Any) -> Any:
    """One item of a key as an int, a slice, None, Ellipsis, or an integer or boolean array."""
    if isinstance(item, IntegerScalar) and _can_be_read(item):
        return int(item)
    if not isinstance(item, Array):
        if hasattr(item, "__index__") and not isinstance(item, bool | np.bool | np.ndarray):
            return operator.index(item)
        try:
            array = asarray(without_mask(item))
        except DTypeError:
            raise IndexingError(f"{_VALID}, not this {type(item).__name__}") from None
        item = array if array.size or isinstance(item, np.ndarray) else asarray(array, INT64)
    if item.dtype.kind not in "biu":
        raise IndexingError(f"{_VALID}, not {item.dtype} values")
    return item


def _axes_taken(item: Any) -> int:
    if isinstance(item, Array) and item.dtype == BOOL:
        return item.ndim
    return int(item is not None and item is not Ellipsis)


def _check_mask(mask: Array, shape: tuple[int, ...], first: int) -> None:
    for axis, extent in enumerate(mask.shape, first):
        if extent not in (shape[axis], 0):  # NumPy lets an empty mask index any axis
            raise IndexingError(
                f"a boolean index of shape {mask.shape} does not match axis {axis} of an array of shape {shape}"
            )


def parse(layout: Layout, key: Any) -> Key:
    """Stencils take the same slices again and again, so those are remembered. Slices do not hash before Python 3.12."""
    shape, strides, offset = layout
    if type(key) is int and shape and 0 <= key < shape[0]:  # a loop over rows never takes one again
        return Key(Layout(shape[1:], strides[1:], offset + key * strides[0]), [], 0, False)
    bounds = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is not slice or not {type(item.start), type(item.stop), type(item.step)} <= _PLAIN_BOUNDS:
            return _parse(layout, key)
        bounds.append((item.start, item.stop, item.step))
    return _parse_slices(layout, tuple(bounds))


@lru_cache(maxsize=4096)
def _parse_slices(layout: Layout, bounds: tuple[tuple[int | None, ...], ...]) -> Key:
    return _parse(layout, tuple(slice(*each) for each in bounds))


def _parse(layout: Layout, key: Any) -> Key:
    items = [item if type(item) in _PLAIN else _item(item) for item in (key if isinstance(key, tuple) else (key,))]
    shape, indexed, ellipses = layout.shape, sum(map(_axes_taken, items)), sum(item is Ellipsis for item in items)
    if ellipses > 1:
        raise IndexingError(f"an index can only have a single ellipsis ('...'), but this one has {ellipses}")
    if indexed > len(shape):
        raise IndexingError(f"too many indices: the array has shape {shape}, but {indexed} axes were indexed")
    kept: list[int | None] = []
    arrays: list[ArrayIndex] = []
    picking: list[int] = []  # the items that are arrays or integers
    axis = offset = place = 0
    for number, item in enumerate(items if ellipses else (*items, Ellipsis)):
        if item is None:
            kept.append(None)
        elif item is Ellipsis:
            kept += range(axis, axis + len(shape) - indexed)
            axis += len(shape) - indexed
        elif type(item) is slice:
            try:
                layout = layout.sliced(axis, item)
            except (TypeError, ValueError) as error:
                raise translated(error, f"{item} for axis {axis}") from None
            kept.append(axis)
            axis += 1
        else:
            place = len(kept) if not picking else place if picking[-1] == number - 1 else 0
            picking.append(number)
            taken = _axes_taken(item)
            if type(item) is int:
                if not -shape[axis] <= item < shape[axis]:
                    raise out_of_bounds(item, axis, shape[axis])
                offset += item % shape[axis] * layout.strides[axis]
            else:
                if item.dtype == BOOL:
                    _check_mask(item, shape, axis)
                arrays.append(ArrayIndex(item, range(len(kept), len(kept) + max(taken, 1)), axis))
                kept += range(axis, axis + taken) or [None]
            axis += taken
    if len(arrays) >= MAX_DIMS or (not arrays and len(kept) > MAX_DIMS):
        raise IndexingError(f"too many indices: a key has fewer than {MAX_DIMS} arrays, and gives at most as many axes")
    extents = tuple([1 if k is None else layout.shape[k] for k in kept])
    strides = tuple([0 if k is None else layout.strides[k] for k in kept])
    return Key(Layout(extents, strides, layout.offset + offset), arrays, place, bool(ellipses))


def on_axis(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that indexes only this axis."""
    return (*[slice(None)] * axis, item)


def along(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    """A slice of one axis, which is counted from the front."""
    return x[on_axis(axis, slice(start, stop))]
