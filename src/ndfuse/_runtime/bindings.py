"""How pending work maps to its program and its plan. Work that differs only in lengths is written out once."""

from __future__ import annotations

from typing import Any
from weakref import ref

from ndfuse._core.memo import Memo
from ndfuse._ir.families import Member, as_member
from ndfuse._ir.pending import Pending
from ndfuse._ir.primitives.sources import INPUT

_PLACES = Memo(256)  # by the outline of pending work


class Places:
    """Where a program has its inputs and numbers among the nodes of pending work. `first` is one such program."""

    __slots__ = ("first", "inputs", "numbers", "of_position", "order")

    def __init__(self, pending: Pending) -> None:
        self.order = pending.order()
        program, positions, self.numbers = pending.program(self.order)
        self.of_position = {k: place for place, k in positions.items()}
        self.inputs = [(k, place) for k, place in self.of_position.items() if program[k].primitive is INPUT]
        self.first = as_member(program)

    def member(self, pending: Pending) -> Member:
        numbers: list[int] = []
        for place in self.order:
            node = pending.at(place)
            operation = node.find_operation()
            numbers += operation.lengths
        for _, place in self.inputs:
            node = pending.at(place)
            numbers += node.shape
        return self.first.relative(tuple(numbers))


def places_for(pending: Pending) -> Places:
    outline = pending.outline()
    places: Places | None = _PLACES.get(outline)
    if places is None:
        places = Places(pending)
        _PLACES.put(outline, places)
    return places


class Binding:
    """The nodes that a plan settles, and those whose memory it takes over."""

    __slots__ = ("executable", "overwritten", "places", "results")

    def __init__(self, places: Places, executable: Any) -> None:
        plan, known = executable.plan, places.of_position
        taken = {k for task in plan.tasks for k in task.reuses.values()}
        self.places, self.overwritten = places, [place for k, place in places.inputs if k in taken]
        # It is None if the plan keeps a value from the inside of a call, which has no node yet.
        self.results = [(k, known[k]) for k in plan.kept] if known.keys() >= set(plan.kept) else None
        self.executable = ref(executable)  # the plans' own cache decides how long one lives
