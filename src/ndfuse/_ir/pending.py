"""The pending work that some nodes need: its key, which is cheap to find, and its program, which is not."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterable
from typing import Any

from ndfuse._core import intrinsics
from ndfuse._ir.families import outline_of, short_ones
from ndfuse._ir.node import CLAIMING, Node
from ndfuse._ir.operation import CALL
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, INPUT, PART
from ndfuse._ir.program import HELD, READ, REPEATED, WANTED, Instruction, Program
from ndfuse._ir.steps import expand

_NUMBER = 16  # in place of a demand, for a leaf that is a constant
_new_instruction = tuple.__new__
_latest_mark = 0
_WORDS = _SAME_WORDS = array("q", bytes(8 << 12))  # where a key is put together. Compiled, the first is a C array


class Pending:
    """The pending `members` that some targets need, and the `leaves`, evaluated nodes and constants, that they read.

    Make and `survey` it while holding `CLAIMING`, since it marks the nodes. Equal keys then mean equal programs, with
    the nodes at each place in the same role. Places count the members from 0 up, and the leaves from -1 down.
    """

    __slots__ = (
        "demands", "is_repeated", "key", "largest", "leaf_demands", "leaves", "length", "mark", "members", "targets",
        "work",
    )  # fmt: skip

    def __init__(self, targets: Iterable[Node]) -> None:
        global _latest_mark
        _latest_mark += 1
        self.mark = _latest_mark
        self.members: list[Any] = []
        self.leaves: list[Node] = []
        self._walk(targets)

    def _walk(self, targets: Iterable[Node]) -> None:
        for node in targets:
            # One whose memory another thread's write has taken over is left for the caller to notice.
            if node.data is None and node.mark != self.mark and node.primitive is not INPUT:
                self._add_member(node)
        self.targets, done = len(self.members), 0
        while done < len(self.members):
            node = self.members[done]
            done += 1
            for x in node.inputs:
                if x.mark == self.mark:
                    continue
                if x.data is None and x.primitive is not CONSTANT:
                    self._add_member(x)
                else:
                    self.leaves.append(x)
                    x.mark, x.place = self.mark, -len(self.leaves)
            if node.primitive is PART and node.inputs:  # a library call runs once for all its results
                for x in [user for user in node.inputs[0].live_users() if type(user) is Node]:
                    if x.mark != self.mark:
                        self._add_member(x)

    def _add_member(self, node: Node) -> None:
        node.mark, node.place = self.mark, len(self.members)
        self.members.append(node)

    def survey(self, limit: float) -> bool:
        """Find what the world outside wants of each node, and the key.

        If no operation touches `limit` elements, storing costs little, so what other pending nodes read is wanted too.
        It is false if a signal handler or a finalizer has marked nodes meanwhile, and then all must be done again.
        """
        global _WORDS, _SAME_WORDS
        self.demands: list[int] = []
        self.leaf_demands: list[int] = []
        self.work, self.length, self.is_repeated, self.largest = 0.0, 0, False, 0.0
        count = 1 + len(self.leaves)
        for node in self.members:
            operation = node.find_operation()
            self.work += operation.work
            self.length += operation.length
            self.largest = max(self.largest, operation.extent)
            count += 1 + len(node.inputs)
        if count > len(_WORDS):
            _WORDS = _SAME_WORDS = array("q", bytes(16 * count))
        _WORDS[0], count = len(self.members), 1
        for node in self.members:
            primitive = node.primitive
            if primitive is INPUT:
                INPUT.reference()
            demand = WANTED if node.place < self.targets or primitive is PART else self._demand(node)
            is_computed = primitive is not VIEW and primitive is not ALIAS
            if demand == READ and self.largest < limit and is_computed:
                demand = WANTED
            if node.computed:
                self.is_repeated = self.is_repeated or is_computed
                demand |= 0 if demand == WANTED else REPEATED
            self.demands.append(demand)
            _WORDS[count] = 32 * node.find_operation().number + demand
            count += 1
            for x in node.inputs:
                _WORDS[count] = x.place
                count += 1
        for node in self.leaves:
            _WORDS[count] = demand = _NUMBER if node.data is None else self._demand(node)
            self.leaf_demands.append(demand)
            count += 1
        self.key = _SAME_WORDS[:count].tobytes()
        return self.mark == _latest_mark

    def _demand(self, node: Node) -> int:
        demand = 0
        for link in node.users:
            user = intrinsics.referent(link)
            if type(user) is Node:
                reader = user
                if reader.data is None and reader.mark != self.mark:
                    demand = READ
            elif user is not None and user.node is node:
                return HELD
        return demand

    def outline(self) -> tuple[Any, ...]:
        """The key without its lengths. Equal ones mean programs of one family, with each place in the same role."""
        words, count = array("q", self.key), 1
        parts: list[Any] = []
        for node in self.members:
            words[count] = 32 * outline_of(node.find_operation()) + words[count] % 32
            count += 1 + len(node.inputs)
            parts.append(len(node.inputs))
        for node in self.leaves:
            parts.append(node.dtype)
            parts.append(short_ones(node.shape))
        return words.tobytes(), tuple(parts)

    def at(self, place: int) -> Node:
        return self.members[place] if place >= 0 else self.leaves[-1 - place]

    def order(self) -> list[int]:
        """The members' places, oldest first, which is a topological order."""
        return sorted(range(len(self.members)), key=[node.serial for node in self.members].__getitem__)

    def program(self, order: list[int]) -> tuple[Program, dict[int, int], list[tuple[int, int, int]]]:
        """The instructions; the position of each place; and each constant's position, place and parameter.

        A call gives the instructions that its primitives would, so either form of a graph finds the same plan.
        """
        writer = _Writer(self)
        for place in order:
            writer.add(place)
        return tuple(writer.program), writer.positions, writer.numbers

    def expanded(self, order: list[int]) -> list[Node]:
        """The node of each instruction of `program`. The calls among the members are expanded for that, so ask once."""
        found: dict[Node, None] = {}
        for k in order:
            for node in expand(self.members[k]):
                for x in node.inputs:
                    found[x] = None
                found[node] = None
        return list(found)


