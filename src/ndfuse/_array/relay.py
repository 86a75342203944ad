"""`x[i]` is a view in NumPy. Where `i` is traced no layout can describe it, so it is a copy that passes writes on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node, from_node, layout_of
from ndfuse._array.cell import Cell
from ndfuse._core.errors import TraceError
from ndfuse._core.layout import contiguous
from ndfuse._graph.node import Node


class _RelayCell(Cell):
    __slots__ = ("key", "seen", "source", "store")

    def __init__(self, source: Array, key: Any, store: Callable[[Array], None]) -> None:
        super().__init__()
        self.source, self.key, self.store, self.seen = source, key, store, base_node(source)

    @property
    def is_current(self) -> bool:
        return base_node(self.source) is self.seen

    def assign(self, node: Node) -> None:
        if not self.is_current:
            raise TraceError(
                "cannot write through x[i] with a traced index, since x has changed after it was indexed; "
                "write x[i, ...] = value, or take a copy with x[i].copy()"
            )
        self.store(from_node(node, scalar=False))
        self.seen = base_node(self.source)
        super().assign(node)


def relaying(copy: Array, source: Array, key: Any, store: Callable[[Array], None]) -> Array:
    """Make a new array that holds `source[key]` call `store` with its whole value whenever it is written."""
    cell = _RelayCell(source, key, store)
    cell.hold(base_node(copy))
    copy._cell = cell
    return copy


def is_relayed(value: Any, source: Array, key: Any) -> bool:
    """Whether `source[key]` is known to hold the value already, as in the second half of `x[i] += y`."""
    cell = value._cell if isinstance(value, Array) else None
    if not isinstance(cell, _RelayCell) or cell.source is not source or cell.key is not key:
        return False
    return cell.is_current and layout_of(value) == contiguous(cell.current().shape)
