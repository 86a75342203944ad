"""Losses of differences. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError
from ndfuse.nn._norms import magnitude
from ndfuse.nn._reductions import paired, reduced


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Array:
    """The square of the difference."""
    x, found, wanted = paired("mse_loss", input, target)
    return reduced("mse_loss", ops.square(found - wanted), reduction, x)


def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Array:
    """The magnitude of the difference."""
    x, found, wanted = paired("l1_loss", input, target)
    return reduced("l1_loss", magnitude(found - wanted), reduction, x)


def _huber(error: Array, delta: float) -> Array:
    return ops.where(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the square of the difference up to `delta`, and from there on a straight line."""
    if delta <= 0:
        raise ArgumentError(f"huber_loss: delta must be positive, not {delta}")
    x, found, wanted = paired("huber_loss", input, target)
    return reduced("huber_loss", _huber(found - wanted, delta), reduction, x)


def smooth_l1_loss(input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Array:
    """`huber_loss` with `delta=beta`, divided by `beta`. At 0, it is `l1_loss`."""
    if beta < 0:
        raise ArgumentError(f"smooth_l1_loss: beta cannot be negative, but it is {beta}")
    x, found, wanted = paired("smooth_l1_loss", input, target)
    error = found - wanted
    return reduced("smooth_l1_loss", _huber(error, beta) / beta if beta else magnitude(error), reduction, x)
