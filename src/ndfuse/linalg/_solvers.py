"""Linear systems, inverses, least squares and rank."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import FLOAT64, INT32, INT64, DType
from ndfuse._core.errors import ArgumentError, MatrixError
from ndfuse._ir.bind import bind_several
from ndfuse._ir.primitives.linalg import PSEUDO_INVERSE, SOLVE
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse.linalg._factorizations import singular
from ndfuse.linalg._operands import (
    adjoint,
    cast,
    checked,
    in_double,
    lapack_dtype,
    lapack_matrices,
    linear_system,
    matrices,
)

_NOT_GIVEN: Any = object()


def _solution(a: Any, b: Any, call: str) -> Array:
    x, y = matrices(a, call, square=True), operand(b)
    system = linear_system(x, y, lapack_dtype([x, y], call), call)
    (result,) = checked(SOLVE, system, failure=f"{call}: Singular matrix")
    return result[..., 0] if y.ndim == 1 else result


def inverse(a: Any, call: str) -> Array:
    """`inv`, with errors that name `call`."""
    x = lapack_matrices(a, call, square=True)
    return _solution(x, ops.eye(x.shape[-1], dtype=x.dtype), call)


@gated(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    """The `x` with `a @ x = b`. A `b` with one dimension is a vector, and any other is a matrix or a stack of them."""
    return _solution(a, b, "solve")


@gated(np.linalg.inv)
def inv(a: Any) -> Array:
    """The inverse of a square matrix."""
    return inverse(a, "inv")


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) = b`, after `axes` of `a` are moved to the end."""
    x, y = operand(a), operand(b)
    if axes is not None:
        last = shapes.normalize_axes(axes, x.ndim, "tensorsolve")
        x = ops.transpose(x, [*(k for k in range(x.ndim) if k not in last), *last])
    shape = x.shape[y.ndim :]
    size = prod(shape)
    if x.size != size * size:
        raise MatrixError(
            f"tensorsolve: a {x.shape} must have as many elements in its first {y.ndim} axes as in the rest"
        )
    return ops.reshape(_solution(ops.reshape(x, (size, size)), ops.reshape(y, -1), "tensorsolve"), shape)


def tensorinv(a: Any, ind: int = 2) -> Array:
    """The inverse for `tensordot` over `ind` axes."""
    x, count = operand(a), shapes.as_integer(ind, "tensorinv", "ind")
    if count < 1:
        raise ArgumentError(f"tensorinv: ind must be positive, not {ind}")
    first, rest = x.shape[:count], x.shape[count:]
    return ops.reshape(inverse(ops.reshape(x, (prod(first), prod(rest))), "tensorinv"), rest + first)


def _default_tolerance(a: Array, dtype: DType) -> float:
    return max(a.shape[-2:]) * float(np.finfo(dtype).eps)


def _above(values: Array, relative: Any) -> Array:
    """Which of the descending singular values exceed a fraction of the largest."""
    return values > operand(relative)[..., None] * values[..., :1]


@gated(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Array:
    """The pseudo-inverse, for which singular values up to a fraction of the largest count as zero.

    The fraction is `rcond` or `rtol`: by default 1e-15, and with `rtol=None` the longer side times the precision.
    """
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ArgumentError("pinv: rtol and rcond cannot both be set")
    u, s, vh = singular(x := operand(a), "pinv", vectors=True, hermitian=hermitian)
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else _default_tolerance(x, s.dtype) if rtol is None else rtol
    return _pseudo_inverse(x, u, _reciprocals(s, _above(s, rcond)), vh)


def _pseudo_inverse(a: Array, u: Array, reciprocals: Array, vh: Array) -> Array:
    inverted = ops.matmul(adjoint(vh), reciprocals[..., None] * adjoint(u))
    operands = [ops.broadcast_to(cast(a, inverted.dtype), inverted.mT.shape), inverted]
    return from_node(bind_several(PSEUDO_INVERSE, tuple(map(to_node, operands)))[0])


def _reciprocals(values: Array, kept: Array) -> Array:
    # The inner `where` keeps a division by zero from raising under `errstate`, and out of gradients.
    return ops.where(kept, 1 / ops.where(kept, values, 1), 0)


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    """How many singular values exceed `tol`, or `rtol` times the largest: by default, its rounding error."""
    if tol is not None and rtol is not None:
        raise ArgumentError("matrix_rank: tol and rtol cannot both be set")
    x = operand(A)
    if x.ndim < 2:
        return cast(ops.any(x), INT64)
    (s,) = singular(x, "matrix_rank", vectors=False, hermitian=hermitian)
    if tol is not None:
        return ops.sum(s > operand(tol)[..., None], -1)
    return ops.sum(_above(s, _default_tolerance(x, s.dtype) if rtol is None else rtol), -1)


@gated(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimises `|b - a @ x|`, the squared residuals, and the rank and singular values of `a`.

    The residuals are empty unless `a` has full rank and more rows than columns.
    """
    x, y = operand(a), operand(b)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise MatrixError(f"lstsq: a must be a matrix, and b a vector or matrix as tall, not {x.shape} and {y.shape}")
    dtype = lapack_dtype([x, y], "lstsq")
    real, (m, n) = dtypes.real_dtype(dtype), x.shape
    x, targets = in_double(x), in_double(y[:, None] if y.ndim == 1 else y)
    u, s, vh = singular(x, "lstsq", vectors=True)
    if rcond is None:
        rcond = _default_tolerance(x, FLOAT64)
    elif not 0 < rcond < 1:  # LAPACK's rule
        rcond = 2.0**-53
    kept = _above(s, rcond)
    reciprocals = _reciprocals(s, kept)
    solution = ops.matmul(adjoint(vh), reciprocals[:, None] * ops.matmul(adjoint(u), targets))
    solution = with_derivative_of(solution, lambda: ops.matmul(_pseudo_inverse(x, u, reciprocals, vh), targets))
    rank = ops.sum(kept, dtype=INT32)
    if m > n and rank == n:
        residuals = cast(ops.sum(abs(targets - ops.matmul(x, solution)) ** 2, 0), real)
    else:
        residuals = ops.zeros(0, real)
    return cast(solution[:, 0] if y.ndim == 1 else solution, dtype), residuals, rank, cast(s, real)
