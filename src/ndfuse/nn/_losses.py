"""The losses and distances as modules. Weights of classes or elements are buffers."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

from ndfuse._array.array import Array
from ndfuse.nn import functional
from ndfuse.nn._module import Module, settings


class _WeightedLoss(Module):
    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        self.register_buffer("weight", weight)
        self.reduction = reduction


class NLLLoss(_WeightedLoss):
    """`functional.nll_loss`."""

    def __init__(self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index = ignore_index

    def forward(self, input: Any, target: Any) -> Array:
        return functional.nll_loss(input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


class CrossEntropyLoss(_WeightedLoss):
    """`functional.cross_entropy`."""

    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, input: Any, target: Any) -> Array:
        return functional.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class BCELoss(_WeightedLoss):
    """`functional.binary_cross_entropy`."""

    def forward(self, input: Any, target: Any) -> Array:
        return functional.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """`functional.binary_cross_entropy_with_logits`."""

    def __init__(self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None) -> None:
        super().__init__(weight, reduction=reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Any, target: Any) -> Array:
        return functional.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class MultiMarginLoss(_WeightedLoss):
    """`functional.multi_margin_loss`."""

    def __init__(self, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(weight, reduction=reduction)
        self.p, self.margin = p, margin

    def forward(self, input: Any, target: Any) -> Array:
        return functional.multi_margin_loss(input, target, self.p, self.margin, self.weight, reduction=self.reduction)


@settings
class KLDivLoss(Module):
    """`functional.kl_div`."""

    _: KW_ONLY
    reduction: str = "mean"
    log_target: bool = False

    def forward(self, input: Any, target: Any) -> Array:
        return functional.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


@settings
class MSELoss(Module):
    """`functional.mse_loss`."""

    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input: Any, target: Any) -> Array:
        return functional.mse_loss(input, target, reduction=self.reduction)


@settings
class L1Loss(Module):
    """`functional.l1_loss`."""

    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input: Any, target: Any) -> Array:
        return functional.l1_loss(input, target, reduction=self.reduction)


@settings
class SmoothL1Loss(Module):
    """`functional.smooth_l1_loss`."""

    _: KW_ONLY
    reduction: str = "mean"
    beta: float = 1.0

    def forward(self, input: Any, target: Any) -> Array:
        return functional.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


@settings
class HuberLoss(Module):
    """`functional.huber_loss`."""

    reduction: str = "mean"
    delta: float = 1.0

    def forward(self, input: Any, target: Any) -> Array:
        return functional.huber_loss(input, target, reduction=self.reduction, delta=self.delta)


@settings
class SoftMarginLoss(Module):
    """`functional.soft_margin_loss`."""

    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input: Any, target: Any) -> Array:
        return functional.soft_margin_loss(input, target, reduction=self.reduction)


@settings
class HingeEmbeddingLoss(Module):
    """`functional.hinge_embedding_loss`."""

    margin: float = 1.0
    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input: Any, target: Any) -> Array:
        return functional.hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


@settings
class MarginRankingLoss(Module):
    """`functional.margin_ranking_loss`."""

    margin: float = 0.0
    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input1: Any, input2: Any, target: Any) -> Array:
        return functional.margin_ranking_loss(input1, input2, target, self.margin, reduction=self.reduction)


@settings
class CosineEmbeddingLoss(Module):
    """`functional.cosine_embedding_loss`."""

    margin: float = 0.0
    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input1: Any, input2: Any, target: Any) -> Array:
        return functional.cosine_embedding_loss(input1, input2, target, self.margin, reduction=self.reduction)


@settings
class TripletMarginLoss(Module):
    """`functional.triplet_margin_loss`."""

    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, anchor: Any, positive: Any, negative: Any) -> Array:
        return functional.triplet_margin_loss(
            anchor, positive, negative, self.margin, self.p, self.eps, self.swap, reduction=self.reduction
        )


@settings
class CosineSimilarity(Module):
    """`functional.cosine_similarity`."""

    dim: int = 1
    eps: float = 1e-8

    def forward(self, x1: Any, x2: Any) -> Array:
        return functional.cosine_similarity(x1, x2, self.dim, self.eps)


@settings
class PairwiseDistance(Module):
    """`functional.pairwise_distance`."""

    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False

    def forward(self, x1: Any, x2: Any) -> Array:
        return functional.pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)
