"""The two folds that reductions and running totals are made of, with NumPy's rules for axes, masks and memory order."""

from __future__ import annotations

from math import prod
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_node, layout_of, small_host, to_node
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BFLOAT16, BOOL, DType
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.layout import memory_order
from ndfuse._core.mode import silently
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.comparison import WHERE
from ndfuse._ir.primitives.reduction import IDENTITIES
from ndfuse._numpy.creation.conversion import asarray, operand
from ndfuse._numpy.elementwise.broadcasting import destination, promote, scalar_if_0d


def folded_axes(axis: Any, ndim: int, call: str) -> tuple[int, ...]:
    """The axes that a reduction removes. NumPy lets a 0-d array stand for a vector of one element."""
    if type(axis) is int:
        return () if not ndim and axis in (0, -1) else (shapes.normalize_axis(axis, ndim, call),)
    return shapes.normalize_axes(axis, ndim, call)


def folded_count(x: Array, axis: Any, call: str) -> int:
    """How many elements go into each result of a reduction."""
    return prod(x.shape[k] for k in folded_axes(axis, x.ndim, call))


def sum_dtype(x: Array, dtype: Any, out: Any = None, call: str = "sum") -> DType:
    """The dtype of a sum or product: narrow integers take 64 bits, and a wider `out` widens it."""
    if dtype is not None:
        return dtypes.as_dtype(dtype)
    if out is not None:
        return promote([x.dtype, destination(out, call).dtype])
    return dtypes.as_dtype({"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}.get(x.dtype.kind, x.dtype))


def as_mask(where: Any, call: str) -> Array:
    """A `where` argument. Python's numbers and lists count by their truth; an array must be boolean."""
    mask = operand(where) if hasattr(where, "dtype") else asarray(where, BOOL)
    if mask.dtype != BOOL:
        raise DTypeError(f"{call}: where must be boolean, not {mask.dtype}")
    return mask


def _small(x: Array, dtype: DType) -> Any:
    """The value of `x`, if NumPy should fold it."""
    numpy_agrees = dtype != BFLOAT16 and (x.dtype.kind != "c" or dtype.kind == "c")
    return small_host(x) if x.size and numpy_agrees else None


def fold(
    x: Array,
    combiner: Elementwise,
    axis: Any,
    dtype: DType,
    keepdims: bool,
    call: str,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """Fold axes in a dtype, with a combiner from `IDENTITIES`. The other axes keep their order in memory."""
    axes = folded_axes(axis, x.ndim, call)
    model: Any = combiner.reference
    if initial is None and model.identity is None:
        if 0 in [x.shape[k] for k in axes]:
            raise ShapeError(f"{call}: a zero-size reduction has no identity; the shape is {x.shape}, with axes {axes}")
        if where is not True:
            raise ArgumentError(f"{call}: the reduction has no identity, so where needs initial")
    start = None if initial is None else asarray(initial, dtype)
    if start is not None and start.ndim:
        raise ShapeError(f"{call}: initial must be one number, not an array of shape {start.shape}")
    mask = None if where is True else as_mask(where, call)
    if mask is not None and not shapes.fits(mask.shape, x.shape):
        raise ShapeError(f"{call}: where has shape {mask.shape}, which does not broadcast to {x.shape}")

    given = {name: _small(y, y.dtype) for name, y in (("initial", start), ("where", mask)) if y is not None}
    if (host := _small(x, dtype)) is not None and all(value is not None for value in given.values()):
        return from_host(silently(model.reduce, host, axes, dtype, keepdims=bool(keepdims), **given))
    layout = layout_of(x)
    order = memory_order([layout])
    dtypes.warn_of_cast(x.dtype, dtype)
    node = nodes.cast(to_node(x, layout.permuted(order)), dtype)
    if mask is not None:
        chosen = to_node(mask, layout_of(mask).broadcast(x.shape).permuted(order))
        node = bind(WHERE, (chosen, node, nodes.number(IDENTITIES[combiner](dtype), dtype)))
    if axes:
        node = nodes.reduce(node, combiner, [order.index(k) for k in axes])
    if start is not None:
        node = bind(combiner, (to_node(start), node))
    if keepdims:
        return from_node(nodes.reshape(node, tuple(1 if k in axes else x.shape[k] for k in order)), order)
    kept = [k for k in order if k not in axes]
    return from_node(node, [sorted(kept).index(k) for k in kept])


def running_fold(x: Array, combiner: Elementwise, axis: int, dtype: DType) -> Array:
    """The fold of each prefix along an axis, strictly in order."""
    model: Any = combiner.reference
    if (host := _small(x, dtype)) is not None:
        return from_host(silently(model.accumulate, host, axis, dtype))
    layout = layout_of(x)
    order = memory_order([layout])
    dtypes.warn_of_cast(x.dtype, dtype)
    node = nodes.cast(to_node(x, layout.permuted(order)), dtype)
    return from_node(nodes.scan(node, combiner, order.index(axis)) if x.size else node, order)


def lanes(x: Array, axes: tuple[int, ...]) -> Array:
    """The array with some axes joined into one, which comes last."""
    kept = [k for k in range(x.ndim) if k not in axes]
    return ops.reshape(ops.transpose(x, [*kept, *axes]), [*(x.shape[k] for k in kept), prod(x.shape[k] for k in axes)])


def restored(result: Array, shape: shapes.Shape, axes: tuple[int, ...], keepdims: bool) -> Array:
    """A result that ends in the kept axes of `shape`, as a reduction gives it: a scalar if it has no axes."""
    if keepdims:
        leading = result.shape[: result.ndim - len(shape) + len(axes)]
        result = ops.reshape(result, [*leading, *(1 if k in axes else n for k, n in enumerate(shape))])
    return scalar_if_0d(result)
