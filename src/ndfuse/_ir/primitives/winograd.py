"""Winograd's form of a 3 x 3 convolution: a tile of 2 x 2 results takes 16 multiplications in place of 36.

Each result still depends only on its own window, and all the factors are powers of two.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.node import Node

Grid = Sequence[Sequence[Node]]


def winograd_maps(padded: Node, filters: Node) -> Node:
    """For images (examples, rows, columns, inputs) of even sizes, and filters (3, 3, inputs, outputs)."""
    (examples, height, width, inputs), outputs = padded.shape, filters.shape[-1]
    tiles = examples, height // 2 - 1, width // 2 - 1
    count = tiles[0] * tiles[1] * tiles[2]

    taps = contiguous(filters.shape)
    tap = Layout(taps.shape[2:], taps.strides[2:])
    weights = [[nodes.view(filters, tap._replace(offset=(3 * i + j) * tap.size)) for j in range(3)] for i in range(3)]
    right = _filled(
        (16, inputs, outputs), _both_ways(_of_taps, weights), lambda i, j: tap._replace(offset=(4 * i + j) * tap.size)
    )

    pixels = [[nodes.view(padded, _every_other(padded.shape, tiles, i, j)) for j in range(4)] for i in range(4)]
    plane = contiguous((*tiles, inputs))
    left = _filled(
        (16, count, inputs),
        _both_ways(_of_pixels, pixels),
        lambda i, j: plane._replace(offset=(4 * i + j) * plane.size),
    )

    products, part = nodes.matmul(left, right), contiguous((*tiles, outputs))
    sums = [[nodes.view(products, part._replace(offset=(4 * i + j) * part.size)) for j in range(4)] for i in range(4)]
    shape = examples, height - 2, width - 2, outputs
    return _filled(shape, _both_ways(_of_products, sums), lambda i, j: _every_other(shape, tiles, i, j))


def _of_taps(a: Node, b: Node, c: Node) -> list[Node]:
    return [a, (a + c + b) * 0.5, (a + c - b) * 0.5, c]


def _of_pixels(a: Node, b: Node, c: Node, d: Node) -> list[Node]:
    return [a - c, b + c, c - b, b - d]


def _of_products(a: Node, b: Node, c: Node, d: Node) -> list[Node]:
    return [a + b + c, b - c - d]


def _both_ways(transform: Callable[..., list[Node]], grid: Grid) -> Grid:
    """Along the columns, and then along the rows."""
    columns = [transform(*column) for column in zip(*grid, strict=True)]
    return [transform(*row) for row in zip(*columns, strict=True)]


def _every_other(shape: Shape, tiles: Shape, row: int, column: int) -> Layout:
    """One place of each tile."""
    example, down, across, channel = contiguous(shape).strides
    return Layout((*tiles, shape[-1]), (example, 2 * down, 2 * across, channel), row * down + column * across)


def _filled(shape: Shape, grid: Grid, region: Callable[[int, int], Layout]) -> Node:
    """Writes that fill an array are one kernel, so the values of a grid share their sums."""
    whole = nodes.full(shape, 0, grid[0][0].dtype)
    for i, j in product(range(len(grid)), repeat=2):
        whole = nodes.update(whole, grid[i][j], region(i, j))
    return whole
