"""A whole model as one remembered call, so that inputs of shapes that it has seen need no walk over its nodes.

The weights are operands like the inputs, so a write to one is seen by the next call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING, base_node, from_node, plain_bases, stand_in_for, to_node
from ndfuse._array.outcomes import Outcome
from ndfuse._array.state import form_of
from ndfuse._array.tape import may_recall
from ndfuse._core.errors import REFUSALS, Error
from ndfuse._core.memo import Memo
from ndfuse._core.mode import changed_mode, current_mode, recording_all
from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.bitwise import BITWISE_AND
from ndfuse._ir.recorder import Check, Recorder
from ndfuse._ir.scripts import is_free, nodes_between
from ndfuse._runtime.evaluate import evaluate

MAX_SHAPES = 256  # of one model's inputs
MAX_FOLDED = 4096  # elements, since each shape keeps its own

Walk = Callable[[Sequence[Array]], list[Array]]


class _Rehearsal(Recorder):
    """No operator has an effect. One may read what follows from shapes and constants, and raises on any other value."""

    is_dynamic = True  # so that its layers share their remembered calls

    def __init__(self) -> None:
        super().__init__()
        self.conditions: list[Node] = []

    def check(self, check: Check) -> None:
        if check.condition.is_abstract:
            self.conditions.append(check.condition)
            self.keep((check.condition,))


class _Learnt(NamedTuple):
    """The outcome's operands are the call's and then the `constants`. It gives the results and a check."""

    outcome: Outcome | None
    constants: tuple[Array, ...]
    values: list[Node]  # of those, which nothing writes to


class RememberedModel:
    def __init__(self) -> None:
        self._learnt = Memo(MAX_SHAPES // 2)

    def results(self, walk: Walk, inputs: Sequence[Array], weights: Sequence[Array]) -> list[Array] | None:
        """`walk([*inputs, *weights])`, or None if that must run. It also raises any error, and names the node."""
        mode = current_mode()
        if mode.recorders or not may_recall(mode):
            return None
        if all(mode.is_small(x.size) for x in (*inputs, *weights)):
            return None
        operands = (*(from_node(to_node(x), scalar=False) for x in inputs), *weights)
        key = tuple(map(form_of, operands))
        if (learnt := self._learnt.get(key)) is None:
            if None in key or plain_bases(operands) is None:
                return None
            self._learnt.put(key, learnt := _learn(walk, operands))
        with WRITING:
            if learnt.outcome is None or (given := plain_bases(operands)) is None:
                return None
            results, conditions = learnt.outcome.repeat(operands + learnt.constants, given + learnt.values, mode)
        return results if all(conditions) else None


def _learn(walk: Walk, operands: Sequence[Array]) -> _Learnt:
    rehearsal = _Rehearsal()
    try:
        with recording_all(recorders=(rehearsal,), lazy=True, scope=None):
            stand_ins = list(map(stand_in_for, operands))
            outputs, checks = walk(stand_ins), rehearsal.conditions
            results = outputs, [from_node(reduce(partial(nodes.apply, BITWISE_AND), checks))] if checks else []
        given, wanted = ([base_node(x) for x in arrays] for arrays in (stand_ins, [*results[0], *results[1]]))
        _fold_constants(nodes_between(set(given), wanted))
        stored = [x for x in nodes_between(set(given), wanted) if x.data is not None]
        with changed_mode(scope=None):
            constants = tuple(from_node(x, scalar=False) for x in stored)
        return _Learnt(Outcome(results, [*stand_ins, *constants], given + stored, ()), constants, stored)
    except (Error, *REFUSALS):
        return _Learnt(None, (), [])


def _fold_constants(members: Sequence[Node]) -> None:
    """Compute once the small values that no operand decides, such as the factors of a batch norm."""
    read = {x for node in members if node.is_abstract or is_free(node) for x in node.inputs}
    evaluate([x for x in members if x in read and not (x.is_abstract or is_free(x)) and x.size <= MAX_FOLDED])
