"""`x[i]` is a view in NumPy. Where `i` is traced no layout can describe it, so it is a copy that keeps in step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node, from_node, layout_of
from ndfuse._array.cell import Cell
from ndfuse._core.dtypes import HostArray
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode
from ndfuse._ir.node import Node


class _RelayCell(Cell):
    """Its value is in a plain cell, so that an evaluation can ask who holds a node without fetching anything."""

    __slots__ = ("fetch", "fetched_under", "key", "seen", "source", "store", "value")

    def __init__(self, source: Array, key: Any, fetch: Callable[[], Array], store: Callable[[Array], None]) -> None:
        self.source, self.key, self.fetch, self.store, self.value = source, key, fetch, store, Cell()
        self.seen, self.fetched_under = base_node(source), current_mode().recorders
        super().__init__()

    @property
    def node(self) -> Node | None:
        """Fetched again after a write to the source, and under other transforms, which have not seen it fetched."""
        recorders = current_mode().recorders
        if recorders and (base_node(self.source) is not self.seen or recorders != self.fetched_under):
            self.hold(base_node(self.fetch()))
        return self.value.node

    @node.setter
    def node(self, node: Node | None) -> None:
        self.value.node = node

    def hold(self, node: Node, host: Any = None) -> None:
        self.value.hold(node)
        self.seen, self.fetched_under = base_node(self.source), current_mode().recorders

    def evaluated_host(self) -> HostArray:
        self.current()
        return self.value.evaluated_host()

    def assign(self, node: Node) -> None:
        self.store(from_node(node, scalar=False))
        super().assign(node)


def relaying(source: Array, key: Any, fetch: Callable[[], Array], store: Callable[[Array], None]) -> Array:
    """`source[key]`, which `fetch` copies out. Whenever it is written, `store` is called with its whole value."""
    result = fetch()
    if type(result) is Array:  # a scalar is a copy in NumPy too
        cell = _RelayCell(source, key, fetch, store)
        cell.hold(base_node(result))
        result._cell = cell
    return result


def is_relayed(value: Any, source: Array, key: Any) -> bool:
    """Whether `source[key]` is the value itself, as in the second half of `x[i] += y`."""
    cell = value._cell if isinstance(value, Array) else None
    if not isinstance(cell, _RelayCell) or cell.source is not source or cell.key is not key:
        return False
    return layout_of(value) == contiguous(cell.current().shape)
