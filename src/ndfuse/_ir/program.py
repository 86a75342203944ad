"""A pending graph written out as a hashable list, with no data in it: what the compiler reads, and the plan's key."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

from ndfuse._core.dtypes import DType
from ndfuse._core.shapes import Shape
from ndfuse._ir.node import Node, pending_ancestors
from ndfuse._ir.primitive import Primitive
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, INPUT, PART

# What the world outside a program wants of one of its values.
WANTED = 1  # the evaluation was asked for it
HELD = 2  # an array holds it
READ = 4  # a pending node outside the program reads it
REPEATED = 8  # an earlier evaluation computed it and did not store it
OUTSIDE = WANTED | HELD | READ


class Instruction(NamedTuple):
    primitive: Primitive
    inputs: tuple[int, ...]
    params: tuple[Any, ...]
    shape: Shape
    dtype: DType
    demand: int

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


Program: TypeAlias = tuple[Instruction, ...]
_new_instruction = tuple.__new__


def linearize(targets: Collection[Node]) -> tuple[Program, list[Node]]:
    """The program that computes pending nodes, and the node of each instruction."""
    pending = pending_ancestors(targets)
    wanted = set(targets)
    for call in [node.inputs[0] for node in pending if node.primitive is PART]:
        wanted.update(part for part in call.live_users() if isinstance(part, Node))
    if len(wanted) > len(targets):
        pending = pending_ancestors(wanted)
    inside = set(pending)
    program: list[Instruction] = []
    positions: dict[Node, int] = {}

    def append(node: Node, primitive: Primitive, inputs: tuple[int, ...], params: tuple[Any, ...], demand: int) -> int:
        position = positions[node] = len(program)
        program.append(_new_instruction(Instruction, (primitive, inputs, params, node.shape, node.dtype, demand)))
        return position

    for node in pending:
        if node.primitive is CONSTANT:
            append(node, CONSTANT, (), (), WANTED if node in wanted else 0)
            continue
        if node.primitive is INPUT:
            INPUT.reference()
        inputs = [positions[x] if x in positions else append(x, INPUT, (), (), _demand(x, inside)) for x in node.inputs]
        demand = WANTED if node in wanted else _demand(node, inside) | (REPEATED if node.computed else 0)
        append(node, node.primitive, tuple(inputs), node.params, demand)
    return tuple(program), list(positions)


def _demand(node: Node, inside: set[Node]) -> int:
    demand = 0
    for weak in node.users[:]:
        user = weak()
        if isinstance(user, Node):
            if user not in inside and user.data is None:
                demand = READ
        elif user is not None and user.node is node:
            return HELD
    return demand


def share_repeats(program: Sequence[Instruction]) -> Program:
    """Point the readers of equal instructions at the first. Positions stay, and what nobody reads is left dead."""
    first: dict[tuple[Any, ...], int] = {}
    twin = list(range(len(program)))
    shared: list[Instruction] = []
    for position, instruction in enumerate(program):
        inputs = tuple([twin[k] for k in instruction.inputs])
        if instruction.primitive is PART:  # it must stay with its own call, which gives it its own memory
            inputs = instruction.inputs
        elif instruction.primitive is ALIAS and not instruction.demand & WANTED:
            twin[position] = inputs[0]
            # An array that holds the alias wants the operand stored, and not a copy of it.
            shared[inputs[0]] = shared[inputs[0]]._replace(demand=shared[inputs[0]].demand | instruction.demand)
            instruction = instruction._replace(demand=instruction.demand and READ)
        elif instruction.primitive not in (INPUT, CONSTANT) and not instruction.demand & OUTSIDE:
            twin[position] = first.setdefault((instruction.primitive, inputs, instruction.params), position)
        shared.append(instruction._replace(inputs=inputs))
    return tuple(shared)
