"""Identity, diagonal, triangular and Vandermonde matrices. Each is a test on positions, so none need be stored."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.gate import small_result
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BOOL, INT64
from ndfuse._core.errors import ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, check_device, copy, operand
from ndfuse._numpy.creation.creation import iota, zeros
from ndfuse._numpy.elementwise.broadcasting import promote
from ndfuse._numpy.shapes.joining import concatenate
from ndfuse._numpy.shapes.views import diagonal, ravel, with_axes

__all__ = ["diag", "diagflat", "eye", "identity", "tri", "tril", "triu", "vander"]


def _shape(rows: Any, columns: Any, call: str) -> shapes.Shape:
    return shapes.as_shape((rows, rows if columns is None else columns), call)


def _diagonal_columns(shape: shapes.Shape, k: Any, call: str) -> tuple[Array, Array]:
    """Each element's column, and the column at which diagonal `k` crosses each row."""
    rows, columns = shape
    offset = min(max(shapes.as_integer(k, call, "k"), -rows - 1), columns + 1)
    return iota((1, columns)), iota((rows, 1)) + offset


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    """A matrix with ones on diagonal `k`, and zeros elsewhere."""
    check_device(device)
    shape, dtype = _shape(N, M, "eye"), dtypes.as_dtype(float if dtype is None else dtype)
    if (small := small_result(shape[0] * shape[1], np.eye, *shape, k, dtype, order)) is not None:
        return small
    column, crossing = _diagonal_columns(shape, k, "eye")
    return astype(column == crossing, dtype, order)


def identity(n: int, dtype: Any = None) -> Array:
    """The square identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Array:
    """A matrix with ones on and below diagonal `k`, and zeros above."""
    column, crossing = _diagonal_columns(_shape(N, M, "tri"), k, "tri")
    return astype(column <= crossing, dtype, "C")


def _lower_mask(x: Array, k: int) -> Array:
    return tri(x.shape[-2:][0], x.shape[-1], k, BOOL)


@gated(np.tril)
def tril(m: Any, k: int = 0) -> Array:
    """A copy of each matrix with zeros above diagonal `k`."""
    x = with_axes(m, 1, "tril")
    return ops.where(_lower_mask(x, shapes.as_integer(k, "tril", "k")), x, x.dtype.type(0))


@gated(np.triu)
def triu(m: Any, k: int = 0) -> Array:
    """A copy of each matrix with zeros below diagonal `k`."""
    x = with_axes(m, 1, "triu")
    return ops.where(_lower_mask(x, shapes.as_integer(k, "triu", "k") - 1), x.dtype.type(0), x)


def diag(v: Any, k: int = 0) -> Array:
    """Diagonal `k` of a matrix, as a read-only view; or the square matrix that has a vector there."""
    x, k = operand(v), shapes.as_integer(k, "diag", "k")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"diag: the array must be 1- or 2-dimensional, but its shape is {x.shape}")
    side = len(x) + abs(k)
    if (small := small_result(side * side, np.diag, x, k)) is not None:
        return small
    line = concatenate([x, zeros(abs(k), x.dtype)])
    return ops.where(eye(side, k=k, dtype=BOOL), line[:, None] if k > 0 else line, x.dtype.type(0))


def diagflat(v: Any, k: int = 0) -> Array:
    """The square matrix that has the flattened elements on diagonal `k`."""
    return diag(ravel(v), k)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the powers of a vector, from `N - 1` down to 0, or up if `increasing`."""
    x = operand(x)
    if x.ndim != 1:
        raise ShapeError(f"vander: the array must be 1-dimensional, but its shape is {x.shape}")
    _, columns = _shape(len(x), N, "vander")
    factors = ops.where(iota((columns,)) == 0, 1, astype(x, promote([x.dtype, INT64]))[:, None])
    powers = ops.cumprod(factors, axis=1)
    return copy(powers if increasing else powers[:, ::-1], "C")
