"""Linear maps of the last axis."""

from __future__ import annotations

from math import prod
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ShapeError


def linear(input: Any, weight: Any, bias: Any = None) -> Array:
    """`input @ weight.T + bias`, as one matrix product whatever the leading axes."""
    x, weight = ops.asarray(input), ops.asarray(weight)
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise ShapeError(f"linear: the input {x.shape} and the weight {weight.shape} must end in the same length")
    rows = (x if x.ndim == 2 else ops.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))) @ weight.T
    rows = rows if bias is None else rows + bias
    shape = x.shape[:-1] + weight.shape[:-1]
    return rows if rows.shape == shape else ops.reshape(rows, shape)  # a call that gives a view is not remembered


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Array:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""
    x, y, weight = ops.asarray(input1), ops.asarray(input2), ops.asarray(weight)
    if weight.ndim != 3 or x.shape[:-1] != y.shape[:-1] or x.shape[-1:] + y.shape[-1:] != weight.shape[1:]:
        raise ShapeError(f"bilinear: the inputs {x.shape} and {y.shape} do not fit the weight {weight.shape}")
    halfway = ops.reshape(linear(y, ops.reshape(weight, (-1, y.shape[-1]))), x.shape[:-1] + weight.shape[:2])
    result = ops.sum(halfway * x[..., None, :], -1)
    return result if bias is None else result + bias
