"""`x.flat`: the elements of an array of any layout, numbered in C order."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import layout_of
from ndfuse._array.scalar import IntegerScalar
from ndfuse._array.writing import check_writeable
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import IndexingError, warn
from ndfuse._core.foreign_arrays import without_mask
from ndfuse._numpy.creation.conversion import copy
from ndfuse._numpy.creation.creation import iota
from ndfuse._numpy.shapes.repetition import resize
from ndfuse._numpy.shapes.views import reshape


def _is_position(key: Any) -> bool:
    return type(key) is int or isinstance(key, np.integer | IntegerScalar)


def _flat_key(key: Any) -> Any:
    """A key as it indexes a vector. An iterator takes fewer kinds than an array does, and some in another sense."""
    if type(key) is tuple and len(key) == 1:
        (key,) = key
    if key is None or (type(key) is tuple and key):
        raise IndexingError(f"flat: the iterator has one axis, so it cannot take the index {key!r}")
    if type(key) is bool:
        warn("flat: a boolean as the index is deprecated; use an integer or a slice", DeprecationWarning)
        return 0 if key else slice(0)
    if type(key) is not list:
        return key
    positions = ops.asarray(key)
    if positions.dtype.kind == "b":
        raise IndexingError("flat: a mask must be an array, not a list")
    if positions.dtype.kind == "f" and positions.size:
        warn("flat: a list of floats as the index is deprecated; use integers", DeprecationWarning)
    return positions.astype(int) if positions.dtype.kind == "f" else positions


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: compare(self.copy(), other.copy() if isinstance(other, FlatIterator) else other)


class FlatIterator:
    """An iterator over an array that can also be indexed and assigned to, as if the array had one axis."""

    __slots__ = ("base", "index")

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __init__(self, base: Array) -> None:
        self.base, self.index = base, 0

    @property
    def coords(self) -> tuple[int, ...]:
        """The position of the next element."""
        return self._coordinates(self.index)

    def _coordinates(self, position: int) -> tuple[int, ...]:
        coordinates = []
        for length in self.base.shape[:0:-1]:
            position, coordinate = divmod(position, length or 1)
            coordinates.append(coordinate)
        return (position, *coordinates[::-1]) if self.base.shape else ()

    def _element(self, key: Any) -> tuple[int, ...]:
        position, size = int(key), self.base.size
        if not -size <= position < size:
            raise IndexingError(f"flat: index {position} is out of bounds for size {size}")
        return self._coordinates(position % size)

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> FlatIterator:
        return self

    def __next__(self) -> Array:
        if self.index >= self.base.size:
            raise StopIteration
        self.index += 1
        return self.base[self._coordinates(self.index - 1)]

    def __getitem__(self, key: Any) -> Array:
        key = _flat_key(key)
        return self.base[self._element(key)] if _is_position(key) else copy(reshape(self.base, -1)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        """Values that are too few are used again from the first."""
        x, key = self.base, _flat_key(key)
        check_writeable(x, "flat")
        if type(key) is tuple:
            raise IndexingError("flat: an assignment needs an index; use ... for all the elements")
        if _is_position(key):
            x[self._element(key)] = value
        elif (values := ops.asarray(without_mask(value), x.dtype)).size:
            if isinstance(key, slice) and layout_of(x).reshaped((x.size,)) is not None:
                target = reshape(x, -1)[key]
                target[...] = reshape(values, -1) if values.size in (1, target.size) else resize(values, target.size)
            else:
                ops.put(x, iota((x.size,))[key], values)

    def copy(self) -> Array:
        """The elements as a new array with one axis."""
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        return np.asarray(self.copy(), dtype, copy=copy)
