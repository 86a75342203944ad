"""Schedules of the learning rate. Their counts are arrays, so `step` may be called inside a compiled function."""

from ndfuse._core.naming import claim_classes as _claim_classes
from ndfuse.optim.lr_scheduler._base import LRScheduler
from ndfuse.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from ndfuse.optim.lr_scheduler._cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from ndfuse.optim.lr_scheduler._decays import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from ndfuse.optim.lr_scheduler._functions import LambdaLR, MultiplicativeLR
from ndfuse.optim.lr_scheduler._plateau import ReduceLROnPlateau

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_claim_classes(globals())
