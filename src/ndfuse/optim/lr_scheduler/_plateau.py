"""The schedule that follows a metric."""

from __future__ import annotations

import math
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.placement import call_on
from ndfuse.nn._arguments import check_choice, shaped
from ndfuse.optim._optimizer import Optimizer
from ndfuse.optim.lr_scheduler._base import Schedule


class ReduceLROnPlateau(Schedule):
    """Multiplies the rate by `factor` once a metric has failed to improve for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Any = 0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer, 0)
        check_choice("ReduceLROnPlateau", "mode", mode, ("min", "max"))
        check_choice("ReduceLROnPlateau", "threshold_mode", threshold_mode, ("rel", "abs"))
        self._require(factor < 1, "factor must be less than 1", factor)
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lrs = self._per_group(optimizer, "min_lr", min_lr)
        self._live["best"] = self._floats(math.inf if mode == "min" else -math.inf)
        self._live.update((name, self._live["last_epoch"].copy()) for name in ("num_bad_epochs", "cooldown_counter"))

    def step(self, metrics: Any) -> None:
        """Count a step at which the metric had this value, and lower the rates if it is time."""
        call_on(self._device, self._judge, shaped("ReduceLROnPlateau.step", "metric", self._floats(metrics), ()))

    def _judge(self, metric: Any) -> None:
        best, failures, resting = (self._live[name] for name in ("best", "num_bad_epochs", "cooldown_counter"))
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        improved = metric < goal if self.mode == "min" else metric > goal
        count = ops.where(improved | (resting > 0), 0, failures + 1)
        lowers = count > self.patience
        for group, least in zip(self.optimizer.param_groups, self.min_lrs, strict=True):
            lowered = ops.maximum(group["lr"] * self.factor, least)
            group["lr"] = ops.where(lowers & (group["lr"] - lowered > self.eps), lowered, group["lr"])
        best[...] = ops.where(improved, metric, best)
        failures[...] = ops.where(lowers, 0, count)
        resting[...] = ops.where(lowers, self.cooldown, ops.maximum(resting - 1, 0))
        self._live["last_epoch"] += 1
