"""Families of programs, which differ only in their lengths, strides and offsets, and so may share a plan."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, compress, islice
from operator import itemgetter
from typing import Any, NamedTuple

from ndfuse._core.layout import Layout
from ndfuse._ir.primitive import Library, Primitive
from ndfuse._ir.primitives.indirect import GATHER, SCATTER, UPDATE
from ndfuse._ir.primitives.movement import OVERLAY, ROLL, VIEW
from ndfuse._ir.primitives.periodic import WRAP
from ndfuse._ir.primitives.sources import IOTA, PART
from ndfuse._ir.program import Instruction, Program

# Kernels are written for extents and strides this short, such as those of colours and coordinates.
_SHORT = {n: n for n in range(-4, 5)}
_WITH_LAYOUT = frozenset({VIEW, GATHER, UPDATE, SCATTER, OVERLAY})


class Member(NamedTuple):
    """A program as its family and its numbers: first the extents and strides, and then the offsets."""

    family: Hashable
    numbers: tuple[int, ...]


def as_member(program: Program) -> Member:
    # `zip(*program)` would make an iterator for each instruction, and so start the garbage collector.
    primitives, inputs, params, shapes, dtypes, demands = [tuple(map(itemgetter(k), program)) for k in range(6)]
    sizes, offsets = list(chain.from_iterable(shapes)), []
    forms: list[Hashable] = []  # what is left of the parameters
    for primitive, own in compress(zip(primitives, params, strict=True), params):
        if primitive in _WITH_LAYOUT:
            shape, strides, offset = own[0]
            sizes += shape + strides
            offsets.append(offset)
            forms.append((len(shape), own[1:]))
        elif primitive is ROLL or primitive is WRAP:
            offsets += own[1:]
            forms.append(own[0])
        elif isinstance(primitive, Library):
            sizes += [x for x in own if type(x) is int]
            forms.append(tuple([int if type(x) is int else x for x in own]))
        else:  # the shape among the parameters of these two is the instruction's own
            forms.append(() if primitive is IOTA else own[0] if primitive is PART else own)
    ranks, classes = tuple(map(len, shapes)), tuple(map(_SHORT.get, sizes))
    return Member((primitives, inputs, dtypes, demands, ranks, tuple(forms), classes), (*sizes, *offsets))


def family(program: Program) -> Hashable:
    return as_member(program).family


def with_numbers(program: Program, numbers: Sequence[int]) -> Program:
    """The member of a program's family that has other numbers."""
    sizes = iter(numbers)
    shapes = [tuple(islice(sizes, len(x.shape))) for x in program]
    count = sum(1 if x.primitive in _WITH_LAYOUT else len(x.params) - 1 for x in program if _has_offsets(x.primitive))
    offsets = iter(numbers[len(numbers) - count :])
    return tuple(
        x._replace(shape=shape, params=_params(x._replace(shape=shape), sizes, offsets))
        for x, shape in zip(program, shapes, strict=True)
    )


def _has_offsets(primitive: Primitive) -> bool:
    return primitive in _WITH_LAYOUT or primitive is ROLL or primitive is WRAP


def _params(instruction: Instruction, sizes: Iterator[int], offsets: Iterator[int]) -> tuple[Any, ...]:
    primitive, _, own, shape, dtype, _ = instruction
    if primitive in _WITH_LAYOUT:
        rank = len(own[0].shape)
        return Layout(tuple(islice(sizes, rank)), tuple(islice(sizes, rank)), next(offsets)), *own[1:]
    if primitive is ROLL or primitive is WRAP:
        return own[0], *islice(offsets, len(own) - 1)
    if isinstance(primitive, Library):
        return tuple([next(sizes) if type(x) is int else x for x in own])
    return (shape,) if primitive is IOTA else (own[0], shape, dtype) if primitive is PART else own
