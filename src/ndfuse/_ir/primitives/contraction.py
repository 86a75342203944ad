"""Matrix products. They stay whole nodes, so that a back end can choose between a library and generated code."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ndfuse._core.dtypes import FLOAT32, HostArray, is_floating
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.rules import chain


def _matmul_reference(a: HostArray, b: HostArray, out: HostArray | None = None) -> HostArray:
    if a.itemsize == 2 and is_floating(a.dtype):
        return np.asarray(a.astype(FLOAT32) @ b.astype(FLOAT32), a.dtype)
    return np.matmul(a, b, out)


def _jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node | None]) -> Node | None:
    (a, b), (of_a, of_b) = inputs, tangents
    return chain.total(of_a and nodes.matmul(of_a, b), of_b and nodes.matmul(a, of_b))


def is_turned(x: Node) -> bool:
    """Whether a matrix is a view whose columns lie in memory as rows would."""
    return x.primitive is VIEW and x.params[0].strides[-2] == 1 < x.params[0].strides[-1]


def _transpose(cotangent: Node, inputs: Sequence[Node], k: int) -> Node:
    """The cotangent of a transposed view is made in the order of that view's base, which is where it goes next."""
    if is_turned(inputs[k]):
        turned = nodes.matrix_transpose(cotangent)
        return nodes.matrix_transpose(nodes.matmul(turned, inputs[0]) if k else nodes.matmul(inputs[1], turned))
    other = nodes.matrix_transpose(inputs[1 - k])
    return nodes.matmul(other, cotangent) if k else nodes.matmul(cotangent, other)


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int) -> Node:
    """Against a shared matrix, the examples become more rows of one product."""
    a, b = inputs
    if all(batched):
        return nodes.matmul(a, b)
    if batched[1]:
        return nodes.matrix_transpose(_batch([nodes.matrix_transpose(x) for x in (b, a)], (True, False), size))
    *stack, rows, inner = a.shape[1:]
    tall = nodes.reshape(nodes.move_axis(a, 0, len(stack)), (*stack, size * rows, inner))
    return nodes.move_axis(nodes.reshape(nodes.matmul(tall, b), (*stack, size, rows, b.shape[-1])), len(stack), 0)


# Both operands have the same dtype and batch axes, and two more.
MATMUL = Library(
    "matmul",
    _matmul_reference,
    lambda a, b: ((*a.shape[:-1], b.shape[-1]), a.dtype),
    direct=lambda shape, dtype: np.ndarray.dot if len(shape) == 2 and dtype.char in "fdFD" else None,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    takes_out=True,
)
