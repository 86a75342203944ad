"""Products of matrices and vectors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import direct_calls
from ndfuse._array.array import Array
from ndfuse._array.gate import product_size
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import can_cast, check_casting, common_dtype, deliver, destination
from ndfuse._numpy.indexing.keys import on_axis
from ndfuse._numpy.products.pairwise import contract

__all__ = [
    "cross",
    "dot",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "tensordot",
    "trace",
    "vdot",
    "vecdot",
    "vecmat",
]


# Labels of core axes. Those of batch axes are negative, counted from the last.
_ROW, _INNER, _COLUMN = range(3)


def conjugated(x: Array) -> Array:
    """The complex conjugate. A real array is returned as it is, so that BLAS can read it where it lies."""
    return ops.conjugate(x) if dtypes.is_complex(x.dtype) else x


def product_dtype(operands: Sequence[Array], dtype: Any, casting: Any, call: str) -> DType:
    """The dtype that a product is computed in, to which every operand must cast."""
    check_casting(casting, call)
    common = common_dtype(operands) if dtype is None else dtypes.as_dtype(dtype)
    for x in operands:
        if not can_cast(x.dtype, common, casting):
            raise DTypeError(f"{call}: cannot cast an operand from {x.dtype} to {common} under the rule {casting!r}")
    return common


def _over_core_axes(
    call: str,
    operands: tuple[Array, Array],
    matrices: tuple[bool, bool],
    out: Any,
    axes: Any,
    dtype: Any,
    casting: Any,
    order: str,
) -> Array:
    """A stack of products, where each operand is a stack of matrices or of vectors."""
    cores = [[_ROW, _INNER] if matrices[0] else [_INNER], [_INNER, _COLUMN] if matrices[1] else [_INNER]]
    kept = cores[0][:-1] + cores[1][1:]
    for number, (x, core) in enumerate(zip(operands, cores, strict=True), 1):
        if x.ndim < len(core):
            hint = "" if x.ndim else " Use * to multiply by a number."
            raise ShapeError(f"{call}: x{number} of shape {x.shape} needs {len(core)} or more dimensions.{hint}")
    a, b = operands
    if axes is not None:
        if len(axes) != 3 and (kept or len(axes) != 2):
            raise ArgumentError(f"{call}: axes needs an entry for each operand and for the result, but it is {axes}")
        a, b = (ops.moveaxis(x, at, range(-len(core), 0)) for x, at, core in zip(operands, axes, cores, strict=False))
    columns, rows = a.shape[-1], b.shape[-len(cores[1])]
    if columns != rows:
        hint = " Did you mean x1 @ x2.mT?" if call == "matmul" and columns == b.shape[-1] else ""
        raise ShapeError(f"{call}: x1 {a.shape} has {columns} columns but x2 {b.shape} has {rows} rows.{hint}")
    stacks = [a.shape[: -len(cores[0])], b.shape[: -len(cores[1])]]
    left, right, batch = (range(-len(shape), 0) for shape in (*stacks, shapes.broadcast(stacks, call)))
    common = product_dtype(operands, dtype, casting, call)
    result = contract(a, [*left, *cores[0]], b, [*right, *cores[1]], [*batch, *kept], common, call)
    places = range(-len(kept), 0) if axes is None or not kept else axes[2]
    if axes is not None and kept:
        result = ops.moveaxis(result, range(-len(kept), 0), places)
    return _delivered(result if order == "K" else astype(result, common, order, copy=False), places, out, call, casting)


def _delivered(result: Array, core_axes: Any, out: Any, call: str, casting: Any) -> Array:
    """`deliver`, where the stack broadcasts to that of `out`, and the core axes do not."""
    if out is None:
        return result
    target, core = destination(out, call), shapes.as_integers(core_axes, call, "an axis")
    is_aligned = target.ndim == result.ndim or (target.ndim > result.ndim and all(k < 0 for k in core))
    broadcasts = is_aligned and all(target.shape[k] == result.shape[k] for k in core)
    return deliver(result, out, call, casting, broadcasts=broadcasts)


@gated(np.matmul, product_size, direct=direct_calls.PRODUCT)
def matmul(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axes: Any = None,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Array:
    """The matrix product over the last two axes. A vector counts as a row on the left and a column on the right."""
    if any(getattr(x, "__array_ufunc__", False) is None for x in (x1, x2)):  # a sparse array, with its own product
        if axes is not None or dtype is not None:
            raise ArgumentError("matmul: axes and dtype are not supported with a sparse operand")
        return deliver(x1 @ x2, out, "matmul", casting)
    a, b = operand(x1), operand(x2)
    return _over_core_axes("matmul", (a, b), (a.ndim > 1, b.ndim > 1), out, axes, dtype, casting, order)


@gated(np.matvec)
def matvec(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axes: Any = None,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Array:
    """Each matrix of a stack times the matching vector of another."""
    return _over_core_axes("matvec", (operand(x1), operand(x2)), (True, False), out, axes, dtype, casting, order)


@gated(np.vecmat)
def vecmat(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axes: Any = None,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Array:
    """The conjugate of each vector of a stack times the matching matrix of another."""
    operands = conjugated(operand(x1)), operand(x2)
    return _over_core_axes("vecmat", operands, (False, True), out, axes, dtype, casting, order)


@gated(np.vecdot)
def vecdot(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axis: int = -1,
    axes: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Array:
    """The dot products of the vectors along an axis, with those of `x1` conjugated."""
    operands = conjugated(operand(x1)), operand(x2)
    axes = [axis, axis] if axes is None and axis != -1 else axes
    if not keepdims:
        return _over_core_axes("vecdot", operands, (False, False), out, axes, dtype, casting, order)
    result = _over_core_axes("vecdot", operands, (False, False), None, axes, dtype, casting, order)
    place = axes[2] if axes and len(axes) == 3 else axis
    return _delivered(ops.expand_dims(result, place), place, out, "vecdot", casting)


def _over_pairs(a: Array, b: Array, a_axes: Sequence[int], b_axes: Sequence[int], call: str) -> Array:
    """The sum over pairs of axes. The other axes of `a` come before those of `b`."""
    if len(a_axes) != len(b_axes):
        raise ShapeError(f"{call}: the axes {tuple(a_axes)} and {tuple(b_axes)} do not pair up")
    right = list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(a_axes, b_axes, strict=True):
        if a.shape[i] != b.shape[j]:
            raise ShapeError(
                f"{call}: shapes {a.shape} and {b.shape} are not aligned: "
                f"axis {i} has length {a.shape[i]}, but axis {j} has {b.shape[j]}"
            )
        right[j] = i
    kept = [label for label in (*range(a.ndim), *right) if label not in a_axes]
    return contract(a, range(a.ndim), b, right, kept, common_dtype((a, b)), call)


@gated(np.dot, product_size, direct=direct_calls.PRODUCT)
def dot(a: Any, b: Any, out: Any = None) -> Array:
    """The sum of products over the last axis of `a` and the last but one of `b`, or its only one. Numbers multiply."""
    if out is not None:
        return deliver(dot(a, b), out, "dot")
    x, y = operand(a), operand(b)
    pairs = ([x.ndim - 1], [max(y.ndim - 2, 0)]) if x.ndim and y.ndim else ([], [])
    return _over_pairs(x, y, *pairs, "dot")


@gated(np.inner)
def inner(a: Any, b: Any, /) -> Array:
    """The sum of products over the last axes, with no conjugate. Numbers multiply."""
    x, y = operand(a), operand(b)
    pairs = ([x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else ([], [])
    return _over_pairs(x, y, *pairs, "inner")


@gated(np.vdot)
def vdot(a: Any, b: Any, /) -> Array:
    """The dot product of the flattened arrays, with the first conjugated."""
    x, y = conjugated(operand(a)), operand(b)
    if x.shape != y.shape:
        x, y = ops.reshape(x, -1), ops.reshape(y, -1)
    return _over_pairs(x, y, range(x.ndim), range(y.ndim), "vdot")


@gated(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    """The sum of products over two lists of axes, or over the last `axes` of `a` and the first `axes` of `b`."""
    x, y = operand(a), operand(b)
    if not isinstance(axes, Iterable) or getattr(axes, "ndim", 1) == 0:
        count = shapes.as_integer(axes, "tensordot", "axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: axes must be a number or two lists of axes, not {axes}")
    left, right = (shapes.normalize_axes(listed, z.ndim, "tensordot") for listed, z in zip(axes, (x, y), strict=True))
    return ops.asarray(_over_pairs(x, y, left, right, "tensordot"))


def outer(a: Any, b: Any, out: Any = None) -> Array:
    """The product of each element of `a` with each of `b`, as a matrix."""
    x, y = (z if z.ndim == 1 else ops.reshape(z, -1) for z in (operand(a), operand(b)))
    return deliver(x[:, None] * y, out, "outer")


def kron(a: Any, b: Any) -> Array:
    """The Kronecker product: blocks of `b`, each scaled by an element of `a`."""
    x, y = operand(a), operand(b)
    if not x.ndim or not y.ndim:
        return x * y
    ndim = max(x.ndim, y.ndim)
    blocks, within = ((1,) * (ndim - z.ndim) + z.shape for z in (x, y))
    scales = ops.reshape(x, [extent for n in blocks for extent in (n, 1)])
    block = ops.reshape(y, [extent for n in within for extent in (1, n)])
    return ops.reshape(scales * block, [m * n for m, n in zip(blocks, within, strict=True)])


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    """The cross products of vectors with three components. With two, the third is zero, and two such give only z."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = operand(a), operand(b)
    u, v = _components(x, axisa), _components(y, axisb)
    shapes.broadcast([u[0].shape, v[0].shape], "cross")
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return ops.asarray(z)
    if len(u) == 2:
        return ops.stack([u[1] * v[2], -(u[0] * v[2]), z], axisc)
    if len(v) == 2:
        return ops.stack([-(u[2] * v[1]), u[2] * v[0], z], axisc)
    return ops.stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], z], axisc)


def _components(x: Array, axis: int) -> list[Array]:
    axis = shapes.normalize_axis(axis, x.ndim, "cross")
    if x.shape[axis] not in (2, 3):
        raise ShapeError(f"cross: vectors need 2 or 3 components, but axis {axis} of {x.shape} has {x.shape[axis]}")
    return [x[on_axis(axis, k)] for k in range(x.shape[axis])]


@gated(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Array:
    """The sum along a diagonal of two axes."""
    dtype = None if dtype is None else dtypes.as_dtype(dtype)  # NumPy's `trace` takes dtypes that its `sum` refuses
    return ops.sum(ops.diagonal(a, offset, axis1, axis2), -1, dtype, out)
