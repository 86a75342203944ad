"""Losses of differences. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError
from ndfuse.nn._arguments import shaped
from ndfuse.nn._norms import magnitude
from ndfuse.nn._reductions import beside, paired, reduced


def _weighted(call: str, losses: Array, weight: Any, reduction: str, x: Array, *, by_size: bool = False) -> Array:
    if weight is None:
        return reduced(call, losses, reduction, x)
    weight = beside(shaped(call, "weight", weight, x.shape), x)
    return reduced(call, losses * weight, reduction, x, None if by_size else ops.sum(weight))


def mse_loss(input: Any, target: Any, *, reduction: str = "mean", weight: Any = None) -> Array:
    """The square of the difference. With a `weight` for each element, a mean divides by the sum of those."""
    x, found, wanted = paired("mse_loss", input, target)
    return _weighted("mse_loss", ops.square(found - wanted), weight, reduction, x)


def l1_loss(input: Any, target: Any, *, reduction: str = "mean", weight: Any = None) -> Array:
    """The magnitude of the difference. With a `weight` for each element, a mean divides by the sum of those."""
    x, found, wanted = paired("l1_loss", input, target)
    return _weighted("l1_loss", magnitude(found - wanted), weight, reduction, x)


def _huber(error: Array, delta: float) -> Array:
    return ops.where(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0, weight: Any = None) -> Array:
    """Half the square of the difference up to `delta`, and from there on a straight line.

    With a `weight` for each element, a mean still divides by their number.
    """
    if delta <= 0:
        raise ArgumentError(f"huber_loss: delta must be positive, not {delta}")
    x, found, wanted = paired("huber_loss", input, target)
    return _weighted("huber_loss", _huber(found - wanted, delta), weight, reduction, x, by_size=True)


def smooth_l1_loss(input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Array:
    """`huber_loss` with `delta=beta`, divided by `beta`. At 0, it is `l1_loss`."""
    if beta < 0:
        raise ArgumentError(f"smooth_l1_loss: beta cannot be negative, but it is {beta}")
    x, found, wanted = paired("smooth_l1_loss", input, target)
    error = found - wanted
    return reduced("smooth_l1_loss", _huber(error, beta) / beta if beta else magnitude(error), reduction, x)
