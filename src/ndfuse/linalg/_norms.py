"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import direct_calls
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, MatrixError, ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand
from ndfuse.linalg._factorizations import singular, slogdet
from ndfuse.linalg._operands import cast, in_double, lapack_matrices
from ndfuse.linalg._solvers import inverse


def _inexact(a: Any) -> Array:
    x = operand(a)
    return cast(x, dtypes.inexact_dtype(x.dtype))


def _of_vectors(x: Array, order: Any, axes: tuple[int, ...], call: str) -> Array:
    if isinstance(order, str | tuple):
        raise ArgumentError(f"{call}: invalid norm order {order!r} for vectors")
    real, order = dtypes.real_dtype(x.dtype), None if order is None else float(order)
    x = cast(x, dtypes.compute_dtype(x.dtype))
    if order is None or order == 2:
        squares = ops.real(x) ** 2 + ops.imag(x) ** 2 if dtypes.is_complex(x.dtype) else x * x
        result = ops.sqrt(ops.sum(squares, axes))
    elif order == inf:
        result = ops.max(abs(x), axes) if x.size else ops.sum(abs(x), axes)
    elif order == -inf:
        result = ops.min(abs(x), axes)
    elif order == 0:
        result = ops.sum(x != 0, axes)
    elif order == 1:
        result = ops.sum(abs(x), axes)
    else:
        result = ops.sum(abs(x) ** order, axes) ** (1 / order)
    return cast(result, real)


def _of_matrices(x: Array, order: Any, axes: tuple[int, ...], call: str) -> Array:
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, axes, call)
    x = ops.moveaxis(x, axes, (-2, -1))
    if order in (2, -2, "nuc"):
        (values,) = singular(x, call, vectors=False)
        return _of_vectors(values, 1 if order == "nuc" else order * inf, (-1,), call)
    if order in (1, -1, inf, -inf):
        return _of_vectors(_of_vectors(x, 1, (-2 if abs(order) == 1 else -1,), call), order * inf, (-1,), call)
    if isinstance(order, tuple) and len(order) == 2:
        return _of_vectors(_of_vectors(x, order[0], (-2,), call), order[1], (-1,), call)
    raise ArgumentError(f"{call}: invalid norm order {order!r} for matrices")


def _with_axes(result: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    return ops.expand_dims(result, axes) if keepdims and axes else result


@gated(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The p-norm over some axes, or all. Order 0 counts the elements that are not zero."""
    x = _inexact(x)
    axes = shapes.normalize_axes(axis, x.ndim, "vector_norm")
    return _with_axes(_of_vectors(x, ord, axes, "vector_norm"), axes, keepdims)


@gated(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """A norm over the last two axes: "fro", "nuc", ±1, ±2, ±inf, or `(p, q)` for the q-norm of the columns' p-norms."""
    x = _inexact(x)
    axes = shapes.normalize_axes((-2, -1), x.ndim, "matrix_norm")
    return _with_axes(_of_matrices(x, ord, axes, "matrix_norm"), axes, keepdims)


@gated(np.linalg.norm, direct=direct_calls.Length())
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """`vector_norm` over one axis, or `matrix_norm` over two. With no order and no axis, the 2-norm of all elements."""
    x = _inexact(x)
    axes = shapes.normalize_axes(axis, x.ndim, "norm")
    if len(axes) == 1 or (axis is None and ord is None):
        return _with_axes(_of_vectors(x, ord, axes, "norm"), axes, keepdims)
    if len(axes) == 2:
        return _with_axes(_of_matrices(x, ord, axes, "norm"), axes, keepdims)
    raise ShapeError(f"norm: it takes one axis or two, not the axes {axes} of the shape {x.shape}")


@gated(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Array:
    """The condition number in a matrix norm, by default the 2-norm. That of a singular matrix is infinite."""
    by_singular_values = p in (None, 2, -2)
    a = lapack_matrices(x, "cond", square=not by_singular_values)
    if 0 in a.shape[-2:]:
        raise MatrixError(f"cond: it is not defined on empty arrays, and the shape is {a.shape}")
    if by_singular_values:
        (values,) = singular(a, "cond", vectors=False)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        wide = in_double(a)
        is_singular = slogdet(wide).sign == 0
        inverted = inverse(ops.where(is_singular[..., None, None], ops.eye(a.shape[-1]), wide), "cond")
        ratio = _of_matrices(wide, p, (-2, -1), "cond") * _of_matrices(inverted, p, (-2, -1), "cond")
        ratio = cast(ops.where(is_singular, np.nan, ratio), dtypes.real_dtype(a.dtype))
    return ops.where(ops.isnan(ratio) & ~ops.any(ops.isnan(a), (-2, -1)), inf, ratio)[()]
