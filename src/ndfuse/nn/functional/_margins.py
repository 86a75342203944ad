"""Distances between vectors, and the losses that ask for a margin. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ShapeError
from ndfuse.nn._arguments import check_choice, floating, indices_below, narrowed, shaped, widened
from ndfuse.nn._norms import vector_norm
from ndfuse.nn._reductions import beside, paired, reduced
from ndfuse.nn.functional._activations import logsigmoid, relu
from ndfuse.nn.functional._normalization import normalize

_LEAST_SQUARE = 1e-12


def _hinge(x: Array) -> Array:
    """`relu`, with the derivative 1 at 0."""
    return ops.where(x < 0, 0, x)


def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between vectors along an axis."""
    x, y = ops.broadcast_arrays(floating("cosine_similarity", x1), floating("cosine_similarity", x2))
    return narrowed(ops.sum(normalize(widened(x), 2, dim, eps) * normalize(widened(y), 2, dim, eps), dim), x)


def pairwise_distance(x1: Any, x2: Any, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Array:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    x = floating("pairwise_distance", x1)
    return narrowed(vector_norm(widened(x) - x2 + eps, p, -1, keepdim), x)


def cosine_embedding_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Array:
    """`1 - cosine` where the target is 1, and `max(cosine - margin, 0)` where it is -1."""
    call = "cosine_embedding_loss"
    x, signs = floating(call, input1), ops.asarray(target)
    a, b = widened(x), beside(input2, x)
    if not a.ndim == b.ndim == signs.ndim + 1:
        raise ShapeError(f"{call}: the target {signs.shape} needs a sign for each pair of {a.shape} and {b.shape}")
    cosine = ops.sum(a * b, -1) / ops.sqrt((ops.sum(a * a, -1) + _LEAST_SQUARE) * (ops.sum(b * b, -1) + _LEAST_SQUARE))
    return reduced(
        call, ops.where(signs == 1, 1 - cosine, ops.where(signs == -1, _hinge(cosine - margin), 0)), reduction, x
    )


def margin_ranking_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Array:
    """`max(margin - target * (input1 - input2), 0)`."""
    call = "margin_ranking_loss"
    x, first, second = paired(call, input1, input2)
    return reduced(call, _hinge(margin - paired(call, x, target)[2] * (first - second)), reduction, x)


def hinge_embedding_loss(input: Any, target: Any, margin: float = 1.0, *, reduction: str = "mean") -> Array:
    """The input where the target is 1, and `max(margin - input, 0)` where it is -1."""
    x, distances, signs = paired("hinge_embedding_loss", input, target)
    losses = ops.where(signs != -1, distances, 0) + ops.where(signs != 1, _hinge(margin - distances), 0)
    return reduced("hinge_embedding_loss", losses, reduction, x)


def soft_margin_loss(input: Any, target: Any, *, reduction: str = "mean") -> Array:
    """`log(1 + exp(-target * input))`."""
    x, scores, signs = paired("soft_margin_loss", input, target)
    return reduced("soft_margin_loss", -logsigmoid(signs * scores), reduction, x)


def multi_margin_loss(
    input: Any, target: Any, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean"
) -> Array:
    """The sum over the wrong classes of `max(margin - right + wrong, 0) ** p`, over the number of classes."""
    call = "multi_margin_loss"
    check_choice(call, "p", p, (1, 2))
    x = floating(call, input)
    if x.ndim not in (1, 2):
        raise ShapeError(f"{call}: the input needs the shape (batch, classes) or (classes,), not {x.shape}")
    scores, labels = (
        widened(x),
        indices_below(call, "target", shaped(call, "target", target, x.shape[:-1]), x.shape[-1]),
    )
    is_label = labels[..., None] == ops.arange(x.shape[-1])
    right = ops.sum(ops.where(is_label, scores, 0), -1, keepdims=True)
    losses = ops.mean(ops.where(is_label, 0, relu(margin - right + scores) ** p), -1)
    if weight is not None:
        losses = losses * ops.take(shaped(call, "weight", beside(weight, x), x.shape[-1:]), labels, mode="clip")
    return reduced(call, losses, reduction, x)


def triplet_margin_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Array:
    """`max(margin + d(anchor, positive) - d(anchor, negative), 0)`. With `swap`, the positive may be the anchor."""
    x = floating("triplet_margin_loss", anchor)
    anchor, positive, negative = widened(x), beside(positive, x), beside(negative, x)
    far = pairwise_distance(anchor, negative, p, eps)
    far = ops.minimum(far, pairwise_distance(positive, negative, p, eps)) if swap else far
    return reduced(
        "triplet_margin_loss", _hinge(margin + pairwise_distance(anchor, positive, p, eps) - far), reduction, x
    )
