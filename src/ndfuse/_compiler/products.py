"""Matrix products that kernels compute: where their operands lie, and which kernels can take one in.

An operand is read through the views that lead to it. So a product of windows, which is a convolution, or of
transposed and merged axes, copies nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

from ndfuse._compiler.costs import MAX_INDEX_STEPS
from ndfuse._compiler.ir import axes_of
from ndfuse._core.layout import contiguous
from ndfuse._graph.index import ZERO, Atom, Axis, Coordinates, Index, of, ravel, unravel
from ndfuse._graph.primitives.movement import VIEW
from ndfuse._graph.program import Program


class Operand(NamedTuple):
    """An element of a stored value. No atom of its index has both the product's term and its row or column."""

    buffer: int
    at: Index


class Product(NamedTuple):
    """The kernel's loops are `batch`, `row` and `column`. The counters of its group are functions of those."""

    position: int
    batch: Axis
    row: Axis
    column: Axis
    term: Axis
    operands: tuple[Operand, ...]
    counters: dict[Atom, Index]

    @property
    def place(self) -> Index:
        """Of the element in the product's own memory."""
        return _flat((self.batch, self.row, self.column))


def _counter(axis: Axis) -> Index:
    return of(axis) if axis.extent > 1 else ZERO


def _flat(axes: Sequence[Axis]) -> Index:
    return ravel(tuple(map(_counter, axes)), contiguous(tuple(axis.extent for axis in axes)).strides)


def order_of_reading(place: Index, axes: Sequence[Axis], size: int) -> list[Axis] | None:
    """The loops from outermost to innermost in a value's memory, if they read all of it once and along its rows."""
    order = sorted(axes, key=lambda axis: -place.coefficient(axis))
    dense = _flat(order)
    is_whole = not place.constant and set(place.terms) == set(dense.terms) and prod(a.extent for a in axes) == size
    return order if is_whole and order[-1:] == list(axes[-1:]) else None


def plan_product(program: Program, position: int, order: Sequence[Axis], stored: Collection[int]) -> Product:
    """The product at a position, in a kernel whose loops walk its memory in some order."""
    (*stack, rows, columns), (left, right) = program[position].shape, program[position].inputs
    extents = prod(stack), rows, columns, program[left].shape[-1]
    batch, row, column, term = (Axis(len(order) + k, n) for k, n in enumerate(extents))
    matrix = unravel(_counter(batch), tuple(stack))
    operands = tuple(
        _operand(program, k, (*matrix, *map(_counter, own)), frozenset(own), stored)
        for k, own in ((left, (row, term)), (right, (term, column)))
    )
    coordinates = unravel(_flat((batch, row, column)), tuple(axis.extent for axis in order))
    return Product(position, batch, row, column, term, operands, dict(zip(order, coordinates, strict=True)))


def _operand(
    program: Program, position: int, at: Coordinates, own: frozenset[Axis], stored: Collection[int]
) -> Operand:
    found = Operand(position, ravel(at, contiguous(program[position].shape).strides))
    while program[position].primitive is VIEW and position not in stored:
        (base,), (layout,) = program[position].inputs, program[position].params
        index = ravel(at, layout.strides, layout.offset)
        if sum(1 for _ in index.atoms()) > 4 * MAX_INDEX_STEPS:
            break
        if not any(own <= axes_of([of(atom)]) for atom, _ in index.terms):
            found = Operand(base, index)
        position, at = base, VIEW.pieces(at, program[base], layout)[0].coordinates
    return found
