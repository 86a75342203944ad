"""Folds over axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BOOL, DType
from ndfuse._core.errors import ShapeError
from ndfuse._core.layout import memory_order
from ndfuse._graph import nodes
from ndfuse._graph.primitive import Elementwise
from ndfuse._graph.primitives.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY
from ndfuse._graph.primitives.bitwise import BITWISE_AND, BITWISE_OR
from ndfuse._ops.broadcasting import deliver
from ndfuse._ops.conversion import astype, operand
from ndfuse._ops.elementwise import sqrt
from ndfuse._ops.shortcut import shortcut

__all__ = ["all", "any", "max", "mean", "min", "prod", "std", "sum", "var"]


def fold(x: Array, combiner: Elementwise, axis: Any, dtype: DType, keepdims: bool, call: str) -> Array:
    """Fold axes in a dtype. The other axes keep their order in memory."""
    axes, layout = shapes.normalize_axes(axis, x.ndim, call), layout_of(x)
    if combiner.reference.identity is None and 0 in [x.shape[k] for k in axes]:  # type: ignore[attr-defined]
        raise ShapeError(f"{call}: a zero-size reduction has no identity, and the shape is {x.shape} with axes {axes}")
    order = memory_order([layout])
    node = nodes.reduce(nodes.cast(to_node(x, layout.permuted(order)), dtype), combiner, [order.index(k) for k in axes])
    if keepdims:
        return from_node(nodes.reshape(node, tuple(1 if k in axes else x.shape[k] for k in order)), order)
    kept = [k for k in order if k not in axes]
    return from_node(node, [sorted(kept).index(k) for k in kept])


def sum_dtype(x: Array, dtype: Any) -> DType:
    """Narrow integers add up in 64 bits."""
    default = {"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}.get(x.dtype.kind, x.dtype)
    return dtypes.as_dtype(default if dtype is None else dtype)


@shortcut(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    x = operand(a)
    return deliver(fold(x, ADD, axis, sum_dtype(x, dtype), keepdims, "sum"), out, "sum", "unsafe")


@shortcut(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    x = operand(a)
    return deliver(fold(x, MULTIPLY, axis, sum_dtype(x, dtype), keepdims, "prod"), out, "prod", "unsafe")


@shortcut(np.max)
def max(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    x = operand(a)
    return deliver(fold(x, MAXIMUM, axis, dtypes.as_dtype(x.dtype), keepdims, "max"), out, "max", "unsafe")


@shortcut(np.min)
def min(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    x = operand(a)
    return deliver(fold(x, MINIMUM, axis, dtypes.as_dtype(x.dtype), keepdims, "min"), out, "min", "unsafe")


@shortcut(np.any)
def any(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    return deliver(fold(operand(a), BITWISE_OR, axis, BOOL, keepdims, "any"), out, "any", "unsafe")


@shortcut(np.all)
def all(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    return deliver(fold(operand(a), BITWISE_AND, axis, BOOL, keepdims, "all"), out, "all", "unsafe")


def _average(x: Array, axis: Any, dtype: Any, keepdims: bool, lost: float, call: str) -> Array:
    dtype = dtypes.as_dtype(dtype if dtype is not None else x.dtype if dtypes.is_inexact(x.dtype) else float)
    count = math.prod(x.shape[k] for k in shapes.normalize_axes(axis, x.ndim, call)) - lost
    total = fold(x, ADD, axis, dtypes.compute_dtype(dtype), keepdims, call)
    return astype(total / float(count if count > 0 else 0), dtype, copy=False)


@shortcut(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    return deliver(_average(operand(a), axis, dtype, keepdims, 0, "mean"), out, "mean", "unsafe")


def var(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False) -> Array:
    x = operand(a)
    deviations = x - _average(x, axis, dtype, True, 0, "var")
    squares = deviations * deviations
    del deviations
    return deliver(_average(squares, axis, dtype, keepdims, ddof, "var"), out, "var", "unsafe")


def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False) -> Array:
    return deliver(sqrt(var(a, axis, dtype, None, ddof, keepdims)), out, "std", "unsafe")
