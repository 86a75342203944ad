"""Families of programs, which differ only in their lengths, strides and offsets, and so may share a plan.

A program's numbers are those of each instruction in turn, with the inputs last. So pending work can give its numbers
from its operations, without being written out.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import count, islice, repeat
from typing import Any

from ndfuse._core import intrinsics
from ndfuse._core.layout import Layout
from ndfuse._core.memo import Memo
from ndfuse._core.shapes import Shape
from ndfuse._ir.operation import Operation
from ndfuse._ir.primitive import Library, Primitive
from ndfuse._ir.primitives.indirect import GATHER, SCATTER, UPDATE
from ndfuse._ir.primitives.movement import OVERLAY, ROLL, VIEW
from ndfuse._ir.primitives.periodic import WRAP
from ndfuse._ir.primitives.sources import INPUT, IOTA, PART
from ndfuse._ir.program import Instruction, Program

# Kernels are written for extents and strides this short, such as those of colours and coordinates.
_SHORT = {n: n for n in range(-4, 5)}
_WITH_LAYOUT = frozenset({VIEW, GATHER, UPDATE, SCATTER, OVERLAY})
_OUTLINES = Memo(4096)
_next_outline = count(1).__next__


class FamilyKey:
    """What a program's instructions are without their numbers. It is long, so it is hashed once."""

    __slots__ = ("_hash", "parts")

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self.parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is FamilyKey and self.parts == other.parts


class Member:
    """A program as its family and its numbers. Its instructions are made on demand, from an `example`."""

    __slots__ = ("_program", "example", "family", "numbers")

    def __init__(self, family: FamilyKey, numbers: tuple[int, ...], example: Program, program: Program | None) -> None:
        self.family, self.numbers, self.example, self._program = family, numbers, example, program

    def relative(self, numbers: tuple[int, ...]) -> Member:
        return self if numbers == self.numbers else Member(self.family, numbers, self.example, None)

    @property
    def program(self) -> Program:
        if self._program is None:
            self._program = with_numbers(self.example, self.numbers)
        return self._program


def as_member(program: Program) -> Member:
    numbers: list[int] = []
    of_inputs: list[int] = []
    parts = []
    for instruction in program:
        primitive, inputs, params, shape, dtype, demand = instruction[:]
        rest = _without_numbers(primitive, params, shape, of_inputs if primitive is INPUT else numbers)
        parts.append(intrinsics.untracked((primitive, inputs, dtype, demand, rest)))
    return Member(FamilyKey(tuple(parts)), tuple(numbers + of_inputs), program, program)


def short_ones(sizes: tuple[int, ...]) -> tuple[int | None, ...]:
    return tuple([_SHORT.get(n) for n in sizes])


def _without_numbers(primitive: Primitive, params: tuple[Any, ...], shape: Shape, numbers: list[int]) -> Hashable:
    """What is left of a shape and parameters, whose extents, strides and offsets are added to `numbers`."""
    offsets: tuple[int, ...] = ()
    sizes, rest = shape, params
    if primitive in _WITH_LAYOUT:
        extents, strides, offset = params[0][:]
        sizes, offsets, rest = shape + extents + strides, (offset,), params[1:]
    elif primitive is ROLL or primitive is WRAP:
        offsets, rest = params[1:], (params[0], len(params))
    elif primitive is IOTA or primitive is PART:  # the shape among their parameters is the instruction's own
        rest = () if primitive is IOTA else params[:1]
    elif params and isinstance(primitive, Library):
        found: list[int] = []
        rest = _with_integers(params, repeat(int), found)
        sizes += tuple(found)
    numbers += sizes
    numbers += offsets
    return len(shape), short_ones(sizes), rest


def _with_integers(params: tuple[Any, ...], others: Iterator[Any], found: list[int]) -> tuple[Any, ...]:
    """A library call's parameters with others in place of their integers, which are added to `found`."""
    replaced = []
    for x in params:
        if type(x) is int:
            found.append(x)
            x = next(others)
        elif type(x) is tuple:
            x = _with_integers(x, others, found)
        replaced.append(x)
    return tuple(replaced)


def outline_of(operation: Operation) -> int:
    """A number for all of an operation but its `lengths`, which are then known too."""
    if not operation.outline:
        numbers: list[int] = []
        if operation.steps:
            parts: list[Any] = [operation.numbers]
            for step, operands in operation.steps:
                parts.append(outline_of(step))
                parts.append(operands)
                numbers += step.lengths
        else:
            primitive = operation.primitive
            parts = [
                primitive,
                operation.dtype,
                _without_numbers(primitive, operation.params, operation.shape, numbers),
            ]
        key = tuple(parts)
        outline = _OUTLINES.get(key)
        if outline is None:
            outline = _next_outline()
            _OUTLINES.put(key, outline)
        operation.lengths = intrinsics.untracked(tuple(numbers))
        operation.outline = outline
    return operation.outline


def with_numbers(program: Program, numbers: Sequence[int]) -> Program:
    """The member of a program's family that has other numbers."""
    own = iter(numbers)
    computed = [x if x.primitive is INPUT else _renumbered(x, own) for x in program]
    return tuple([_renumbered(x, own) if x.primitive is INPUT else x for x in computed])


def _renumbered(instruction: Instruction, numbers: Iterator[int]) -> Instruction:
    primitive, inputs, params, shape, dtype, demand = instruction
    shape = tuple(islice(numbers, len(shape)))
    if primitive in _WITH_LAYOUT:
        rank = len(params[0].shape)
        params = Layout(tuple(islice(numbers, rank)), tuple(islice(numbers, rank)), next(numbers)), *params[1:]
    elif primitive is ROLL or primitive is WRAP:
        params = params[0], *islice(numbers, len(params) - 1)
    elif primitive is IOTA or primitive is PART:
        params = (shape,) if primitive is IOTA else (params[0], shape, dtype)
    elif isinstance(primitive, Library):
        params = _with_integers(params, numbers, [])
    return Instruction(primitive, inputs, params, shape, dtype, demand)
