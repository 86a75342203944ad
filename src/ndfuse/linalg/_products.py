"""Chains and powers of matrices, and the Array API's stricter forms of the top-level products."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.errors import ArgumentError, MatrixError, ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import deliver
from ndfuse.linalg._operands import matrices
from ndfuse.linalg._solvers import inverse


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors along an axis, which have three components."""
    a, b = operand(x1), operand(x2)
    if any(x.shape[shapes.normalize_axis(axis, x.ndim, "cross")] != 3 for x in (a, b)):
        raise ShapeError(f"cross: axis {axis} must have length 3, but the shapes are {a.shape} and {b.shape}")
    return ops.cross(a, b, axis=axis)


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """A view of a diagonal of the last two axes."""
    return ops.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum along a diagonal of the last two axes."""
    return ops.trace(x, offset, -2, -1, dtype)


def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes swapped."""
    return ops.matrix_transpose(x)


def outer(x1: Any, x2: Any, /) -> Array:
    """The outer product of two vectors."""
    a, b = operand(x1), operand(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"outer: the arrays must be one-dimensional, but their shapes are {a.shape} and {b.shape}")
    return ops.outer(a, b)


def matrix_power(a: Any, n: int) -> Array:
    """A square matrix to an integer power, by repeated squaring. A negative power inverts it first."""
    x, n = matrices(a, "matrix_power", square=True), shapes.as_integer(n, "matrix_power", "the exponent")
    if n == 0:
        return ops.copy(ops.broadcast_to(ops.eye(x.shape[-1], dtype=x.dtype), x.shape), "C")
    square, n, result = inverse(x, "matrix_power") if n < 0 else x, abs(n), None
    while n > 1:
        if n % 2:
            result = square if result is None else result @ square
        square, n = square @ square, n // 2
    return square if result is None else result @ square


@gated(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Array:
    """The product of a chain of matrices, in the order with the fewest multiplications. The ends may be vectors."""
    chain = [operand(x) for x in arrays]
    if len(chain) < 2:
        raise ArgumentError(f"multi_dot: it needs at least two arrays, not {len(chain)}")
    if len(chain) == 2:
        return ops.dot(chain[0], chain[1], out)
    listed = ", ".join(str(x.shape) for x in chain)
    if any(x.ndim != 2 for x in chain[1:-1]) or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        raise MatrixError(f"multi_dot: the arrays must be two-dimensional, or vectors at the ends, not {listed}")
    if any(x.shape[-1] != len(y) for x, y in pairwise(chain)):
        raise ShapeError(f"multi_dot: the shapes {listed} are not aligned")
    sides = [(1, *chain[0].shape)[-2], *map(len, chain[1:]), (*chain[-1].shape, 1)[1]]
    return deliver(_multiply_chain(chain, _best_splits(sides), 0, len(chain)), out, "multi_dot")


def _best_splits(sides: Sequence[int]) -> dict[tuple[int, int], int]:
    """Where to split each run of a chain whose matrix `k` has the shape `sides[k : k + 2]`."""
    costs, splits = {(k, k + 1): 0 for k in range(len(sides) - 1)}, {}
    for length in range(2, len(sides)):
        for start in range(len(sides) - length):
            stop = start + length
            costs[start, stop], splits[start, stop] = min(
                (costs[start, k] + costs[k, stop] + sides[start] * sides[k] * sides[stop], k)
                for k in range(start + 1, stop)
            )
    return splits


def _multiply_chain(chain: Sequence[Array], splits: dict[tuple[int, int], int], start: int, stop: int) -> Array:
    if stop - start == 1:
        return chain[start]
    middle = splits[start, stop]
    return _multiply_chain(chain, splits, start, middle) @ _multiply_chain(chain, splits, middle, stop)
