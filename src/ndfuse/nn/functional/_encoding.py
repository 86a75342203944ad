"""From integers to vectors and masks."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.dtypes import INT64
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse._transforms.autodiff.gradients import stop_gradient
from ndfuse.nn._arguments import indices_below, narrowed, padding_row, shaped, widened
from ndfuse.nn._norms import vector_norm


def _limit_rows(table: Array, indices: Any, max_norm: float, norm_type: float) -> None:
    """Scale these rows in place to a norm of at most `max_norm`. Their derivatives pass through unchanged."""
    rows = table[indices]
    norms = vector_norm(widened(rows), norm_type, -1, keepdims=True)
    limited = narrowed(ops.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows), rows)
    table[indices] = with_derivative_of(limited, lambda: rows)


def embedding(
    input: Any, weight: Any, padding_idx: int | None = None, max_norm: float | None = None, norm_type: float = 2.0
) -> Array:
    """The rows of `weight` that `input` numbers. The row `padding_idx` gets no gradient.

    Those of them whose norm is over `max_norm` are first scaled down to it in place, which is not differentiated.
    """
    table = ops.asarray(weight)
    if table.ndim != 2:
        raise ShapeError(f"embedding: the weight must be a matrix, not of shape {table.shape}")
    indices = indices_below("embedding", "input", input, len(table))
    if max_norm is not None:
        _limit_rows(table, indices, max_norm, norm_type)
    rows, fixed = ops.take(table, indices, 0, mode="clip"), padding_row("embedding", padding_idx, len(table))
    return rows if fixed is None else ops.where((indices == fixed)[..., None], stop_gradient(rows), rows)


def one_hot(tensor: Any, num_classes: int = -1, *, on_value: Any = 1, off_value: Any = 0, dtype: Any = None) -> Array:
    """A new last axis, with `on_value` at each element's class. With -1, there are as many classes as are needed.

    The dtype is by default that of the two values, so int64.
    """
    classes = ops.asarray(tensor)
    if num_classes == -1 and not classes.size:
        raise ArgumentError("one_hot: an empty array does not show how many classes there are; give num_classes")
    count = int(ops.max(classes)) + 1 if num_classes == -1 else num_classes
    hot = indices_below("one_hot", "input", classes, count)[..., None] == ops.arange(count, dtype=INT64)
    return ops.where(hot, ops.asarray(on_value, dtype), ops.asarray(off_value, dtype))


def sequence_mask(input: Any, lengths: Any, value: Any = 0) -> Array:
    """A batch of sequences `(batch, steps, ...)`, with `value` in each from its length on."""
    x = ops.asarray(input)
    if x.ndim < 2:
        raise ShapeError(f"sequence_mask: the input needs the axes (batch, steps, ...), not the shape {x.shape}")
    within = ops.arange(x.shape[1]) < shaped("sequence_mask", "lengths", lengths, x.shape[:1])[:, None]
    return ops.where(ops.reshape(within, within.shape + (1,) * (x.ndim - 2)), x, value)
