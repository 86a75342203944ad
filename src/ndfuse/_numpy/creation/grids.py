"""Coordinate grids, and the objects that build arrays from slice notation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.gate import small_result
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError
from ndfuse._numpy.calls.entry import entered
from ndfuse._numpy.creation.conversion import array, astype, operand
from ndfuse._numpy.creation.creation import empty, iota
from ndfuse._numpy.creation.ranges import arange, linspace
from ndfuse._numpy.elementwise.broadcasting import common_dtype, weak_or_array
from ndfuse._numpy.shapes.joining import concatenate, stack
from ndfuse._numpy.shapes.views import broadcast_arrays, moveaxis, reshape

__all__ = ["c_", "fromfunction", "indices", "meshgrid", "mgrid", "ogrid", "r_"]


def _opened(vectors: list[Array]) -> tuple[Array, ...]:
    """Each vector along an axis of its own."""
    ndim = len(vectors)
    return tuple(reshape(x, [x.size if k == axis else 1 for k in range(ndim)]) for axis, x in enumerate(vectors))


def _stacked(sparse: tuple[Array, ...]) -> Array:
    return array(stack(broadcast_arrays(*sparse)), copy=None, order="C")


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    """A grid of coordinates for each vector. With "xy" indexing, the first runs along rows and the second down them."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors = [operand(x) for x in xi]
    if indexing == "xy" and len(vectors) > 1:
        second, first, *others = _opened([vectors[1], vectors[0], *vectors[2:]])
        grids = (first, second, *others)
    else:
        grids = _opened(vectors)
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """Each coordinate of every position in a shape: stacked in one array, or as a tuple that broadcasts."""
    shape = shapes.as_shape(dimensions, "indices")
    size = len(shape) * math.prod(shape)
    if dtype is int and not sparse and (small := small_result(size, np.indices, shape)) is not None:
        return small
    grids = _opened([arange(length, dtype=dtype) for length in shape])
    return grids if sparse else _stacked(grids) if grids else empty(0, dtype)


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """What a function gives for the grids of coordinates of a shape."""
    return function(*(grid.copy() for grid in broadcast_arrays(*indices(shape, dtype, sparse=True))), **kwargs)


def _bounds(part: Any, call: str) -> tuple[Any, Any, Any, int | None]:
    """A slice's start, stop and step, and the number of points if the step is imaginary."""
    if not isinstance(part, slice) or part.stop is None:
        raise ArgumentError(f"{call}: each index must be a slice with a stop, not {part!r}")
    given = (0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step)
    start, stop, step = (np.asarray(x)[()] if isinstance(x, Array) else x for x in given)
    if isinstance(step, complex | np.complexfloating):
        count: Any = abs(step)
        return start, stop, count, int(count)
    if step == 0:
        raise ArgumentError(f"{call}: the step cannot be zero")
    return start, stop, step, None


def _length(start: Any, stop: Any, step: Any, count: int | None) -> int:
    return math.ceil((stop - start) / step) if count is None else count


def _points(start: Any, stop: Any, step: Any, count: int | None, dtype: DType) -> Array:
    shape = shapes.as_shape(_length(start, stop, step, count), "mgrid")
    if count is not None and count != 1:
        step = (stop - start) / float(count - 1)
    return astype(astype(iota(shape), dtype) * step + start, dtype, copy=False)


class _Grid:
    """Index it with a slice for each axis. An imaginary step, such as `5j`, counts points and includes the stop."""

    def __init__(self, name: str, *, sparse: bool) -> None:
        self._name, self._sparse = name, sparse
        self._entry = entered(self._made, getattr(np, name).__getitem__, name)

    def __getitem__(self, key: Any) -> Any:
        return self._entry(key)

    def _made(self, key: Any) -> Any:
        axes = [_bounds(part, self._name) for part in (key if isinstance(key, tuple | list) else (key,))]
        bounds = [bound for axis in axes for bound in axis[:3]]
        if type(key) is tuple and not self._sparse and {int, float}.issuperset(map(type, bounds)):
            parts = tuple(slice(start, stop, step if n is None else step * 1j) for start, stop, step, n in axes)
            size = len(axes) * math.prod(abs(_length(*axis)) for axis in axes)
            if (small := small_result(size, np.mgrid.__getitem__, parts)) is not None:
                return small
        dtype = dtypes.as_dtype(np.result_type(0, *bounds))
        if isinstance(key, slice):
            start, stop, step, count = axes[0]
            return arange(start, stop, step) if count is None else _points(start, stop, step, count, dtype)
        grids = _opened([_points(*axis, dtype) for axis in axes])
        return grids if self._sparse else _stacked(grids)


class _Concatenator:
    """Index it with arrays, numbers and slices, to join them.

    A first string "axis,ndmin,place" sets the axis to join along, the least number of axes, and where the axes of
    an item that has fewer begin.
    """

    def __init__(self, name: str, *settings: int) -> None:
        self._name, self._settings = name, settings
        self._entry = entered(self._joined, getattr(np, name).__getitem__, name)

    def _parsed(self, directive: str) -> tuple[int, ...]:
        try:
            given = tuple(map(int, directive.split(",")))[:3]
        except ValueError:
            raise ArgumentError(f"{self._name}: the directive {directive!r} is not 'axis,ndmin,place'") from None
        return given + self._settings[len(given) :]

    def _item(self, item: Any) -> Any:
        if isinstance(item, str):
            raise ArgumentError(f"{self._name}: the directive {item!r} must be the first entry")
        if not isinstance(item, slice):
            return weak_or_array(item)
        start, stop, step, count = _bounds(item, self._name)
        return arange(start, stop, step) if count is None else linspace(start, stop, count)

    def __getitem__(self, key: Any) -> Any:
        return self._entry(key if isinstance(key, tuple) else (key,))

    def _joined(self, key: tuple[Any, ...]) -> Array:
        directed = bool(key) and isinstance(key[0], str)
        axis, ndmin, place = self._parsed(key[0]) if directed else self._settings
        items = [self._item(item) for item in key[directed:]]
        if not items:
            raise ArgumentError(f"{self._name}: need at least one array")
        dtype, parts = common_dtype(items), []
        for item in items:
            x, own = array(item, dtype, copy=None, ndmin=ndmin), getattr(item, "ndim", 0)
            if place != -1 and 0 < own < ndmin:
                first = place if place >= 0 else place + ndmin - own + 1
                x = moveaxis(x, range(ndmin - own, ndmin), range(first, first + own))
            parts.append(x)
        return concatenate(parts, axis)


mgrid = _Grid("mgrid", sparse=False)
ogrid = _Grid("ogrid", sparse=True)
r_ = _Concatenator("r_", 0, 1, -1)
c_ = _Concatenator("c_", -1, 2, 0)
