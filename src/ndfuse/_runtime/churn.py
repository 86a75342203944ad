"""Loops whose shapes change at every turn, such as one over shrinking slices, where no plan would be used twice."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from time import perf_counter
from typing import Any

from ndfuse._core.mode import current_mode
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.sources import INPUT
from ndfuse._ir.program import OUTSIDE, REPEATED, Program
from ndfuse._runtime import profile
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.reference import interpret, owned

PATIENCE = 8  # new shapes in a row that each get a plan
WORK_PER_PLAN = 32  # times `eager_below`: the elements that NumPy gets through while one plan is made


class _History:
    """The shapes with which one sequence of operations has run lately."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=128)
        self._new_in_a_row = 0

    def keeps_changing(self, key: int) -> bool:
        if key in self._recent:
            self._new_in_a_row = 0
        else:
            self._recent.appendleft(key)
            self._new_in_a_row += 1
        return self._new_in_a_row > PATIENCE


@lru_cache(maxsize=256)
def _history(operations: tuple[Any, ...]) -> _History:
    return _History()


def is_not_worth_a_plan(program: Program, members: Sequence[Node]) -> bool:
    work = 0
    for instruction, node in zip(program, members, strict=True):
        if instruction.demand & REPEATED:  # a kernel has computed it, and NumPy might round it otherwise
            return False
        work += 0 if instruction.primitive is INPUT else node.size
    if work >= WORK_PER_PLAN * current_mode().eager_below:
        return False
    return _history(tuple([step.primitive for step in program])).keeps_changing(hash(program))


def run_unplanned(program: Program, members: Sequence[Node]) -> list[Node]:
    """Compute a program with NumPy. Gives the nodes that it settled, which are those wanted outside it."""
    start, pending = perf_counter(), [node for node in members if node.data is None]
    kept = [node for step, node in zip(program, members, strict=True) if step.demand & OUTSIDE and node.data is None]
    others = [node.data.host for node in members if node.data is not None]
    values = interpret(pending)
    for node in kept:
        others.append(owned(values[node], node.dtype, others))
    for node, host in zip(kept, others[len(others) - len(kept) :], strict=True):
        node.settle(HOST.adopt(host))
    profile.record_launch("NumPy, since the shapes keep changing", perf_counter() - start, 0)
    return kept
