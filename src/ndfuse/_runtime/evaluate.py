"""Evaluation: pending nodes get their data."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from weakref import ref

from ndfuse._backends.base import Backend
from ndfuse._core.devices import ACCELERATORS, CPU, Device, mixed_devices
from ndfuse._core.errors import TraceError
from ndfuse._core.mode import current_mode
from ndfuse._core.settings import config
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir.node import Node, pending_ancestors
from ndfuse._ir.primitives.sources import CONSTANT
from ndfuse._ir.primitives.transfer import TRANSFER
from ndfuse._ir.program import Program, linearize
from ndfuse._runtime import churn, reference
from ndfuse._runtime.backends import HOST, backend_for, copy_between
from ndfuse._runtime.executable import executable_for

# One evaluation runs at a time, on all the cores. Building graphs needs no lock.
EVALUATING = fork_safe_lock()


class Ledger:
    """The evaluated nodes that are large enough to matter if only pending work keeps them alive."""

    SMALLEST = 4096
    MAX_ORPHANED_BYTES = 1 << 27

    def __init__(self) -> None:
        self.nodes: list[ref[Node]] = []
        self.fresh_bytes = 0  # entered since the last audit
        self.allowance = self.MAX_ORPHANED_BYTES  # for memory that only pending work keeps; a limit lowers it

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
                "this array stands for many values, as an argument or a random draw does inside vmap, trace, cond, "
                "while_loop or scan, so it has no value to read. Use nf.where or nf.cond in place of `if`, and "
                "return results in place of keeping them."
            )
        if not ACCELERATORS:
            _run(HOST, *linearize(targets))
            return
        for device, group in by_device(targets).items():
            program, members = linearize(group)
            _claim(device, members, group)
            _run(backend_for(device), program, members)


def by_device(targets: Collection[Node]) -> dict[Device, set[Node]]:
    """The targets that each device must compute, after the copies between devices that they wait for are made."""
    for node in pending_ancestors(targets):
        if node.primitive is TRANSFER:
            evaluate(node.inputs)
            (source,), target = node.inputs, node.params[1]
            assert source.data is not None
            node.settle(copy_between(source.data, source.device or CPU, target))
    groups: dict[Device, set[Node]] = {}
    for node in targets:
        if node.data is None:
            groups.setdefault(node.device or current_mode().device, set()).add(node)
    return groups


def _claim(device: Device, members: Sequence[Node], targets: Collection[Node]) -> None:
    """A node that had no device may now be stored on this one. No kernel may be given another device's memory."""
    for node in members:
        if node.primitive is not CONSTANT or node in targets:
            present = node.device or (device if node.data is None else CPU)
            if present is not device:
                raise mixed_devices("eval", present, device)
            node.device = device


def _run(backend: Backend, program: Program, members: Sequence[Node]) -> None:
    if backend is HOST and churn.is_not_worth_a_plan(program, members):
        for node in churn.run_unplanned(program, members):
            LEDGER.enter(node)
        return
    executable = executable_for(backend, program)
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
