"""Functions whose results are indices."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import shapes
from ndfuse._core.dtypes import BOOL, INT64
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.layout import contiguous
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import asarray, astype, operand
from ndfuse._numpy.indexing.advanced_indexing import coordinates
from ndfuse._numpy.indexing.searches import true_positions

__all__ = [
    "argwhere",
    "diag_indices",
    "diag_indices_from",
    "flatnonzero",
    "index_exp",
    "ix_",
    "mask_indices",
    "nonzero",
    "ravel_multi_index",
    "s_",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]

# They only hand back the key that they are indexed with, so NumPy's serve as they are.
s_ = np.s_
index_exp = np.index_exp


def as_indices(indices: Any, call: str) -> Array:
    """Integers or booleans as an integer array. An empty list counts as one."""
    x = operand(indices)
    if x.dtype.kind not in "biu" and (x.size or isinstance(indices, Array | np.ndarray)):
        raise DTypeError(f"{call}: indices must be integers, not {x.dtype}")
    return astype(x, INT64, copy=False)


def confined(indices: Array, length: int, mode: str, call: str) -> Array:
    """Indices from 0 to `length - 1`. Those outside "wrap" around, "clip" to the ends, or "raise"."""
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"{call}: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise" and length:
        return indices % length if mode == "wrap" else ops.minimum(ops.maximum(indices, 0), length - 1)

    def details() -> str:
        culprit = ops.min(indices) if ops.min(indices) < 0 else ops.max(indices)
        return f"{call}: index {culprit} is out of bounds for size {length}"

    inside = ops.all((indices >= 0) & (indices < length))
    require(inside, ArgumentError, f"{call}: an index is out of bounds for size {length}", details)
    return indices


@gated(np.flatnonzero, reads=True)
def flatnonzero(a: Any) -> Array:
    """The positions in the flattened array of the elements that are not zero."""
    return true_positions(astype(a, BOOL, copy=False))


@gated(np.nonzero, reads=True)
def nonzero(a: Any) -> tuple[Array, ...]:
    """The coordinates of the elements that are not zero, in C order, as an array for each axis."""
    x = operand(a)
    if not x.shape:
        raise ShapeError("nonzero: a 0-d array has no coordinates; use atleast_1d")
    return tuple(coordinates(flatnonzero(x), x.shape))


@gated(np.argwhere)
def argwhere(a: Any) -> Array:
    """The coordinates of the elements that are not zero, as a row for each element."""
    x = operand(a)
    return ops.stack(nonzero(x)).T if x.shape else argwhere(x[None])[:, :0]


def _is_fortran(order: str, call: str) -> bool:
    if order not in ("C", "F"):
        raise ArgumentError(f"{call}: order must be 'C' or 'F', not {order!r}")
    return order == "F"


@gated(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    """The coordinates of flat positions in an array of this shape."""
    call = "unravel_index"
    extents, step = shapes.as_shape(shape, call), -1 if _is_fortran(order, call) else 1
    positions = +confined(as_indices(operand(indices), call), prod(extents), "raise", call)
    if positions.ndim and not extents:
        raise ShapeError(f"{call}: a 0-d shape takes one index, not an array of shape {positions.shape}")
    return tuple(coordinates(positions, extents[::step])[::step]) if extents else ()


@gated(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    """The flat positions of coordinates in an array of shape `dims`. There may be a mode for each axis."""
    call = "ravel_multi_index"
    extents, step = shapes.as_integers(dims, call, "a dimension"), -1 if _is_fortran(order, call) else 1
    if min(extents, default=0) < 0 or prod(extents) >= 2**63:  # no array needs to have this shape
        raise ShapeError(f"{call}: the shape {extents} has a negative length, or more positions than int64 can count")
    modes = [mode] * len(extents) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(extents):
        raise ArgumentError(f"{call}: the shape {extents} needs {len(extents)} coordinates and as many modes")
    given = [as_indices(operand(x), call) for x in multi_index]
    indices = [confined(x, n, m, call) for x, n, m in zip(given, extents, modes, strict=True)]
    strides = contiguous(extents[::step]).strides[::step]
    return sum((x * stride for x, stride in zip(indices, strides, strict=True)), operand(0))


def ix_(*args: Any) -> tuple[Array, ...]:
    """Sequences of integers or booleans, each along its own axis, so that as a key they pick their cross product."""
    grids = []
    for axis, sequence in enumerate(args):
        x = asarray(sequence)
        if x.ndim != 1:
            raise ShapeError(f"ix_: each index must be 1-d, but index {axis} has shape {x.shape}")
        x = flatnonzero(x) if x.dtype == BOOL else x if x.size or isinstance(sequence, Array) else astype(x, INT64)
        grids.append(x[tuple(slice(None) if k == axis else None for k in range(len(args)))])
    return tuple(grids)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The key of the main diagonal of an array with `ndim` axes of length `n`."""
    return (ops.arange(n),) * ndim


def cube_side(x: Array, call: str) -> int:
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ShapeError(f"{call}: the array needs two or more axes of one length, but its shape is {x.shape}")
    return x.shape[0]


def diag_indices_from(arr: Any) -> tuple[Array, ...]:
    """`diag_indices` for an array's shape."""
    x = operand(arr)
    return diag_indices(cube_side(x, "diag_indices_from"), x.ndim)


def _diagonal_numbers(rows: int, columns: int | None) -> Array:
    return ops.arange(rows if columns is None else columns) - ops.arange(rows)[:, None]


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The key of the elements on and below diagonal `k` of an `n` by `m` matrix."""
    return nonzero(_diagonal_numbers(n, m) <= k)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The key of the elements on and above diagonal `k` of an `n` by `m` matrix."""
    return nonzero(_diagonal_numbers(n, m) >= k)


def _matrix_shape(arr: Any, call: str) -> shapes.Shape:
    shape = operand(arr).shape
    if len(shape) != 2:
        raise ShapeError(f"{call}: the array must be 2-d, but its shape is {shape}")
    return shape


def tril_indices_from(arr: Any, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for a matrix's shape."""
    rows, columns = _matrix_shape(arr, "tril_indices_from")
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: Any, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for a matrix's shape."""
    rows, columns = _matrix_shape(arr, "triu_indices_from")
    return triu_indices(rows, k, columns)


def mask_indices(n: int, mask_func: Callable[[Array, int], Any], k: int = 0) -> tuple[Array, ...]:
    """The key of the elements of an `n` by `n` matrix that a function like `triu` keeps."""
    return nonzero(mask_func(ops.ones((n, n), INT64), k))
