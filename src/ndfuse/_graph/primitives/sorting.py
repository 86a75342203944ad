"""Sorting and searching, which NumPy does. No operand is bfloat16. Sorts run along the last axis, with NaN last."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._core.dtypes import BOOL, FLOAT64, INT64, DType, HostArray
from ndfuse._core.shapes import Shape
from ndfuse._graph.primitive import Library, Typed

# From this length on, NumPy's vectorised unstable sort and a repair of its ties beat its stable sort.
_REPAIR_FROM = 1024
_POSITION_BITS = 31


def _repairs_ties(x: HostArray) -> bool:
    return x.dtype.kind in "iuf" and x.itemsize >= 4 and _REPAIR_FROM <= x.shape[-1] <= 1 << _POSITION_BITS


def _sort(x: HostArray, stable: bool) -> HostArray:
    if not (stable and _repairs_ties(x)):
        return np.sort(x, stable=stable)
    result = np.sort(x)
    if x.dtype.kind == "f" and (zeros := x == 0).any():  # the only equal numbers that can be told apart
        result[result == 0] = x[zeros]
    return result


def _argsort(x: HostArray, stable: bool) -> HostArray:
    if not (stable and _repairs_ties(x)):
        return np.argsort(x, stable=stable)
    order, values = np.argsort(x), np.sort(x)
    rises = (values[..., 1:] != values[..., :-1]) & (values[..., :-1] == values[..., :-1])
    if not rises.all():  # sort again, by the rank of each value and then by its position
        order[..., 1:] |= np.cumsum(rises, -1) << _POSITION_BITS
        order.sort()
        order &= (1 << _POSITION_BITS) - 1
    return order


def _values(x: Typed, *rest: Any) -> tuple[Shape, DType]:
    return x.shape, x.dtype


def _positions(x: Typed, *rest: Any) -> tuple[Shape, DType]:
    return x.shape, INT64


SORT = Library("sort", _sort, _values)
ARGSORT = Library("argsort", _argsort, _positions)

# The parameter is a tuple of the positions that get their sorted values.
PARTITION = Library("partition", np.partition, _values)
ARGPARTITION = Library("argpartition", np.argpartition, _positions)

# The keys have one shape, and the last is the most significant.
LEXSORT = Library("lexsort", lambda *keys: np.lexsort(keys), _positions)

SEARCHSORTED = Library("searchsorted", np.searchsorted, lambda table, x, side: (x.shape, INT64))
ISIN = Library("isin", np.isin, lambda x, members: (x.shape, BOOL))

# The flat positions at which a mask holds. The parameter is their number.
TRUE_POSITIONS = Library(
    "true_positions", lambda mask, count: np.flatnonzero(mask), lambda mask, count: ((count,), INT64)
)

# The edges of equal bins from the least to the greatest of some numbers. It fails unless they are finite.
BIN_EDGES = Library(
    "bin_edges", np.histogram_bin_edges, lambda x, bins: ((bins + 1,), x.dtype if x.dtype.kind == "f" else FLOAT64)
)
