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
from ndfuse._graph.bind import bind, constant
from ndfuse._graph.node import Node
from ndfuse._graph.primitive import PRIMITIVES, Elementwise
from ndfuse._graph.primitives.complex_parts import COMPLEX, IMAG, REAL
from ndfuse._graph.primitives.conversion import BITCAST, CAST, REINTERPRET
from ndfuse._graph.primitives.indirect import UPDATE
from ndfuse._graph.primitives.movement import CONCAT, CONCAT_MANY, VIEW
from ndfuse._graph.primitives.reduction import IDENTITIES, REDUCE, SCAN
from ndfuse._graph.primitives.sources import ALIAS

MAX_FUSED_PARTS = 9


def apply(primitive: Elementwise, *operands: Node | complex) -> Node:
    """An elementwise primitive, with broadcasting. Numbers take the dtype of the last node that is not a condition."""
    given = [x for x in operands if isinstance(x, Node)]
    dtype = next((x.dtype for x in reversed(given) if x.dtype != dtypes.BOOL), dtypes.BOOL)
    shape = shapes.broadcast({x.shape for x in given}, primitive.name)
    inputs = [number(x, dtype) if not isinstance(x, Node) else broadcast(x, shape) if x.shape else x for x in operands]
    return bind(primitive, tuple(inputs))


def operate(name: str, *operands: Node | complex) -> Node:
    """`apply`, for the operators of nodes."""
    primitive: Any = PRIMITIVES[name]
    return apply(primitive, *operands)


def alias(x: Node) -> Node:
    """A new node with the same value, so that a transform can tell this use of it from others."""
    return bind(ALIAS, (x,))


def number(value: Any, dtype: DType) -> Node:
    return constant(silently(dtype.type, value))


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return broadcast(number(value, dtype), shape)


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


def update(base: Node, value: Node, layout: Layout) -> Node:
    """The base with a view's elements replaced by a value that broadcasts to it."""
    return bind(UPDATE, (base, broadcast(value, layout.shape)), layout) if layout.size else base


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
