"""Sorting, and searching what is sorted. NaN is greater than every number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host
from ndfuse._array.demands import small_now
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import COMPLEX64, COMPLEX128, INT64, HostArray
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._ir.primitive import Library
from ndfuse._ir.primitives.sorting import ARGPARTITION, ARGSORT, LEXSORT, PARTITION, SEARCHSORTED, SORT
from ndfuse._numpy.calls import library
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import promote
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._numpy.indexing.keys import on_axis
from ndfuse._numpy.indexing.positions import as_indices, confined
from ndfuse._numpy.indexing.selection import lane_key, with_axis

__all__ = [
    "argpartition",
    "argsort",
    "lexsort",
    "partition",
    "searchsorted",
    "sort",
    "sort_by_key",
    "sort_complex",
    "top_k",
]

# A search in a kernel has a step for each bit of the table's size, and needs many values to repay building them.
_MIN_BISECTED_VALUES = 1 << 15

_IS_STABLE = {"quicksort": False, "heapsort": False, "mergesort": True, "stable": True}


class TopK(NamedTuple):
    values: Array
    indices: Array


def widened(x: Array) -> Array:
    """Half floats as float32, which NumPy orders quickly and with NaN last."""
    return astype(x, dtypes.compute_dtype(x.dtype), copy=False)


def _swapped(x: Array, axis: int) -> Array:
    """Exchange an axis with the last."""
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    return x if axis == x.ndim - 1 else ops.transpose(x, order)


def _without_fields(order: Any, call: str) -> None:
    if order is not None:
        raise ArgumentError(f"{call}: order names the fields of a structured array, and arrays have none")


def _is_stable(kind: str | None, order: Any, stable: bool | None, call: str) -> bool:
    _without_fields(order, call)
    if kind is None:
        return stable is None or bool(stable)
    if stable is not None:
        raise ArgumentError(f"{call}: give either kind or stable, not both")
    if kind not in _IS_STABLE:
        raise ArgumentError(f"{call}: kind must be one of {', '.join(_IS_STABLE)}, not {kind!r}")
    return _IS_STABLE[kind]


def _on_host(primitive: Library) -> Callable[..., Any]:
    """A sort of NumPy arrays with our defaults, which are stable where NumPy's are not."""

    def run(a: HostArray, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
        keeps_ties = _is_stable(kind, None, stable, primitive.name)
        if axis == -1:
            return primitive.reference(a, keeps_ties)
        return primitive.reference(a.swapaxes(axis, -1), keeps_ties).swapaxes(axis, -1).copy()

    return run


def _lanes_on_host(x: HostArray, positions: HostArray, axis: int) -> HostArray:
    return x[positions] if x.ndim == 1 else np.take_along_axis(x, positions, axis)


def _take_lanes(x: Array, positions: Array, axis: int) -> Array:
    return take_found(x, lane_key(x, positions, axis, "sort"))


@gated(_on_host(SORT))
def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Array:
    """A copy in order along an axis, or flattened. Equal elements keep their order, unless the kind is unstable."""
    x, k = with_axis(a, axis, "sort")
    direction = (..., slice(None, None, -1 if descending else 1))
    lanes = library.call(SORT, [widened(_swapped(x, k)[direction])], _is_stable(kind, order, stable, "sort"))
    return astype(_swapped(lanes[direction], k), x.dtype, "C")


@gated(_on_host(ARGSORT))
def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Array:
    """The indices along an axis that `sort` takes its elements from."""
    x = operand(a)
    x, k = with_axis(x if x.shape else x[None], axis, "argsort")
    direction = (..., slice(None, None, -1 if descending else 1))
    lanes = library.call(ARGSORT, [widened(_swapped(x, k)[direction])], _is_stable(kind, order, stable, "argsort"))
    return ops.copy(_swapped(x.shape[k] - 1 - lanes[direction] if descending else lanes, k), "C")


def sort_by_key(keys: Any, values: Any, axis: int = -1, *, descending: bool = False) -> tuple[Array, Array]:
    """The keys in stable order along an axis, and the values, which have the same shape, moved with them."""
    keys, values = operand(keys), operand(values)
    if keys.shape != values.shape:
        raise ShapeError(f"sort_by_key: the keys have shape {keys.shape}, but the values have shape {values.shape}")
    k = shapes.normalize_axis(axis, keys.ndim, "sort_by_key")
    positions = argsort(keys, k, descending=descending)
    return _take_lanes(keys, positions, k), _take_lanes(values, positions, k)


def sort_complex(a: Any) -> Array:
    """The elements as complex numbers, in order of real and then imaginary part along the last axis."""
    x = sort(a)
    narrow = x.dtype == COMPLEX64 or (dtypes.is_integer(x.dtype) and x.itemsize <= 2)
    return astype(x, COMPLEX64 if narrow else COMPLEX128, copy=False)


@gated(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Array:
    """The indices that sort by several keys of one shape, of which the last counts most."""
    columns = [operand(key) for key in keys]
    if not columns:
        raise DTypeError("lexsort: there must be at least one key")
    if len(found := list(dict.fromkeys(x.shape for x in columns))) > 1:
        raise ShapeError(f"lexsort: all keys must have the same shape, but there are {found[0]} and {found[1]}")
    if not found[0]:
        return operand(0)
    k = shapes.normalize_axis(axis, len(found[0]), "lexsort")
    return ops.copy(_swapped(library.call(LEXSORT, [widened(_swapped(x, k)) for x in columns]), k), "C")


def _ranks(kth: Any, length: int, kind: str, order: Any, call: str) -> tuple[int, ...]:
    _without_fields(order, call)
    if kind != "introselect":
        raise ArgumentError(f"{call}: kind must be 'introselect', not {kind!r}")
    ranks = shapes.as_integers(kth, call, "kth")
    for rank in ranks:
        if length and not -length <= rank < length:
            raise ArgumentError(f"{call}: kth {rank} is out of bounds for an axis of size {length}")
    return ranks or (0,)


@gated(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None) -> Array:
    """A copy whose elements `kth` along an axis are as in `sort`, with none greater before and none smaller after."""
    x, k = with_axis(a, axis, "partition")
    lanes = library.call(PARTITION, [widened(_swapped(x, k))], _ranks(kth, x.shape[k], kind, order, "partition"))
    return astype(_swapped(lanes, k), x.dtype, "C")


@gated(np.argpartition)
def argpartition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None) -> Array:
    """Indices along an axis that partition the array at `kth`."""
    x, k = with_axis(a, axis, "argpartition")
    lanes = library.call(ARGPARTITION, [widened(_swapped(x, k))], _ranks(kth, x.shape[k], kind, order, "argpartition"))
    return ops.copy(_swapped(lanes, k), "C")


def _top_on_host(x: HostArray, rank: int, side: slice, axis: int) -> tuple[HostArray, HostArray]:
    backwards = on_axis(axis, slice(None, None, -1 if rank < 0 else 1))
    chosen = x.argpartition(rank, axis)[on_axis(axis, side)][backwards]
    positions = _lanes_on_host(chosen, _lanes_on_host(x, chosen, axis).argsort(axis, stable=True)[backwards], axis)
    return np.ascontiguousarray(_lanes_on_host(x, positions, axis)), np.ascontiguousarray(positions)


def top_k(
    x: Any,
    k: int,
    axis: int | None = -1,
    *,
    largest: bool = True,
    stable: bool = False,
    mode: str = "largest",
    sorted: bool = True,
) -> TopK:
    """The `k` largest or smallest elements along an axis, the most extreme first, and their indices.

    Among equal elements any may be chosen, unless `stable`, which takes the first and costs a whole sort.
    NumPy's `mode="smallest"` is `largest=False`. The result is in order whatever `sorted` is.
    """
    if mode not in ("largest", "smallest"):
        raise ArgumentError(f"top_k: mode must be 'largest' or 'smallest', not {mode!r}")
    (x, along), count = with_axis(x, axis, "top_k"), shapes.as_integer(k, "top_k", "k")
    length, largest = x.shape[along], largest and mode == "largest"
    if not 0 <= count <= length:
        raise ArgumentError(f"top_k: k must be from 0 to {length}, the size of axis {along}, not {count}")
    rank, side = (-count, slice(-count, None)) if largest else (count - 1, slice(count))
    if stable or count in (0, length):
        positions = argsort(x, along, descending=largest)[on_axis(along, slice(count))]
    elif x.size and (host := small_now(x)) is not None:
        return TopK(*map(from_host, _top_on_host(host, rank, side, along)))
    else:
        chosen = argpartition(x, rank, along)[on_axis(along, side)]
        positions = _take_lanes(chosen, argsort(_take_lanes(x, chosen, along), along, descending=largest), along)
    return TopK(_take_lanes(x, positions, along), ops.copy(positions, "C"))


def _bisect(table: Array, x: Array, side: str) -> Array:
    """A binary search with no branches, which fuses and runs in vectors."""

    def goes_before(entry: Array) -> Array:
        if side == "left":
            return (entry < x) | (ops.isnan(x) & ~ops.isnan(entry))
        return (entry <= x) | ops.isnan(x)

    found, length = ops.zeros((), INT64), len(table)
    while length > 1:
        half = length // 2
        found = ops.where(goes_before(take_found(table[half - 1 :], found)), found + half, found)
        length -= half
    return found + goes_before(take_found(table, found))


@gated(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    """Where each of `v` would go in a sorted 1-d array: to the "left" or "right" of its equals.

    `sorter` has the indices that sort an array that is not in order.
    """
    table, x = operand(a), operand(v)
    if table.ndim != 1:
        raise ShapeError(f"searchsorted: the sorted array must be 1-d, but its shape is {table.shape}")
    if side not in ("left", "right"):
        raise ArgumentError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    if sorter is not None:
        order = as_indices(sorter, "searchsorted")
        if order.shape != table.shape:
            raise ShapeError(f"searchsorted: the sorter has shape {order.shape}, but the array has {table.shape}")
        table = take_found(table, confined(order, table.size, "raise", "searchsorted"))
    dtype = dtypes.compute_dtype(promote([table.dtype, x.dtype]))
    table, x = astype(table, dtype, copy=False), astype(x, dtype, copy=False)
    if table.size and x.size >= _MIN_BISECTED_VALUES and not dtypes.is_complex(dtype):
        return _bisect(table, x, side)
    return library.call(SEARCHSORTED, [table, x], side)
