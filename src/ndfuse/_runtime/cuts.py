"""When pending work runs without being asked for: it is small, or too deep, or keeps too much memory alive."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from operator import is_

from ndfuse._core.devices import CPU
from ndfuse._core.mode import Mode, current_mode
from ndfuse._ir.bind import is_conditional
from ndfuse._ir.node import ABSTRACT, Node, pending_ancestors, pending_descendants
from ndfuse._ir.primitives.indirect import GATHER
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import CONSTANT, PART
from ndfuse._runtime.backends import backend_for
from ndfuse._runtime.evaluate import EVALUATING, LEDGER, evaluate
from ndfuse._runtime.reference import interpret, owned

MAX_DEPTH = 128
MAX_SMALL_RUN = 32  # small operations on a large pending result, after which the program is taken to be a scalar loop
_MATCH = 16


def advance(node: Node) -> None:
    """Apply these rules to a node that an array has just taken hold of."""
    mode = current_mode()
    if node.depth >= ABSTRACT or (mode.recorders and is_conditional()):
        return
    if node.size < mode.eager_below and node.data is None and node.device is CPU:
        _run_if_small(node, mode)
    if not mode.lazy:
        evaluate((node,))
    elif node.depth > MAX_DEPTH:
        _cut(node)
    if 4 * LEDGER.fresh_bytes > LEDGER.allowance:
        _release_orphans()


def _run_if_small(node: Node, mode: Mode) -> None:
    with EVALUATING:
        if node.data is not None:  # another thread got there first
            return
        small, stack, all_small = {node}, [node], True
        while stack:
            reader = stack.pop()
            for x in reader.inputs:
                if x.data is not None:
                    all_small &= x.size < mode.eager_below or reader.primitive is VIEW or reader.primitive is GATHER
                elif x.size >= mode.eager_below:
                    all_small = False
                elif x not in small:
                    small.add(x)
                    stack.append(x)
        if not all_small:
            if len(small) > MAX_SMALL_RUN:
                evaluate((node,))
            return
        siblings = node.inputs[0].live_users() if node.primitive is PART else (node,)
        results = [x for x in siblings if isinstance(x, Node)]
        pending = pending_ancestors(results)
        shared = [x.data.host for reader in pending for x in reader.inputs if x.data is not None]
        values = interpret(pending)
        for result in results:
            shared.append(owned(values[result], result.dtype, shared))
            result.settle(backend_for(result.device or CPU).adopt(shared[-1]))


def _cut(newest: Node) -> None:
    with EVALUATING:
        pending = pending_ancestors((newest,))
        # Depths are stale where something below has been evaluated meanwhile.
        waist = _waist(pending) if len(pending) > MAX_DEPTH // 2 else []
        del pending
        evaluate(waist)
        if _measure_depth(newest) > 3 * MAX_DEPTH // 4:
            evaluate((newest,))


def _measure_depth(newest: Node) -> int:
    for node in pending_ancestors((newest,)):
        node.depth = max([x.depth + 1 for x in node.inputs], default=0)
    return newest.depth


def _waist(pending: Sequence[Node]) -> list[Node]:
    """The values that cross the narrowest point in the newer half of a graph. In a loop, that is between two turns.

    Of equally narrow points, the best is followed by the operations that the graph starts with, since the next
    graph will then be the same as this one.
    """
    steps = [node for node in pending if node.primitive is not VIEW and node.primitive is not CONSTANT]
    places = {node: k for k, node in enumerate(steps)}
    last_read = dict.fromkeys(steps, len(steps))
    held = {node for node in steps if node.is_held}  # the program may read these at any later time
    for reader in steps:
        for x in reader.inputs:
            while x.primitive is VIEW and x.inputs:
                x = x.inputs[0]
            if x in places and x not in held:
                last_read[x] = places[reader]
    calls = {x for node in steps if node.primitive is PART for x in node.inputs}  # these have no value of their own
    changes = [0] * (len(steps) + 1)
    for node in steps:
        width = 1 << 62 if node in calls else node.nbytes + 1
        changes[places[node]] += width
        changes[last_read[node]] -= width
    widths, primitives = list(accumulate(changes)), [node.primitive for node in steps]

    def merit(k: int) -> tuple[int, int]:
        return sum(map(is_, primitives[k + 1 : k + 1 + _MATCH], primitives)), k

    newer = range(len(steps) // 2, len(steps))
    narrowest = min((widths[k] for k in newer), default=0)
    best = max((k for k in newer if widths[k] == narrowest), key=merit, default=-1)
    return [node for node in steps[: best + 1] if last_read[node] > best]


def _release_orphans() -> None:
    with EVALUATING:
        orphans = LEDGER.audit()
        total = sum(node.nbytes for node in orphans)
        if total > LEDGER.allowance:
            readers = _held_readers(orphans, total)
            del orphans
            _evaluate_in_turn(readers)


def run_readers(node: Node) -> None:
    """Evaluate what is waiting to read a node, so that its memory can be written. Very large results are left."""
    with EVALUATING:
        _evaluate_in_turn(_held_readers([node], max(4 * node.nbytes, LEDGER.allowance)))


def _held_readers(nodes: Sequence[Node], largest: int) -> list[Node]:
    readers = pending_descendants(nodes)
    return [reader for reader in readers if reader.nbytes <= largest and reader.is_held and not reader.is_abstract]


def _evaluate_in_turn(nodes: list[Node]) -> None:
    """One at a time, so that the results of a loop's turns each find the same plan."""
    for node in nodes:
        evaluate((node,))
