"""Matrix products that kernels compute: where their operands lie, and which kernels can take one in.

An operand is read through the views that lead to it. So a product of windows, which is a convolution, or of
transposed and merged axes, copies nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple, TypeVar

from ndfuse._compiler.costs import MAX_INDEX_STEPS
from ndfuse._compiler.ir import Kernel, Op, Store, axes_of, loop_over
from ndfuse._compiler.loops import simplified
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._core.layout import Layout, axis_map, contiguous
from ndfuse._core.shapes import Shape
from ndfuse._core.varying import typical
from ndfuse._ir.index import ZERO, Atom, Axis, Coordinates, Index, of, ravel, unravel
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ADD, MULTIPLY
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.primitives.conversion import CAST
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.program import Instruction, Program

T = TypeVar("T")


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
        """Of the element in the product's own memory, unless it is transposed."""
        return _flat((self.batch, self.row, self.column))


def _counter(axis: Axis) -> Index:
    return of(axis) if axis.extent > 1 else ZERO


def _flat(axes: Sequence[Axis]) -> Index:
    return ravel(tuple(map(_counter, axes)), contiguous(tuple(axis.extent for axis in axes)).strides)


class Reading(NamedTuple):
    """How a kernel's loops walk a product: from the outermost to the innermost in it, or in its transpose."""

    order: Sequence[Axis]
    transposed: bool = False


def find_reading(shape: Shape, at: Coordinates, axes: Sequence[Axis]) -> Reading | None:
    """None unless the loops read each element once, and the last of them runs along rows or columns."""
    for transposed in (False, True) if len(shape) > 1 else (False,):
        place = ravel(_turned(at, transposed), contiguous(_turned(shape, transposed)).strides)
        order = sorted(axes, key=lambda axis: typical(place.coefficient(axis)), reverse=True)
        is_dense = place.constant == 0 and set(place.terms) == set(_flat(order).terms)
        if is_dense and prod(axis.extent for axis in axes) == prod(shape) and order[-1:] == list(axes[-1:]):
            return Reading(order, transposed)
    return None


def _turned(axes: tuple[T, ...], transposed: bool) -> tuple[T, ...]:
    return (*axes[:-2], axes[-1], axes[-2]) if transposed else axes


def plan_product(program: Program, position: int, reading: Reading, stored: Collection[int]) -> Product:
    """A product that is read transposed is computed so, from its operands' transposes."""
    (order, transposed), inputs = reading, program[position].inputs
    *stack, rows, columns = _turned(program[position].shape, transposed)
    extents = prod(stack), rows, columns, program[inputs[0]].shape[-1]
    batch, row, column, term = (Axis(len(order) + k, n) for k, n in enumerate(extents))
    matrix = unravel(_counter(batch), tuple(stack))
    operands = tuple(
        _operand(program, k, _turned((*matrix, *map(_counter, own)), transposed), frozenset(own), stored)
        for k, own in zip(_turned(inputs, transposed), ((row, term), (term, column)), strict=True)
    )
    coordinates = unravel(_flat((batch, row, column)), tuple(axis.extent for axis in order))
    return Product(position, batch, row, column, term, operands, dict(zip(order, coordinates, strict=True)))


def _operand(
    program: Program, position: int, at: Coordinates, own: frozenset[Axis], stored: Collection[int]
) -> Operand:
    found = Operand(position, ravel(at, contiguous(program[position].shape).strides))
    while position not in stored and (program[position].primitive is VIEW or _is_widening(program, position)):
        if program[position].primitive is CAST:
            found = found._replace(buffer=program[position].inputs[0]) if found.buffer == position else found
            (position,) = program[position].inputs
            continue
        (base,), (layout,) = program[position].inputs, program[position].params
        index = ravel(at, layout.strides, layout.offset)
        if len(index.atoms()) > 4 * MAX_INDEX_STEPS:
            break
        if not any(own <= axes_of([of(atom)]) for atom, _ in index.terms):
            found = Operand(base, index)
        position, at = base, VIEW.pieces(at, program[base], layout)[0].coordinates
    return found


def _is_widening(program: Program, position: int) -> bool:
    """Whether it makes float32 of half floats, which a product can do as it reads them."""
    x = program[position]
    return x.primitive is CAST and x.dtype == dtypes.FLOAT32 and program[x.inputs[0]].dtype in dtypes.HALF


