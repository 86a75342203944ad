"""Gathers and scatters of rows, at indices that a pattern has checked."""

from __future__ import annotations

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._core.dtypes import INT64
from ndfuse._core.layout import Layout
from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.arithmetic import ADD


def _region(indices: Node, width: int) -> tuple[Node, Layout]:
    offsets = nodes.reshape(nodes.cast(indices, INT64), (indices.size, 1))
    return offsets if width == 1 else offsets * width, Layout((indices.size, width), (0, 1))


def rows_at(matrix: Node, indices: Node) -> Node:
    return nodes.gather(matrix, *_region(indices, matrix.shape[1]))


def rows_summed(matrix: Node, indices: Node, length: int) -> Node:
    """`length` rows, each the sum of the matrix's rows that have its index."""
    width = matrix.shape[1]
    return nodes.scatter(nodes.full((length, width), 0, matrix.dtype), matrix, *_region(indices, width), ADD)


def summed(values: Array, indices: Array, length: int) -> Array:
    """`rows_summed`, for a vector."""
    return from_node(nodes.reshape(rows_summed(to_node(values[:, None]), to_node(indices), length), (length,)))
