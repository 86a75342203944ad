"""Winograd's form of a 3 x 3 convolution: a tile of 2 x 2 results takes 16 multiplications in place of 36.

Each result still depends only on its own window, and all the factors are powers of two.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import prod

from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.node import Node

Grid = Sequence[Sequence[Node]]
Regions = Callable[[int, int], Layout]  # by row and column


def winograd_maps(padded: Node, filters: Node) -> Node:
    """For images (examples, rows, columns, inputs) of even sizes, and filters (3, 3, inputs, outputs)."""
    (examples, height, width, inputs), outputs = padded.shape, filters.shape[-1]
    tiles = examples, height // 2 - 1, width // 2 - 1

    taps = _both_ways(_of_taps, _grid(filters, 3, partial(_plane, (inputs, outputs), 3)))
    right = _filled((16, inputs, outputs), taps, partial(_plane, (inputs, outputs), 4))

    pixels = _both_ways(_of_pixels, _grid(padded, 4, partial(_every_other, padded.shape, tiles)))
    left = _filled((16, prod(tiles), inputs), pixels, partial(_plane, (*tiles, inputs), 4))

    sums = _both_ways(_of_products, _grid(nodes.matmul(left, right), 4, partial(_plane, (*tiles, outputs), 4)))
    shape = examples, height - 2, width - 2, outputs
    return _filled(shape, sums, partial(_every_other, shape, tiles))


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


def _plane(shape: Shape, side: int, row: int, column: int) -> Layout:
    """One of `side` by `side` arrays of a shape that follow each other."""
    return contiguous(shape)._replace(offset=(side * row + column) * prod(shape))


def _every_other(shape: Shape, tiles: Shape, row: int, column: int) -> Layout:
    """One place of each tile."""
    example, down, across, channel = contiguous(shape).strides
    return Layout((*tiles, shape[-1]), (example, 2 * down, 2 * across, channel), row * down + column * across)


def _grid(x: Node, side: int, region: Regions) -> Grid:
    return [[nodes.view(x, region(row, column)) for column in range(side)] for row in range(side)]


def _filled(shape: Shape, grid: Grid, region: Regions) -> Node:
    """Writes that fill an array are one kernel, so the values of a grid share their sums."""
    whole = nodes.full(shape, 0, grid[0][0].dtype)
    for i, j in product(range(len(grid)), repeat=2):
        whole = nodes.update(whole, grid[i][j], region(i, j))
    return whole
