"""Arrays as sets of their elements."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, INT64
from ndfuse._core.errors import ArgumentError, MismatchError
from ndfuse._ir.primitives.sorting import ISIN
from ndfuse._numpy.calls import library
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import asarray, operand
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse._numpy.indexing.indexing import scatter_at
from ndfuse._numpy.indexing.keys import on_axis
from ndfuse._numpy.indexing.positions import flatnonzero
from ndfuse._numpy.indexing.selection import with_axis
from ndfuse._numpy.ordering.sorting import argsort, lexsort, sort, widened

__all__ = [
    "intersect1d",
    "isin",
    "setdiff1d",
    "setxor1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

# Up to this many members, comparing with each inside a kernel beats a search.
_MAX_COMPARED = 9


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _starts_run(ordered: Array, equal_nan: bool) -> Array:
    """Whether each element or row of a sorted array differs from the one before it."""
    later, earlier = ordered[1:], ordered[:-1]
    if ordered.ndim > 1:
        differs = ops.any(later != earlier, 1)
    elif equal_nan and dtypes.is_inexact(ordered.dtype):
        differs = (later != earlier) & ~ops.isnan(earlier)
    else:
        differs = later != earlier
    return ops.concatenate([ops.ones(min(len(ordered), 1), BOOL), differs])


def _sorted_slices(x: Array, axis: int) -> tuple[Array, Array]:
    """The order of the slices along an axis, and the slices in that order, each flattened unless it is a number."""
    if x.ndim == 1:
        order = argsort(x)
        return order, take_found(x, order)
    length, width = x.shape[axis], prod(x.shape[:axis] + x.shape[axis + 1 :])
    rows = ops.reshape(ops.moveaxis(x, axis, 0), (length, width))
    order = lexsort(rows.T[::-1]) if width else ops.arange(length)
    return order, take_found(rows, order)


def _sorted_unique(ar: Any, *args: Any, **kwargs: Any) -> Any:
    return np.unique(ar, *args, **{**kwargs, "sorted": True})


@gated(_sorted_unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along an axis, always in order.

    On request, also where each first occurs, which of them each of the array's is, and how often each occurs.
    """
    source = operand(ar)
    x, k = with_axis(source, axis, "unique")
    needs_order = return_index or return_inverse or x.ndim > 1
    order, ordered = _sorted_slices(x, k) if needs_order else (x, sort(x, stable=False))
    is_start = _starts_run(ordered, equal_nan)
    starts = flatnonzero(is_start)
    results = [take_found(ordered, starts) if x.ndim == 1 else take_found(x, on_axis(k, take_found(order, starts)))]
    if return_index:
        results.append(take_found(order, starts))
    if return_inverse:
        inverse = ops.zeros(len(order), INT64)
        scatter_at(inverse, order, ops.cumsum(is_start) - 1, None, trusted=True)
        results.append(ops.reshape(inverse, source.shape) if axis is None else inverse)
    if return_counts:
        bounds = ops.concatenate([starts, asarray([len(ordered)])])
        results.append(bounds[1:] - bounds[:-1])
    return tuple(results) if len(results) > 1 else results[0]


def unique_all(x: Any, /) -> UniqueAllResult:
    """All that `unique` can give, with every NaN distinct."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct elements and how often each occurs, with every NaN distinct."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct elements and the indices that make the array from them, with every NaN distinct."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any, /) -> Array:
    """The distinct elements in order, with every NaN distinct."""
    values: Array = unique(x, equal_nan=False)
    return values


def _check_table(x: Array, members: Array) -> None:
    """Refuse what NumPy could not make a table for."""
    if x.dtype.kind not in "biu" or members.dtype.kind not in "biu":
        raise ArgumentError(f"isin: kind 'table' needs integers or booleans, not {x.dtype} and {members.dtype}")
    if members.dtype.kind == "i" and members.size:
        span = ops.max(members) - ops.min(members)  # which is negative if it wraps around
        require(span >= 0, MismatchError, f"isin: the test elements span more than a table of {members.dtype} can")


@gated(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None
) -> Array:
    """Whether each element equals any of the test elements. `assume_unique` and `kind` change no result."""
    if kind not in (None, "sort", "table"):
        raise ArgumentError(f"isin: kind must be None, 'sort' or 'table', not {kind!r}")
    x, members = operand(element), ops.reshape(test_elements, -1)
    if kind == "table":
        _check_table(x, members)
    if members.size <= _MAX_COMPARED:
        found = ops.any(members[(..., *[None] * x.ndim)] == x, 0)
    else:
        found = library.call(ISIN, [widened(x), widened(members)])
    return asarray(~found if invert else found)


def _as_set(ar: Any, assume_unique: bool) -> Array:
    return ops.reshape(ar, -1) if assume_unique else unique(ar)


@gated(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Array:
    """The distinct elements that are in either array, in order."""
    return _as_set(ops.concatenate([ar1, ar2], None), False)


@gated(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The distinct elements that are in both arrays, in order, and on request where each first occurs in either."""
    if not return_indices:
        both = sort(ops.concatenate([_as_set(ar1, assume_unique), _as_set(ar2, assume_unique)]))
        return both[:-1][both[1:] == both[:-1]]
    (first, first_places), (second, second_places) = unique(ar1, True), unique(ar2, True)
    order, both = _sorted_slices(ops.concatenate([first, second]), 0)
    pairs = flatnonzero(both[1:] == both[:-1])
    places = take_found(ops.concatenate([first_places, second_places]), order)
    return take_found(both, pairs), take_found(places, pairs), take_found(places, pairs + 1)


@gated(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    """The distinct elements of the first array that are not in the second, in order unless `assume_unique`."""
    x = _as_set(ar1, assume_unique)
    return x[isin(x, ar2, invert=True)]


@gated(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    """The distinct elements that are in just one of the arrays, in order."""
    both = sort(ops.concatenate([_as_set(ar1, assume_unique), _as_set(ar2, assume_unique)]))
    is_bound = ops.concatenate([_starts_run(both, False), ops.ones(1, BOOL)])
    return both[is_bound[1:] & is_bound[:-1]]