class _Writer:
    """Writes pending work out as instructions. An input or a constant comes just before its first reader."""

    def __init__(self, pending: Pending) -> None:
        self.pending = pending
        self.program: list[Instruction] = []
        self.positions: dict[int, int] = {}
        self.numbers: list[tuple[int, int, int]] = []
        self.places = {x: k for k, x in enumerate(pending.members)} | {x: -1 - k for k, x in enumerate(pending.leaves)}

    def add(self, place: int) -> None:
        node, demand = self.pending.members[place], self.pending.demands[place]
        if node.primitive is CONSTANT:
            self.positions[place] = self._constant(place, 0, node.dtype, WANTED)
        elif node.primitive is CALL:
            self.positions[place] = self._call(place, node, demand)
        else:
            inputs = tuple([self._position(x) for x in node.inputs])
            self.positions[place] = self._append(node.primitive, inputs, node.params, node.shape, node.dtype, demand)

    def _call(self, place: int, node: Node, demand: int) -> int:
        operation, given = node.find_operation(), len(node.inputs)
        variables: dict[int, int] = {}
        first = given + len(operation.numbers)
        for number, (step, operands) in enumerate(operation.steps, first):
            for k in operands:
                if k < given:
                    variables[k] = self._position(node.inputs[k])
                elif k not in variables:
                    variables[k] = self._constant(place, k - given, operation.numbers[k - given], 0)
            own = demand if number == first + operation.length - 1 else REPEATED if node.computed else 0
            inputs = tuple([variables[k] for k in operands])
            variables[number] = self._append(step.primitive, inputs, step.params, step.shape, step.dtype, own)
        return len(self.program) - 1

    def _position(self, x: Node) -> int:
        place = self.places[x]
        if place not in self.positions:
            demand = self.pending.leaf_demands[-1 - place]
            if demand == _NUMBER:
                self.positions[place] = self._constant(place, 0, x.dtype, 0)
            else:
                self.positions[place] = self._append(INPUT, (), (), x.shape, x.dtype, demand)
        return self.positions[place]

    def _constant(self, place: int, parameter: int, dtype: Any, demand: int) -> int:
        self.numbers.append((len(self.program), place, parameter))
        return self._append(CONSTANT, (), (), (), dtype, demand)

    def _append(self, primitive: Any, inputs: Any, params: Any, shape: Any, dtype: Any, demand: int) -> int:
        fields = primitive, inputs, params, shape, dtype, demand
        self.program.append(intrinsics.untracked(_new_instruction(Instruction, fields)))
        return len(self.program) - 1


def surveyed(targets: Iterable[Node], limit: float = 0.0) -> Pending:
    with CLAIMING:
        while True:
            pending = Pending(targets)
            if pending.survey(limit):
                return pending


def program_of(targets: Collection[Node]) -> Program:
    pending = surveyed(targets)
    return pending.program(pending.order())[0]


def linearize(targets: Collection[Node]) -> tuple[Program, list[Node]]:
    """The program that computes pending nodes, which no other thread may see, and the node of each instruction."""
    pending = surveyed(targets)
    order = pending.order()
    return pending.program(order)[0], pending.expanded(order)
