"""Node arithmetic on stacks of matrices, for the derivatives of solvers and factorisations."""

from __future__ import annotations

from functools import reduce

from ndfuse._core.layout import contiguous
from ndfuse._ir import nodes
from ndfuse._ir.node import Node


def product(*factors: Node) -> Node:
    return reduce(nodes.matmul, factors)


def adjoint(a: Node) -> Node:
    return nodes.matrix_transpose(nodes.conjugate(a))


def hermitian_part(a: Node) -> Node:
    return (a + adjoint(a)) * 0.5


def identity(like: Node) -> Node:
    return nodes.cast(nodes.eye(*like.shape[-2:]), like.dtype)


def lower(a: Node, diagonal: int = 0) -> Node:
    return nodes.where(nodes.less(diagonal, nodes.diagonal_numbers(*a.shape[-2:])), 0, a)


def upper(a: Node, diagonal: int = 0) -> Node:
    return nodes.where(nodes.less(nodes.diagonal_numbers(*a.shape[-2:]), diagonal), 0, a)


def only_diagonal(a: Node) -> Node:
    return nodes.where(nodes.eye(*a.shape[-2:]), a, 0)


def as_row(v: Node) -> Node:
    return nodes.reshape(v, (*v.shape[:-1], 1, v.shape[-1]))


def as_factor(number: Node) -> Node:
    """One number for each matrix, shaped to multiply it."""
    return nodes.reshape(number, (*number.shape, 1, 1))


def column_sums(a: Node) -> Node:
    return nodes.sum(a, [len(a.shape) - 2])


def element_sums(a: Node) -> Node:
    return nodes.sum(a, [len(a.shape) - 2, len(a.shape) - 1])


def block(a: Node, rows: slice, columns: slice) -> Node:
    last = len(a.shape) - 1
    return nodes.view(a, contiguous(a.shape).sliced(last - 1, rows).sliced(last, columns))


def padded(a: Node, rows: int, columns: int) -> Node:
    return nodes.embed(a, (*a.shape[:-2], rows, columns), [0] * len(a.shape))


def over_gaps(a: Node, values: Node) -> Node:
    """`a[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    row, on_diagonal = as_row(nodes.cast(values, a.dtype)), nodes.eye(*a.shape[-2:])
    gaps = nodes.where(on_diagonal, 1, row - nodes.matrix_transpose(row))
    return nodes.scale(a, nodes.where(on_diagonal, 0, 1 / gaps))
