"""When pending work runs without being asked for: it is too deep, or keeps too much memory alive."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ndfuse._core.devices import CPU
from ndfuse._core.memo import Memo
from ndfuse._core.mode import DEFAULT_MODE, Mode
from ndfuse._ir.bind import is_conditional
from ndfuse._ir.node import ABSTRACT, CLAIMING, Node, pending_descendants
from ndfuse._ir.pending import Pending
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import CONSTANT, PART, SpentError
from ndfuse._runtime.budget import BUDGET, is_main_thread
from ndfuse._runtime.evaluate import evaluate
from ndfuse._runtime.ledger import LEDGER

MAX_DEPTH = 128
FIRST_TRY = 24  # the depth at which small work is cut if it repeats, since a short plan soon pays for itself
_MATCH = 12  # operations that must agree for a stretch to count as a loop's next turn
_CUTS = Memo(256)  # by the key of pending work


def advance(node: Node, mode: Mode) -> None:
    """Apply these rules to a node that an array has just taken hold of."""
    if node.depth >= ABSTRACT or (mode.recorders and (mode.recorders[0].is_rehearsal or is_conditional())):
        return
    try:
        if not mode.lazy:
            evaluate((node,))
        elif node.depth > MAX_DEPTH:
            _cut(node, False)
        elif node.depth > FIRST_TRY + BUDGET.patience and _is_small(node, mode) and is_main_thread():
            BUDGET.patience = 2 * node.depth  # until the next evaluation
            _cut(node, True)
    except SpentError:  # another thread's evaluation has gone past this work
        pass
    if LEDGER.is_due():
        _release_orphans()


def _is_small(node: Node, mode: Mode) -> bool:
    """Nothing runs at once under a gradient's tape, but its loops too are best planned a few turns at a time."""
    is_taped = len(mode.recorders) == 1 and mode.recorders[0].is_dynamic
    return node.device is CPU and (DEFAULT_MODE if is_taped else mode).is_small(node.largest)


def _cut(newest: Node, only_repeats: bool) -> None:
    with CLAIMING:
        pending = Pending((newest,))
        if not pending.survey(0.0):
            return
        known = _CUTS.get((only_repeats, pending.key))
        if known is None:
            known = _find_cut(pending, only_repeats)
            _CUTS.put((only_repeats, pending.key), known)
        waist = [pending.members[k] for k in known[0]]
        rest = [pending.members[k] for k in known[1]]
        del pending
    if waist:
        evaluate(waist)
    _measure_depth(rest)


def _find_cut(pending: Pending, only_repeats: bool) -> tuple[list[int], list[int]]:
    """The places of the values to evaluate, and those of the rest whose depths then change, oldest first."""
    order = pending.order()
    ordered = [pending.members[k] for k in order]
    if only_repeats:
        waist = _waist(ordered, True)
    else:  # depths are stale where something below has been evaluated meanwhile
        waist = (_waist(ordered, False) or pending.members[:1]) if _measure_depth(ordered) > MAX_DEPTH // 2 else []
    if only_repeats and not waist:
        return [], []
    rest, cut = set(pending.members[:1]), set(waist)
    for node in reversed(ordered):
        if node in rest and node not in cut:
            rest.update(node.inputs)
    rest -= cut
    return [pending.members.index(x) for x in waist], [k for k in order if pending.members[k] in rest]


def _measure_depth(pending: list[Node]) -> int:
    depth = 0
    for node in pending:
        depth = 0
        for x in node.inputs:
            if x.depth >= depth:
                depth = x.depth + 1
        node.depth = depth
    return depth


def _waist(pending: list[Node], only_repeats: bool) -> list[Node]:
    """The values that cross a narrow point of a graph. In a loop, that is between two turns.

    The best point is the last that is followed by the operations that the graph starts with, since the next graph
    will then be the same as this one, and what follows a loop always starts in the same place. Failing that, it is the
    narrowest in the newer half.
    """
    steps: list[Node] = []
    places: dict[Node, int] = {}
    for node in pending:
        if node.primitive is not VIEW and node.primitive is not CONSTANT:
            places[node] = len(steps)
            steps.append(node)
    count = len(steps)
    last_read = _last_reads(steps, places)
    changes = [0.0] * (count + 1)
    numbers = []
    for k in range(count):
        node = steps[k]
        numbers.append(node.find_operation().number)
        if node.primitive is PART and node.inputs and node.inputs[0] in places:  # a call has no value of its own
            changes[places[node.inputs[0]]] += 2.0**50
            changes[k] -= 2.0**50
        width = float(min(node.size * node.dtype.itemsize, 1 << 40)) + 1
        changes[k] += width
        changes[last_read[k]] -= width
    width, narrowest = 0.0, 2.0**49
    for k in range(count):
        width += changes[k]
        changes[k] = width
        if 2 * k >= count and width < narrowest:
            narrowest = width
    best = -1
    for k in range(count):
        if changes[k] <= narrowest and numbers[k + 1 : k + 1 + _MATCH] == numbers[:_MATCH]:
            best = k
    # A loop that comes after other work is cut once anywhere, after which the graph starts with its turns.
    if best < 0 and (not only_repeats or _ends_in_repeat(numbers)):
        best = max([k for k in range(count) if 2 * k >= count and changes[k] <= narrowest], default=-1)
    return [steps[k] for k in range(best + 1) if last_read[k] > best]


def _ends_in_repeat(numbers: list[int]) -> bool:
    return any(numbers[k : k + _MATCH] == numbers[-_MATCH:] for k in range(len(numbers) - _MATCH))


def _last_reads(steps: list[Node], places: dict[Node, int]) -> list[int]:
    """The place of each step's last reader. One that an array holds may be read at any later time."""
    count = len(steps)
    last_read = [count] * count
    for k in range(count):
        node = steps[k]
        for x in node.inputs:
            while x.primitive is VIEW and x.inputs:
                x = x.inputs[0]
            place = places.get(x)
            if place is not None:
                last_read[place] = k
    for k in range(count):
        node = steps[k]
        if node.has_holder():
            last_read[k] = count
    return last_read


def _release_orphans() -> None:
    with CLAIMING:
        orphans = LEDGER.audit()
    total = sum([node.nbytes for node in orphans])
    if total > LEDGER.allowance:
        readers = _held_readers(orphans, total)
        del orphans
        _evaluate_in_turn(readers)


def run_readers(node: Node) -> None:
    """Evaluate what is waiting to read a node, so that its memory can be written. Very large results are left."""
    _evaluate_in_turn(_held_readers([node], max(4 * node.nbytes, LEDGER.allowance)))


def _held_readers(nodes: Sequence[Node], largest: int) -> list[Node]:
    return [x for x in pending_descendants(nodes) if x.nbytes <= largest and x.has_holder() and not x.is_abstract]


def _evaluate_in_turn(nodes: list[Node]) -> None:
    """One at a time, so that the results of a loop's turns each find the same plan."""
    for node in nodes:
        with suppress(SpentError):
            evaluate((node,))
