"""What the losses share: their operands, and the step from a loss for each element to the result."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.errors import ShapeError
from ndfuse.nn._arguments import check_choice, floating, narrowed, widened


def paired(call: str, input: Any, target: Any) -> tuple[Array, Array, Array]:
    """The input, and the input and target in the dtype to work in.

    They must have one shape: a column against a row would broadcast to a square, and train towards the mean.
    """
    x, y = floating(call, input), ops.asarray(target)
    if y.ndim and y.shape != x.shape:
        raise ShapeError(f"{call}: the input has the shape {x.shape}, but the target has {y.shape}")
    return x, widened(x), beside(y, x)


def beside(factor: Any, x: Array) -> Array:
    """A target or weight in the dtype that a loss of `x` works in, so that NumPy's float64 does not widen it."""
    return ops.asarray(factor, dtypes.FLOAT32 if x.dtype in dtypes.HALF else x.dtype)


def reduced(call: str, losses: Array, reduction: str, like: Array, count: Any = None) -> Array:
    """The losses, their sum, or their sum over `count`, which is by default how many there are."""
    check_choice(call, "reduction", reduction, ("none", "mean", "sum"))
    if reduction != "none":
        losses = ops.sum(losses) if reduction == "sum" else ops.sum(losses) / (losses.size if count is None else count)
    return narrowed(losses, like)
