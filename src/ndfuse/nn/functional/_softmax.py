"""Scores along an axis, turned into probabilities."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse.nn._arguments import floating, narrowed, widened
from ndfuse.nn._scores import below_peak, log_total


def _scores(call: str, input: Any, dim: int | None, dtype: Any) -> tuple[Array, int]:
    """With no `dim`, PyTorch takes the axis that would be the channels."""
    x = floating(call, ops.asarray(input, dtype))
    return x, int(x.ndim not in (0, 1, 3)) if dim is None else dim


def softmax(input: Any, dim: int | None = None, *, dtype: Any = None) -> Array:
    """`exp(x)`, scaled so that it adds up to 1 along an axis."""
    x, axis = _scores("softmax", input, dim, dtype)
    powers = ops.exp(below_peak(widened(x), axis))
    return narrowed(powers * (1 / ops.sum(powers, axis, keepdims=True)), x)


def softmin(input: Any, dim: int | None = None, *, dtype: Any = None) -> Array:
    """`softmax(-x)`."""
    x, axis = _scores("softmin", input, dim, dtype)
    return softmax(-x, axis)


def log_softmax(input: Any, dim: int | None = None, *, dtype: Any = None) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    x, axis = _scores("log_softmax", input, dim, dtype)
    shifted = below_peak(widened(x), axis)
    return narrowed(shifted - log_total(shifted, axis), x)
