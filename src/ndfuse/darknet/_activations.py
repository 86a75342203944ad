"""Darknet's activation functions, by their names in a cfg."""

from __future__ import annotations

from collections.abc import Callable

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse.nn import functional


def _flattened_outside(x: Array, low: float, high: float, slope: float) -> Array:
    """A rise from 0 at `low` to 1 at `high`, which goes on at a small slope in both directions."""
    inside = ops.clip(x, low, high)
    return (inside - low) / (high - low) + slope * (x - inside)


def _stair(x: Array) -> Array:
    whole, half = ops.floor(x), ops.floor(0.5 * x)
    return half + ops.where(whole == 2 * half, 0, x - whole)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "elu": functional.elu,
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "hard_mish": lambda x: x * ops.clip(0.5 * x + 1, 0, 1),
    "hardtan": functional.hardtanh,
    "leaky": lambda x: functional.leaky_relu(x, 0.1),
    "lhtan": lambda x: _flattened_outside(x, 0, 1, 0.001),
    "linear": lambda x: x,
    "loggy": lambda x: ops.tanh(0.5 * x),
    "logistic": functional.sigmoid,
    "mish": functional.mish,
    "plse": lambda x: _flattened_outside(x, -4, 4, 0.01),
    "ramp": lambda x: functional.relu(x) + 0.1 * x,
    "relie": lambda x: functional.leaky_relu(x, 0.01),
    "relu": functional.relu,
    "relu6": functional.relu6,
    "selu": lambda x: 1.0507 * functional.elu(x, 1.6732),
    "stair": _stair,
    "swish": functional.silu,
    "tanh": ops.tanh,
}
