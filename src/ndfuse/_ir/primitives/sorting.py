"""Sorting and searching, which NumPy does. No operand is bfloat16. Sorts run along the last axis, with NaN last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._core.dtypes import BOOL, FLOAT64, INT64, DType, HostArray
from ndfuse._core.errors import translated
from ndfuse._core.shapes import Shape
from ndfuse._ir.bind import bind
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import PRIMITIVES, Library, Typed
from ndfuse._ir.primitives.arithmetic import MAXIMUM, MINIMUM
from ndfuse._ir.rules.folds import reduce_jvp
from ndfuse._ir.rules.stacks import BatchRule, looped, with_leading_axis

# From this size on, NumPy's vectorised unstable sort and a repair of its ties beat its stable sort.
_REPAIR_FROM = 1024
_SHORTEST_RANKED_ROW = 32  # repairing positions takes a second sort, which shorter rows do not repay
_POSITION_BITS = 31


def _repairs_ties(x: HostArray) -> bool:
    return x.dtype.kind in "iuf" and x.itemsize >= 4 and x.size >= _REPAIR_FROM


def _sort(x: HostArray, stable: bool) -> HostArray:
    if not (stable and _repairs_ties(x)):
        return np.sort(x, stable=stable)
    result = np.sort(x)
    if x.dtype.kind == "f":  # zeros and NaNs have signs, and no other equal numbers can be told apart
        if (zeros := x == 0).any():
            result[result == 0] = x[zeros]
        if np.isnan(result[..., -1]).any():
            result[np.isnan(result)] = x[np.isnan(x)]
    return result


def _argsort(x: HostArray, stable: bool) -> HostArray:
    if not (stable and _repairs_ties(x) and _SHORTEST_RANKED_ROW <= x.shape[-1] <= 1 << _POSITION_BITS):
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


def _sort_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node], stable: bool) -> Node:
    return nodes.take_along(tangents[0], nodes.argsort(inputs[0]), -1)


def _partition_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node], places: tuple[int, ...]) -> Node:
    """`argpartition` may choose another arrangement, so the elements are matched by their ranks."""
    return nodes.take_along(_sort_jvp(out, inputs, tangents, True), nodes.argsort(nodes.argsort(out)), -1)


def _edges_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node], bins: int) -> Node:
    (x,), axes = inputs, range(len(inputs[0].shape))
    low, high = (reduce_jvp(nodes.reduce(x, end, axes), inputs, tangents, end, axes) for end in (MINIMUM, MAXIMUM))
    return low + (high - low) * (nodes.cast(nodes.iota(out.shape), out.dtype) / bins)


def _lookup_batch(name: str, table: int) -> BatchRule:
    """A table that the examples share serves one lookup of all their values."""

    def batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, *params: Any) -> Node:
        if batched[table]:
            return looped(name)(inputs, batched, size, *params)
        return bind(PRIMITIVES[name], tuple(inputs), *params)

    return batch


SORT = Library("sort", _sort, _values, jvp=_sort_jvp, batch=with_leading_axis("sort"))
ARGSORT = Library("argsort", _argsort, _positions, batch=with_leading_axis("argsort"))

# The parameter is a tuple of the positions that get their sorted values.
PARTITION = Library("partition", np.partition, _values, jvp=_partition_jvp, batch=with_leading_axis("partition"))
ARGPARTITION = Library("argpartition", np.argpartition, _positions, batch=with_leading_axis("argpartition"))

# The keys have one shape, and the last is the most significant.
LEXSORT = Library("lexsort", lambda *keys: np.lexsort(keys), _positions, batch=with_leading_axis("lexsort"))

SEARCHSORTED = Library(
    "searchsorted", np.searchsorted, lambda table, x, side: (x.shape, INT64), batch=_lookup_batch("searchsorted", 0)
)
ISIN = Library("isin", np.isin, lambda x, members: (x.shape, BOOL), batch=_lookup_batch("isin", 1))

# The flat positions at which a mask holds. The parameter is their number.
TRUE_POSITIONS = Library(
    "true_positions",
    lambda mask, count: np.flatnonzero(mask),
    lambda mask, count: ((count,), INT64),
    batch=looped("true_positions"),
)


def _bin_edges(x: HostArray, bins: int) -> HostArray:
    try:
        return np.histogram_bin_edges(x, bins)
    except ValueError as error:
        raise translated(error, "histogram") from None


# The edges of equal bins from the least to the greatest of some numbers. It fails unless they are finite.
BIN_EDGES = Library(
    "bin_edges",
    _bin_edges,
    lambda x, bins: ((bins + 1,), x.dtype if x.dtype.kind == "f" else FLOAT64),
    batch=looped("bin_edges"),
    jvp=_edges_jvp,
)
