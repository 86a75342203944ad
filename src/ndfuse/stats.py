"""Moments of samples, with and without weights."""

from __future__ import annotations

import sys
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._numpy.calls.entry import install
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import scalar_if_0d
from ndfuse._numpy.reductions.reduction import squared_distance
from ndfuse._numpy.reductions.statistics import corrcoef, cov, weighted_mean

__all__ = ["corrcoef", "cov", "mean_var", "weighted_var"]


def _weighted(x: Array, weights: Any, axis: Any, ddof: Any, keepdims: bool, call: str) -> tuple[Array, Array]:
    centre, _ = weighted_mean(x, weights, axis, True, call)
    spread, total = weighted_mean(squared_distance(x, centre), weights, axis, keepdims, call)
    if ddof:
        spread = spread * total / ops.maximum(total - ddof, 0)
    return scalar_if_0d(ops.reshape(centre, spread.shape)), spread


def mean_var(
    x: Any, axis: Any = None, *, weights: Any = None, ddof: Any = 0, keepdims: bool = False
) -> tuple[Array, Array]:
    """The mean and the variance over some axes, or all. `ddof` is 0 for a population and 1 for a sample.

    Weights are shaped as for `average`, and count as repeats: `ddof` is taken from their sum.
    """
    x = operand(x)
    if weights is not None:
        return _weighted(x, weights, axis, ddof, keepdims, "stats.mean_var")
    centre = ops.mean(x, axis, keepdims=True)
    spread = ops.var(x, axis, ddof=ddof, keepdims=keepdims, mean=centre)
    return scalar_if_0d(ops.reshape(centre, spread.shape)), spread


def weighted_var(x: Any, weights: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Array:
    """The weighted mean of the squared distances from the weighted mean, with the keywords of `mean_var`."""
    return _weighted(operand(x), weights, axis, ddof, keepdims, "stats.weighted_var")[1]


install(sys.modules[__name__], __name__)
