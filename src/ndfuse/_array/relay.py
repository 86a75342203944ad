"""`x[i]` is a view in NumPy. Where `i` is traced no layout can describe it, so it is a copy that keeps in step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node, from_node, layout_of
from ndfuse._array.cell import Cell
from ndfuse._array.exports import Exports
from ndfuse._array.state import View
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode
from ndfuse._ir.node import Node


class _Refetching(Exports):
    """A cell asks its exports before each read, which is when a relay must look at its source."""

    __slots__ = ()

    def before_graph_read(self, cell: Any, view: View | None) -> bool:
        """Fetch again after a write to the source, and under other transforms, which have not seen it fetched."""
        recorders = current_mode().recorders
        if recorders and (base_node(cell.source) is not cell.seen or recorders != cell.fetched_under):
            cell.hold(base_node(cell.fetch()))
        return True

    def before_host_read(self, cell: Cell, view: View | None) -> None:
        self.before_graph_read(cell, view)

    def before_write(self, cell: Cell, view: View | None) -> None:
        self.before_graph_read(cell, view)


class _RelayCell(Cell):
    __slots__ = ("fetch", "fetched_under", "key", "seen", "source", "store")

    def __init__(self, source: Array, key: Any, fetch: Callable[[], Array], store: Callable[[Array], None]) -> None:
        super().__init__()
        self.source, self.key, self.fetch, self.store, self.exports = source, key, fetch, store, _Refetching()

    def hold(self, node: Node, host: Any = None) -> None:
        super().hold(node)
        self.seen, self.fetched_under = base_node(self.source), current_mode().recorders

    def assign(self, node: Node) -> None:
        self.store(from_node(node, scalar=False))
        super().assign(node)


def relaying(source: Array, key: Any, fetch: Callable[[], Array], store: Callable[[Array], None]) -> Array:
    """`source[key]`, which `fetch` copies out. Whenever it is written, `store` is called with its whole value."""
    result = fetch()
    if type(result) is Array:  # a scalar is a copy in NumPy too
        cell = _RelayCell(source, key, fetch, store)
        cell.hold(base_node(result))
        result._cell, result._form = cell, None
    return result


def is_relayed(value: Any, source: Array, key: Any) -> bool:
    """Whether `source[key]` is the value itself, as in the second half of `x[i] += y`."""
    cell = value._cell if isinstance(value, Array) else None
    if not isinstance(cell, _RelayCell) or cell.source is not source or cell.key is not key:
        return False
    return layout_of(value) == contiguous(cell.current().shape)
