"""Evaluation: pending nodes get their data."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import ref

from ndfuse._core.errors import TraceError
from ndfuse._core.settings import config
from ndfuse._core.system import fork_safe_lock
from ndfuse._graph.node import Node, pending_ancestors
from ndfuse._graph.program import linearize
from ndfuse._runtime import reference
from ndfuse._runtime.backends import backend_for
from ndfuse._runtime.executable import executable_for

# One evaluation runs at a time, on all the cores. Building graphs needs no lock.
EVALUATING = fork_safe_lock()


class Ledger:
    """The evaluated nodes that are large enough to matter if only pending work keeps them alive."""

    SMALLEST = 4096

    def __init__(self) -> None:
        self.nodes: list[ref[Node]] = []
        self.fresh_bytes = 0  # entered since the last audit

    def enter(self, node: Node) -> None:
        if node.nbytes >= self.SMALLEST:
            self.nodes.append(ref(node))
            self.fresh_bytes += node.nbytes

    def audit(self) -> list[Node]:
        """The nodes that no array holds any longer."""
        entered, self.nodes, self.fresh_bytes = self.nodes, [], 0
        alive = [node for weak in entered if (node := weak()) is not None]
        self.nodes += map(ref, alive)
        return [node for node in alive if not node.is_held]


LEDGER = Ledger()


def evaluate(nodes: Iterable[Node]) -> None:
    with EVALUATING:
        targets = {node for node in nodes if node.data is None}
        if not targets:
            return
        if any(node.is_abstract for node in targets):
            raise TraceError(
                "this array stands for many values, inside vmap, trace, cond, while_loop or scan, so it has no "
                "value to read. Use nf.where or nf.cond in place of `if`, and return results in place of keeping them."
            )
        program, members = linearize(targets)
        executable = executable_for(backend_for(next(iter(targets)).device), program)
        wanted = reference.interpret(pending_ancestors(members)) if config.check else {}
        wanted = {members[k]: wanted[members[k]].copy() for k in executable.plan.kept} if wanted else {}
        executable.run(members)
        for node in members:
            node.computed = True
        for k in executable.plan.kept:
            LEDGER.enter(members[k])
        for node, value in wanted.items():
            if node.data is not None:
                reference.check(node, node.data.host, value)
