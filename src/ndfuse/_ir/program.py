"""A pending graph written out as a hashable list, with no data in it: what the compiler reads."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

from ndfuse._core.dtypes import DType
from ndfuse._core.shapes import Shape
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
