"""Losses of classes and probabilities. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse._transforms.autodiff.gradients import stop_gradient
from ndfuse.nn._arguments import check_choice, check_probability, floating, indices_below, shaped, widened
from ndfuse.nn._reductions import beside, paired, reduced
from ndfuse.nn._scores import below_peak, log_total
from ndfuse.nn.functional._activations import logsigmoid

_LOWEST_LOG, _LEAST_VARIANCE = -100, 1e-12  # PyTorch's bounds on a binary cross entropy and on its slope


def _classes_last(call: str, x: Array, weight: Any) -> tuple[Array, Array | None]:
    """Scores `(classes,)` or `(batch, classes, ...)` with the classes last, and the weights of those."""
    if not x.ndim:
        raise ShapeError(f"{call}: the input needs an axis of classes")
    scores = ops.moveaxis(widened(x), min(x.ndim - 1, 1), -1)
    return scores, None if weight is None else shaped(call, "weight", beside(weight, x), scores.shape[-1:])


def _labels(call: str, x: Array, target: Any, ignore_index: int) -> Array:
    if not x.ndim:
        raise ShapeError(f"{call}: the input needs an axis of classes")
    shape, axis = x.shape, min(x.ndim - 1, 1)
    labels = shaped(call, f"target for the input {shape}", target, shape[:axis] + shape[axis + 1 :])
    return indices_below(call, "target", labels, shape[axis], ignore_index)


def _shifted(scores: Array) -> tuple[Array, Array]:
    """Two arrays whose difference is the log-probabilities."""
    scores = below_peak(scores, -1)
    return scores, log_total(scores, -1)


@gated()
def _of_labels(
    call: str, x: Array, labels: Array, weight: Any, ignore_index: int, reduction: str, smoothing: float | None = None
) -> Array:
    """With no `smoothing`, `x` has log-probabilities already. A mask picks a label's, so nothing is scattered."""
    scores, weights = _classes_last(call, x, weight)
    scores, total = (scores, None) if smoothing is None else _shifted(scores)
    classes = scores.shape[-1]
    is_label = ops.astype(labels, dtypes.INT32)[..., None] == ops.arange(classes, dtype=dtypes.INT32)
    losses = -ops.sum(ops.where(is_label, scores, 0), -1)
    losses = losses if total is None else losses + total[..., 0]
    shares = scores.dtype.type(1) if weights is None else ops.sum(ops.where(is_label, weights, 0), -1)
    losses = losses if weights is None else losses * shares
    if smoothing:
        surprise = total - scores
        spread = ops.mean(surprise if weights is None else surprise * weights, -1)
        losses = (1 - smoothing) * losses + smoothing * spread
    counted = labels != ignore_index
    return reduced(call, ops.where(counted, losses, 0), reduction, x, ops.sum(ops.where(counted, shares, 0)))


def nll_loss(
    input: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    """Minus the input at each target class. The classes are the second axis, or the only one."""
    x = floating("nll_loss", input)
    return _of_labels("nll_loss", x, _labels("nll_loss", x, target, ignore_index), weight, ignore_index, reduction)


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """`nll_loss` of `log_softmax`. The target holds classes, or probabilities in the shape of the input.

    A class that is out of range raises `IndexError`, in a compiled function too.
    """
    call = "cross_entropy"
    check_probability(call, "label_smoothing", label_smoothing)
    x, target = floating(call, input), ops.asarray(target)
    if target.shape != x.shape or not dtypes.is_floating(target.dtype):
        labels = _labels(call, x, target, ignore_index)
        return _of_labels(call, x, labels, weight, ignore_index, reduction, label_smoothing)
    scores, weights = _classes_last(call, x, weight)
    scores, total = _shifted(scores)
    if ignore_index >= 0:
        raise ArgumentError(f"{call}: ignore_index needs a target of classes, not of probabilities")
    shares = (
        _classes_last(call, beside(target, x), None)[0] * (1 - label_smoothing) + label_smoothing / scores.shape[-1]
    )
    return reduced(
        call, ops.sum((total - scores) * (shares if weights is None else shares * weights), -1), reduction, x
    )


def _floored_log(logarithm: Array) -> Array:
    return ops.where(logarithm < _LOWEST_LOG, _LOWEST_LOG, logarithm)


def binary_cross_entropy(input: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Array:
    """`-y * log(p) - (1 - y) * log(1 - p)` for probabilities `p`, with no logarithm under -100."""
    call = "binary_cross_entropy"
    x, p, y = paired(call, input, target)
    message = f"{call}: the input and target must lie between 0 and 1; for scores, use {call}_with_logits"
    require(ops.all((p >= 0) & (p <= 1) & (y >= 0) & (y <= 1)), ArgumentError, message)

    def entropy(p: Array) -> Array:
        return -y * _floored_log(ops.log(p)) - (1 - y) * _floored_log(ops.log1p(-p))

    def with_bounded_slope() -> Array:
        fixed = stop_gradient(p)
        is_extreme = fixed * (1 - fixed) < _LEAST_VARIANCE
        line = entropy(fixed) + (p - fixed) * stop_gradient((p - y) / _LEAST_VARIANCE)
        return ops.where(is_extreme, line, entropy(ops.where(is_extreme, 0.5, p)))

    losses = with_derivative_of(entropy(p), with_bounded_slope)
    return reduced(call, losses if weight is None else losses * beside(weight, x), reduction, x)


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Array:
    """`binary_cross_entropy` of `sigmoid`, without its overflow. `pos_weight` scales the loss of positive targets."""
    call = "binary_cross_entropy_with_logits"
    x, logits, y = paired(call, input, target)
    factor = 1 if pos_weight is None else 1 + (beside(pos_weight, x) - 1) * y
    losses = (1 - y) * logits - factor * logsigmoid(logits)
    return reduced(call, losses if weight is None else losses * beside(weight, x), reduction, x)


def kl_div(input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Array:
    """`y * (log(y) - input)`. With the reduction "batchmean", the sum is divided by the length of the first axis."""
    check_choice("kl_div", "reduction", reduction, ("none", "mean", "sum", "batchmean"))
    x, logs, y = paired("kl_div", input, target)
    losses = ops.exp(y) * (y - logs) if log_target else y * (ops.log(ops.where(y == 0, 1, y)) - logs)
    if reduction == "batchmean":
        return reduced("kl_div", losses, "mean", x, len(x) if x.ndim else 1)
    return reduced("kl_div", losses, reduction, x)
