"""Working through any number of rows with the same plans and kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._numpy.indexing.advanced_indexing import take_found


def in_blocks(function: Callable[..., Sequence[Array]], size: int, *columns: Array) -> list[Array]:
    """`function` of columns that are not empty, `size` rows at a time. The last row fills up the last block.

    Memory stays bounded, and every call has the same shapes, so it is planned and compiled once.
    """
    count, blocks = len(columns[0]), []
    ops.eval(columns)
    for start in range(0, count, size):
        rows = ops.minimum(ops.arange(size) + start, count - 1)
        ops.eval(block := [take_found(column, rows) for column in columns])
        blocks.append(function(*block))
        ops.eval(blocks[-1])
    return [ops.concatenate(parts)[:count] for parts in zip(*blocks, strict=True)]
