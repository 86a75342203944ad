"""What masks and index arrays hold. A program often indexes several arrays with one, so the latest finds are kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast
from weakref import ref

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node, from_node, is_shared, layout_of, peek, to_node
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.gate import is_small
from ndfuse._core.devices import CPU
from ndfuse._core.mode import current_mode
from ndfuse._ir.bind import bind, keeper
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.sorting import TRUE_POSITIONS
from ndfuse._numpy.calls.library import call, find_positions

Found = TypeVar("Found")

# A mask that holds for less than this share of the elements is quicker to follow than to blend with.
SPARSE_SHARE = 1 / 32
_MOST_KEPT = 8
_MOST_POSITIONS = 1 << 21  # of one mask; more would be a burden to keep
KERNEL_FROM = 1 << 17  # indices, for which one pass on all threads beats NumPy's two


class _Find(NamedTuple):
    array: ref[Array]  # whose end removes the find
    value: tuple[Any, ...]
    found: Any


_finds: dict[int, _Find] = {}  # by the array's id, oldest first


def _remembered(x: Array, search: Callable[[Array], Found], keeps: Callable[[Found], bool] = lambda _: True) -> Found:
    """A transform must see each search, and shared memory may change unseen."""
    if current_mode().recorders or is_shared(x) or not x.shape:
        return search(x)
    name, value = id(x), (base_node(x).serial, layout_of(x), x.dtype)
    known = _finds.pop(name, None)
    if known is None or known.value != value:
        known = _Find(ref(x, partial(_finds.pop, name)), value, search(x))
    if keeps(known.found):
        _finds[name] = known
        for oldest in list(_finds)[:-_MOST_KEPT]:
            _finds.pop(oldest, None)
    return cast(Found, known.found)


def _is_counted_on_device(mask: Array) -> bool:
    """A static graph must see the search, to repeat it."""
    return mask.device is not CPU and mask.size >= KERNEL_FROM and all(x.is_dynamic for x in current_mode().recorders)


def true_positions(mask: Array) -> Array:
    """The flat positions at which a mask holds."""
    if _is_counted_on_device(mask):
        return call(TRUE_POSITIONS, [mask], int(mask.sum()))
    return find_positions("nonzero", lambda host: (np.flatnonzero(host),), mask)[0]


class Picks(NamedTuple):
    """The positions at which a mask holds. Those of a dense mask are searched for only if something reads them."""

    kept: Node
    is_dense: bool

    @property
    def positions(self) -> Node:
        return self.kept.inputs[0]


def _search_mask(mask: Array) -> Picks:
    is_on_device = _is_counted_on_device(mask)
    count = int(mask.sum() if is_on_device else find_positions("count", lambda x: (np.count_nonzero(x),), mask)[0])
    is_dense = not is_small(count) and count >= max(SPARSE_SHARE * mask.size, 1)
    positions = (
        bind(TRUE_POSITIONS, (to_node(mask),), count) if is_dense or is_on_device else to_node(true_positions(mask))
    )
    return Picks(keeper((positions,)), is_dense)


def picks_of(mask: Array) -> Picks:
    return _remembered(mask, _search_mask, lambda picks: picks.positions.size <= _MOST_POSITIONS)


def positions_of(mask: Array) -> Array:
    """`true_positions`, for indexing with."""
    if current_mode().recorders:
        return true_positions(mask)
    picks = picks_of(mask)  # which keeps the node until an array does
    return from_node(picks.positions)


def _search_index(index: Array) -> tuple[int, int]:
    if index.size < KERNEL_FROM and index.device is CPU:
        host = peek(index)
        return int(np.minimum.reduce(host, None)), int(np.maximum.reduce(host, None))
    ends = index.min(), index.max()
    evaluate_arrays(ends)
    return int(ends[0]), int(ends[1])


def range_of(index: Array) -> tuple[int, int]:
    """The least and the greatest of some integers, outside any transform."""
    return _remembered(index, _search_index)
