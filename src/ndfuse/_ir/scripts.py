"""Scripts: a graph with several results, as the fewest remembered calls that compute each of its values once."""

from __future__ import annotations

from collections.abc import Container, Sequence
from operator import attrgetter
from typing import Any

from ndfuse._core import intrinsics
from ndfuse._core.varying import by_attributes
from ndfuse._ir.generalizing import MAKERS
from ndfuse._ir.node import Node, apply_operation
from ndfuse._ir.operation import CALL, Operation
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, PART, PLACEHOLDER
from ndfuse._ir.steps import apply_call, apply_step, as_call, number_node

_SERIAL = attrgetter("serial")


class _Line:
    """An operation on the variables at `places` and the numbers at `slots`. That of a constant makes it a variable."""

    __slots__ = ("operation", "places", "slots")

    def __init__(self, operation: Operation, places: list[int], slots: list[int]) -> None:
        self.operation, self.places, self.slots = operation, tuple(places), tuple(slots)
        intrinsics.untracked(self)


class Script:
    """It makes the `wanted` nodes from the `given` ones and from `numbers`, which are 0-d placeholders.

    The variables are the given nodes, and then the result of each line. `results` has the places of the wanted ones.
    """

    __slots__ = ("constants", "lines", "results")

    def __init__(self, given: Sequence[Node], numbers: Sequence[Node], wanted: Sequence[Node]) -> None:
        places = {x: k for k, x in enumerate(given)}
        slots = {x: k for k, x in enumerate(numbers)}
        members = nodes_between(places, wanted)
        constants = []
        for node in members:
            if node.primitive is CONSTANT:
                slots[node] = len(slots)
                constants.append(node.params[0])
            elif node.data is not None or (node.primitive is PLACEHOLDER and node not in slots):
                raise LookupError("a script cannot read a value that it is not given")
        self.constants = tuple(constants)
        self.lines: list[_Line] = []
        for end, steps in _pieces(members, wanted, slots).items():
            self.lines.append(_line(end, steps, places, slots))
            places[end] = len(given) + len(self.lines) - 1
        self.results = [places[x] for x in wanted]

    def run(self, variables: list[Node], numbers: tuple[Any, ...], is_recorded: bool) -> None:
        """Add the lines' results to the given nodes. Unless it `is_recorded`, no transform is told of them."""
        if self.constants:
            numbers += self.constants
        for line in self.lines:
            operation = line.operation
            inputs = intrinsics.untracked(tuple([variables[k] for k in line.places]))  # nodes make no cycles
            if operation.primitive is CALL:
                own = tuple([numbers[k] for k in line.slots]) if line.slots else ()
                node = apply_call(operation, inputs, own) if is_recorded else apply_operation(operation, inputs, own)
            elif line.slots:
                node = number_node(numbers[line.slots[0]], operation.dtype)
            elif is_recorded:
                node = apply_step(operation, inputs)
            else:
                node = apply_operation(operation, inputs, operation.params)
            variables.append(node)


MAKERS[Script] = MAKERS[_Line] = by_attributes


def nodes_between(given: Container[Node], ends: Sequence[Node]) -> list[Node]:
    """What leads from the given nodes to these, which are included. The oldest is first."""
    found, waiting = set(), list(ends)
    while waiting:
        node = waiting.pop()
        if node not in found and node not in given:
            found.add(node)
            waiting += node.inputs
    return sorted(found, key=_SERIAL)


def is_free(node: Node) -> bool:
    """Whether it computes nothing, so that each reader may have its own."""
    return node.primitive is VIEW or node.primitive is ALIAS or node.primitive is CONSTANT


def is_reshape(node: Node) -> bool:
    if node.primitive is not VIEW or not node.inputs:
        return False
    return bool(node.size == node.inputs[0].size and node.params[0].is_contiguous)


def _pieces(members: list[Node], wanted: Sequence[Node], numbers: dict[Node, int]) -> dict[Node, list[Node]]:
    """The nodes that end a line, oldest first, each with the others that the line computes on the way, newest first."""
    ends, readers = set(wanted), {node: set[Node]() for node in members}
    pieces: dict[Node, list[Node]] = {}
    calls = {node.inputs[0] for node in members if node.primitive is PART}
    for node in reversed(members):
        own = readers[node]
        is_several = node.primitive is PART or node in calls
        if node in ends or is_several or (len(own) > 1 and not is_free(node) and node not in numbers):
            own, pieces[node] = {node}, []
            # A call is stored, where a view is read as it lies. And the runtime must see which parts go together.
            if is_several or (is_free(node) and not (is_reshape(node) and not is_free(node.inputs[0]))):
                ends.update(node.inputs)
        elif node not in numbers:
            for end in own:
                pieces[end].append(node)
        for x in node.inputs:
            if x in readers:
                readers[x] |= own
    return dict(reversed(pieces.items()))


def _line(end: Node, steps: list[Node], places: dict[Node, int], slots: dict[Node, int]) -> _Line:
    if end in slots:
        return _Line(number_node(0, end.dtype).find_operation(), [], [slots[end]])
    steps = [*reversed(steps), end]
    operands = dict.fromkeys([x for node in steps for x in node.inputs if x in places or x in slots])
    inputs, numbers = [x for x in operands if x in places], [x for x in operands if x not in places]
    if len(steps) == 1 and not numbers:
        return _Line(end.find_operation(), [places[x] for x in end.inputs], [])
    return _Line(as_call(steps, inputs, numbers, ()), [places[x] for x in inputs], [slots[x] for x in numbers])
