"""Take the numbers out of a kernel, so that one piece of machine code serves every size, offset and stride."""

from __future__ import annotations

from typing import NamedTuple

from ndfuse._compiler.ir import Kernel, Loop, Op, Store
from ndfuse._ir.index import ZERO, Atom, Axis, Index, Lookup, Quotient, Scaled, Step


class Generic(NamedTuple):
    """A kernel whose axes, buffers and scalars are numbered from 0, and the arguments that make it the original."""

    kernel: Kernel
    numbers: tuple[int, ...]
    buffers: tuple[int, ...]
    scalars: tuple[int, ...]
    axes: dict[Axis, Axis]


def anonymous(kernel: Kernel) -> tuple[Kernel, tuple[int, ...], tuple[int, ...]]:
    """The kernel with its buffers and its scalars each numbered from 0, and the names that those had.

    The turns of a loop, and the layers of a network, differ in nothing else.
    """
    buffers: dict[int, int] = {}
    scalars: dict[int, int] = {}
    ops = list(kernel.ops)
    for position, op in enumerate(ops):
        if op.kind in ("load", "scalar"):
            names = buffers if op.kind == "load" else scalars
            ops[position] = tuple.__new__(Op, (*op[:4], names.setdefault(op.detail, len(names)), *op[5:]))
    stores = tuple([Store(buffers.setdefault(store.buffer, len(buffers)), *store[1:]) for store in kernel.stores])
    return Kernel(kernel.loops, tuple(ops), stores, kernel.ordered), tuple(buffers), tuple(scalars)


def generalized(kernel: Kernel, short_strides: frozenset[tuple[Axis, int]] = frozenset()) -> Generic:
    """Only coefficients of 1 and -1 stay in the code, and those listed in `short_strides`.

    Equal numbers are not shared, since a coincidence between sizes would make another kernel. The exception is a
    stride that several loads of a buffer have in common, as the taps of a stencil do.
    """
    numbers: list[int] = []
    axes = {loop.axis: Axis(n, 0) for n, loop in enumerate(loop for nest in kernel.nests() for loop in nest)}
    atoms: dict[Atom, Atom] = dict(axes.items())
    nests: dict[tuple[Loop, ...], tuple[Loop, ...]] = {}
    buffer_of = {op.at: op.detail for op in kernel.ops if op.kind == "load"}
    strides: dict[tuple[int, Atom, int], tuple[Atom, int]] = {}

    def argument(atom: Atom | None, number: int) -> tuple[Atom, int]:
        numbers.append(number)
        return Scaled(atom, len(numbers) - 1), 1

    def generic_atom(atom: Atom) -> Atom:
        if atom not in atoms:
            if isinstance(atom, Step):
                atoms[atom] = Step(generic_index(atom.operand))
            elif isinstance(atom, Quotient):
                atoms[atom] = Quotient(generic_index(atom.operand), generic_index(atom.divisor))
            elif isinstance(atom, Lookup):
                return Lookup(atom.position, ZERO)
        return atoms[atom]

    def generic_index(index: Index) -> Index:
        if index.constant in (0, 1) and len(index.terms) == 1 and isinstance(index.terms[0][0], Step):
            ((step, sign),) = index.terms
            if abs(sign) == 1:  # a guard, which stays equal to its twins so that it is tested once
                return Index(index.constant, ((generic_atom(step), sign),))
        terms = [argument(None, index.constant)]
        for atom, factor in index.terms:
            literal = factor in (1, -1) or (atom, factor) in short_strides
            if not literal and index in buffer_of:
                key = buffer_of[index], atom, factor
                terms.append(strides.get(key) or strides.setdefault(key, argument(generic_atom(atom), factor)))
            else:
                terms.append((generic_atom(atom), factor) if literal else argument(generic_atom(atom), factor))
        return Index(0, tuple(terms))

    def generic_nest(nest: tuple[Loop, ...]) -> tuple[Loop, ...]:
        if nest not in nests:
            nests[nest] = tuple(Loop(axes[axis], tuple(map(generic_index, stops))) for axis, stops in nest)
        return nests[nest]

    generic, buffers, scalars = anonymous(kernel.mapped(generic_index, generic_nest))
    periods = {period: generic_index(period) for period in {op.period for op in generic.ops} - {ZERO}}
    ops = tuple(op._replace(period=periods[op.period]) if op.period in periods else op for op in generic.ops)
    return Generic(generic._replace(ops=ops), tuple(numbers), buffers, scalars, axes)
