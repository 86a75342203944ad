"""What the functions of `linalg` ask of their matrices, and how they report a failure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import FLOAT64, DType
from ndfuse._core.errors import DTypeError, MatrixError, ShapeError
from ndfuse._ir.primitive import Library
from ndfuse._numpy.calls import library
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import promote
from ndfuse._numpy.products.products import conjugated


def matrices(a: Any, call: str, *, square: bool = False) -> Array:
    """An argument that must be a matrix or a stack of them."""
    x = operand(a)
    if x.ndim < 2:
        raise MatrixError(f"{call}: the array must be at least two-dimensional, but its shape is {x.shape}")
    if square and x.shape[-1] != x.shape[-2]:
        raise MatrixError(f"{call}: the last two dimensions must be square, but the shape is {x.shape}")
    return x


def lapack_dtype(arrays: Sequence[Array], call: str) -> DType:
    """NumPy's rule: integers count as float64, and half floats are refused."""
    for x in arrays:
        if x.dtype in dtypes.HALF:
            raise DTypeError(f"{call}: {x.dtype} is unsupported in linalg; convert the array to float32")
    return promote([dtypes.inexact_dtype(x.dtype) for x in arrays])


def cast(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else ops.astype(x, dtype)


def lapack_matrices(a: Any, call: str, *, square: bool = False) -> Array:
    """`matrices`, in a dtype that LAPACK takes."""
    x = matrices(a, call, square=square)
    return cast(x, lapack_dtype([x], call))


def in_double(x: Array) -> Array:
    """NumPy's solvers work in double precision throughout, and round once."""
    return cast(x, promote([x.dtype, FLOAT64]))


def adjoint(x: Array) -> Array:
    return ops.matrix_transpose(conjugated(x))


def linear_system(a: Array, b: Array, dtype: DType, call: str) -> tuple[Array, Array]:
    """Square matrices and their right-hand sides as matrices, with one dtype and the same batch axes."""
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ShapeError(f"{call}: a {a.shape} has {a.shape[-1]} rows, which b {b.shape} must have too")
    a, b = cast(a, dtype), cast(b[:, None] if b.ndim == 1 else b, dtype)
    if a.shape[:-2] == b.shape[:-2]:
        return a, b
    batch = shapes.broadcast([a.shape[:-2], b.shape[:-2]], call)
    return ops.broadcast_to(a, batch + a.shape[-2:]), ops.broadcast_to(b, batch + b.shape[-2:])


@gated(lambda primitive, operands, *params: primitive.reference(*operands, *params))
def results_of(primitive: Library, operands: Sequence[Array], *params: Any) -> tuple[Array, ...]:
    """The results of a primitive that has several."""
    return library.call_several(primitive, operands, *params)


def checked(primitive: Library, operands: Sequence[Array], *params: Any, failure: str) -> list[Array]:
    """The results of a primitive that can fail. It runs now, so that the error comes from the user's line."""
    *results, succeeded = results_of(primitive, operands, *params)
    require(succeeded, MatrixError, failure)
    return results
