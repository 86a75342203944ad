"""Arithmetic on nodes: primitives applied with the broadcasts and special cases that they leave to their callers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import DType
from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.mode import silently
from ndfuse._core.shapes import Shape
from ndfuse._ir import rewrites  # noqa: F401 (it adds its rules to `bind`)
from ndfuse._ir.bind import bind, bind_several, constant
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import PRIMITIVES, Elementwise
from ndfuse._ir.primitives.arithmetic import ADD, SCALE
from ndfuse._ir.primitives.comparison import EQUAL, LESS, WHERE
from ndfuse._ir.primitives.complex_parts import COMPLEX, CONJUGATE, IMAG, REAL
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.primitives.conversion import BITCAST, CAST, REINTERPRET
from ndfuse._ir.primitives.indirect import GATHER, SCATTER, UPDATE
from ndfuse._ir.primitives.movement import CONCAT, CONCAT_MANY, OVERLAY, VIEW
from ndfuse._ir.primitives.reduction import IDENTITIES, REDUCE, SCAN
from ndfuse._ir.primitives.sorting import ARGSORT
from ndfuse._ir.primitives.sources import ALIAS, IOTA, STOP_GRADIENT, SURROGATE

MAX_FUSED_PARTS = 9


def apply(primitive: Elementwise, *operands: Node | complex) -> Node:
    """An elementwise primitive, with broadcasting. Numbers take the dtype of the last node that is not a condition."""
    given = [x for x in operands if isinstance(x, Node)]
    if len(given) == len(operands) and all(x.shape == given[0].shape for x in given):
        return bind(primitive, tuple(given))
    dtype = next((x.dtype for x in reversed(given) if x.dtype != dtypes.BOOL), dtypes.BOOL)
    shape = shapes.broadcast({x.shape for x in given}, primitive.name)
    inputs = [number(x, dtype) if not isinstance(x, Node) else broadcast(x, shape) if x.shape else x for x in operands]
    return bind(primitive, tuple(inputs))


def operate(name: str, *operands: Node | complex) -> Node:
    """`apply`, for the operators of nodes."""
    primitive: Any = PRIMITIVES[name]
    return apply(primitive, *operands)


def where(condition: Node, x: Node | complex, y: Node | complex) -> Node:
    return apply(WHERE, condition, x, y)


def equal(x: Node, y: Node | complex) -> Node:
    return apply(EQUAL, x, y)


def less(x: Node | float, y: Node | float) -> Node:
    """Nodes have no `<`, since a compiled class that has one loses the quick hash of its identity."""
    return apply(LESS, x, y)


def scale(amount: Node, factor: Node | complex) -> Node:
    """A product that is zero wherever either operand is, even if the other is NaN or infinite."""
    return apply(SCALE, amount, factor)


def conjugate(x: Node) -> Node:
    return bind(CONJUGATE, (x,)) if x.dtype.kind == "c" else x


def alias(x: Node) -> Node:
    """A new node with the same value, so that a transform can tell this use of it from others."""
    return bind(ALIAS, (x,))


def stop_gradient(x: Node) -> Node:
    return bind_several(STOP_GRADIENT, (x,))[0]


def surrogate(value: Node, other: Node) -> Node:
    return bind_several(SURROGATE, (value, other))[0]


def number(value: Any, dtype: DType) -> Node:
    return constant(silently(dtype.type, value))


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return broadcast(number(value, dtype), shape)


def iota(shape: Shape) -> Node:
    return bind(IOTA, (), shape)


def diagonal_numbers(rows: int, columns: int) -> Node:
    """The column of each element of a matrix, less its row."""
    return iota((1, columns)) - iota((rows, 1))


def eye(rows: int, columns: int, diagonal: int = 0) -> Node:
    """A boolean matrix that is true on one diagonal."""
    return equal(diagonal_numbers(rows, columns), diagonal)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else bind(CAST, (x,), dtype)


def view(x: Node, layout: Layout) -> Node:
    if layout.shape == x.shape and (layout == contiguous(x.shape) or (not layout.offset and layout.is_contiguous)):
        return x
    if 0 in layout.shape:  # nothing is read, so the base need not be computed or kept
        return bind(VIEW, (number(0, x.dtype),), contiguous(()).broadcast(layout.shape))
    return bind(VIEW, (x,), layout)


def broadcast(x: Node, shape: Shape) -> Node:
    return view(x, contiguous(x.shape).broadcast(shape))


def reshape(x: Node, shape: Shape) -> Node:
    return view(x, contiguous(shape))


def permute(x: Node, axes: Sequence[int]) -> Node:
    return view(x, contiguous(x.shape).permuted(axes))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(len(x.shape)) if axis != source]
    order.insert(destination, source)
    return permute(x, order)


def matrix_transpose(x: Node) -> Node:
    return move_axis(x, len(x.shape) - 1, len(x.shape) - 2)


def section(x: Node, axis: int, start: int, stop: int) -> Node:
    return view(x, contiguous(x.shape).sliced(axis, slice(start, stop)))


def flip(x: Node, axis: int) -> Node:
    return view(x, contiguous(x.shape).sliced(axis, slice(None, None, -1)))


def stacked(operands: Sequence[Node], batched: Sequence[bool], size: int) -> tuple[Node, ...]:
    """The operands, each with a batch axis first. Those that are not `batched` yet are repeated along it."""
    return tuple(x if flag else broadcast(x, (size, *x.shape)) for x, flag in zip(operands, batched, strict=True))


def embed(x: Node, shape: Shape, starts: Sequence[int], fill: Node | None = None) -> Node:
    """Zeros, or a 0-d `fill`, with `x` as the block that begins at some coordinates."""
    if x.shape == shape:
        return x
    box = contiguous(shape)
    for axis, start in enumerate(starts):
        box = box.sliced(axis, slice(start, start + x.shape[axis]))
    around = full(shape, 0, x.dtype) if fill is None else broadcast(fill, shape)
    return bind(OVERLAY, (around, x), box) if x.size else around


def update(base: Node, value: Node, layout: Layout) -> Node:
    """The base with a view's elements replaced by a value that broadcasts to it."""
    return bind(UPDATE, (base, broadcast(value, layout.shape)), layout) if layout.size else base