def reading_halves(program: Program, offered: Collection[tuple[int, DType]]) -> Program:
    """Let a float32 product of two widened operands read their half floats, if that position and dtype are offered.

    The product of two half floats is exact in float32, so no term changes. Such an instruction's inputs are the half
    floats, and its parameters are their layouts. Casts that nothing else reads are left dead.
    """
    steps = list(program)
    for position, half in offered:
        x = program[position]
        casts, layouts = zip(*(_through_views(program, k) for k in x.inputs), strict=True)
        if all(_is_widening(program, k) for k in casts):
            halves = tuple(program[k].inputs[0] for k in casts)
            if all(program[k].dtype == half for k in halves):
                steps[position] = x._replace(inputs=halves, params=layouts)
    return tuple(steps)


def reads_halves(instruction: Instruction) -> bool:
    """Whether `reading_halves` made it."""
    return instruction.primitive is MATMUL and bool(instruction.params)


def as_view(program: Program, position: int) -> tuple[int, Layout]:
    x = program[position]
    return (x.inputs[0], x.params[0]) if x.primitive is VIEW else (position, contiguous(x.shape))


def _through_views(program: Program, position: int) -> tuple[int, Layout]:
    """As `as_view`, and through views of views as far as one layout can say, as for a transpose of a transpose."""
    base, layout = as_view(program, position)
    while program[base].primitive is VIEW and layout.size and (rows := axis_map(layout, program[base].shape)):
        base, inner = as_view(program, base)
        strides, offset = [0] * len(layout.shape), inner.offset
        for (start, steps), stride in zip(rows, inner.strides, strict=True):
            offset += start * stride
            for axis, step in steps:
                strides[axis] += step * stride
        layout = Layout(layout.shape, tuple(strides), offset)
    return base, layout


def as_reduction(a: Layout, b: Layout, dtype: DType, buffers: Sequence[int]) -> Kernel:
    """A product as an ordinary sum. The buffers are the two operands and the result."""
    shape, wide = (*a.shape[:-1], b.shape[-1]), dtypes.compute_dtype(dtype)
    *axes, depth = (Axis(k, n) for k, n in enumerate((*shape, a.shape[-1])))
    *batch, row, column = (of(axis) for axis in axes)
    ops = (
        Op("load", dtype, detail=buffers[0], at=ravel((*batch, row, of(depth)), a.strides, a.offset)),
        Op("load", dtype, detail=buffers[1], at=ravel((*batch, of(depth), column), b.strides, b.offset)),
        Op("apply", wide, (0, 1), MULTIPLY, ()),
        Op("reduce", wide, (2,), ADD, False, loops=(loop_over(depth),)),
        Op("apply", dtype, (3,), CAST, (dtype,)),
    )
    kept = ops if depth.extent else (Op("literal", dtype, detail=0),)
    store = Store(buffers[2], ravel((*batch, row, column), contiguous(shape).strides), len(kept) - 1)
    kernel = Kernel(tuple(loop_over(axis) for axis in axes if axis.extent > 1), kept, (store,))
    single: dict[Atom, Index] = {axis: ZERO for axis in axes if axis.extent == 1}
    return simplified(kernel.mapped(lambda index: index.substitute(single), lambda loops: loops))


def epilogue_ends(program: Program, products: Collection[int], stored: Collection[int]) -> set[int]:
    """For each product, the last elementwise value through which all else reads it, to be stored in its place."""
    readers = Counter(k for instruction in program for k in instruction.inputs)
    sources: dict[int, int] = {}  # the product that each value of an epilogue comes from
    loose: Counter[int] = Counter()  # for each product, the reads of its epilogue from outside it
    ends: dict[int, int] = {}
    for position, (primitive, inputs, params, _, dtype, _) in enumerate(program if products else ()):
        is_reshape = primitive is VIEW and params[0].is_contiguous and params[0].size == program[inputs[0]].size
        if position in products:
            source = position
        elif (is_reshape or isinstance(primitive, Elementwise)) and any(k in sources for k in inputs):
            source = max(sources[k] for k in inputs if k in sources)
            loose[source] -= sum(sources.get(k) == source for k in inputs)
            if not (loose[source] or is_reshape) and dtype.itemsize <= program[source].dtype.itemsize:
                ends[source] = position
        else:
            continue
        sources[position] = source
        loose[source] += readers[position] + (position in stored)
    return set(ends.values())
