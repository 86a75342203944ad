"""The two halves of a log-softmax, which a cross entropy uses apart."""

from __future__ import annotations

import math

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._transforms.autodiff.gradients import as_constant


def below_peak(scores: Array, axis: int) -> Array:
    """The scores less their maximum. No probability depends on that, so the backward pass is spared it."""
    peak = as_constant(ops.max(scores, axis, keepdims=True, initial=None if scores.size else -math.inf))
    return scores - peak


def log_total(shifted: Array, axis: int) -> Array:
    total: Array = ops.log(ops.sum(ops.exp(shifted), axis, keepdims=True))
    return total
