"""The evaluated nodes that are large enough to matter if only pending work keeps them alive."""

from __future__ import annotations

from weakref import ref

from ndfuse._ir.node import Node

SMALLEST = 4096
MAX_ORPHANED_BYTES = 1 << 27
MAX_UNAUDITED = 256  # entries, since a loop over small arrays enters many whose nodes have long gone


class Ledger:
    __slots__ = ("allowance", "fresh_bytes", "nodes", "room")

    def __init__(self) -> None:
        self.nodes: list[ref[Node]] = []
        self.fresh_bytes = 0  # entered since the last audit
        self.room = MAX_UNAUDITED
        self.allowance = MAX_ORPHANED_BYTES  # for memory that only pending work keeps; a limit lowers it

    def enter(self, node: Node) -> None:
        nbytes = node.size * node.dtype.itemsize
        if nbytes >= SMALLEST:
            self.nodes.append(ref(node))
            self.fresh_bytes += nbytes

    def is_due(self) -> bool:
        return 4 * self.fresh_bytes > self.allowance or len(self.nodes) > self.room

    def audit(self) -> list[Node]:
        """The nodes that no array holds any longer."""
        entered, self.nodes, self.fresh_bytes = self.nodes, [], 0
        alive = [node for node in [weak() for weak in entered] if node is not None]
        self.nodes += [ref(node) for node in alive]
        self.room = 2 * len(alive) + MAX_UNAUDITED
        return [node for node in alive if not node.has_holder()]


LEDGER = Ledger()