def gather(base: Node, offsets: Node, layout: Layout) -> Node:
    """The base's elements at the layout's positions plus offsets, which broadcast to it."""
    if not layout.size:
        return full(layout.shape, 0, base.dtype)
    return bind(GATHER, (base, broadcast(offsets, layout.shape)), layout)


def scatter(base: Node, value: Node, offsets: Node, layout: Layout, combiner: Elementwise | None = None) -> Node:
    """The base after a value is written to, or combined with, the elements that `gather` would read."""
    if not layout.size:
        return base
    return bind(SCATTER, (base, broadcast(value, layout.shape), broadcast(offsets, layout.shape)), layout, combiner)


def take_along(x: Node, indices: Node, axis: int) -> Node:
    """The elements at int64 indices along one axis. The indices broadcast to the shape of `x`."""
    strides = list(contiguous(x.shape).strides)
    step, strides[axis] = strides[axis], 0
    return gather(x, indices * step, Layout(x.shape, tuple(strides)))


def argsort(x: Node) -> Node:
    """The stable order along the last axis."""
    return bind(ARGSORT, (x,), True)


def matmul(a: Node, b: Node) -> Node:
    """The product of matrices with the same batch axes. An outer product is elementwise, so that it fuses."""
    return a * b if a.shape[-1] == 1 else bind(MATMUL, (a, b))


def concat(parts: Sequence[Node], axis: int) -> Node:
    filled = tuple(part for part in parts if part.shape[axis]) or (parts[0],)
    if len(filled) == 1:
        return filled[0]
    return bind(CONCAT if len(filled) <= MAX_FUSED_PARTS else CONCAT_MANY, filled, axis)


def reduce(x: Node, combiner: Elementwise, axes: Sequence[int]) -> Node:
    """Fold axes away. Half floats accumulate in float32."""
    if not prod(x.shape[axis] for axis in axes):
        shape = tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
        return full(shape, IDENTITIES[combiner](x.dtype), x.dtype)
    return cast(bind(REDUCE, (cast(x, dtypes.compute_dtype(x.dtype)),), combiner, tuple(sorted(axes))), x.dtype)


def sum(x: Node, axes: Sequence[int]) -> Node:
    return reduce(x, ADD, axes)


def scan(x: Node, combiner: Elementwise, axis: int) -> Node:
    return bind(SCAN, (x,), combiner, axis) if x.shape[axis] > 1 else x


def reinterpret(x: Node, dtype: DType) -> Node:
    """A node of another dtype, and of any shape, that has the same bytes in C order."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtypes.real_dtype(x.dtype) == dtype:
        return concat([reshape(bind(part, (x,)), (*x.shape, 1)) for part in (REAL, IMAG)], len(x.shape))
    if dtype.kind == "c" and dtypes.real_dtype(dtype) == x.dtype and x.size % 2 == 0:
        return bind(COMPLEX, tuple(view(x, Layout((x.size // 2,), (2,), first)) for first in (0, 1)))
    in_registers = all(np.dtype(d).kind in "iuf" and d not in dtypes.HALF for d in (x.dtype, dtype))
    return bind(BITCAST if in_registers and x.dtype.itemsize == dtype.itemsize else REINTERPRET, (x,), dtype)
