"""Schedules that change the present rate, so that they can be chained, and go on from a rate that was set by hand."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse.optim._optimizer import Optimizer
from ndfuse.optim.lr_scheduler._base import LRScheduler


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, "step_size must be positive", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        return ops.where((epoch > 0) & (epoch % self.step_size == 0), rate * self.gamma, rate)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = sorted(map(int, milestones)), gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        for milestone in self.milestones:
            rate = ops.where(epoch == milestone, rate * self.gamma, rate)
        return rate


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    _resumes_in_place = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        return ops.where(epoch > 0, rate * self.gamma, rate)


class ConstantLR(LRScheduler):
    """Keeps the rate at `factor` of itself for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 < factor <= 1, "factor must be in (0, 1]", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        return ops.where(epoch == 0, rate * self.factor, ops.where(epoch == self.total_iters, rate / self.factor, rate))


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes evenly from `start_factor` to `end_factor` in `total_iters` steps."""

    _resumes_in_place = True

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor must be in (0, 1]", start_factor)
        self._require(0 <= end_factor <= 1, "end_factor must be in [0, 1]", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        start, rise = self.start_factor, self.end_factor - self.start_factor
        growth = ops.where(epoch > self.total_iters, 0, rise / (self.total_iters * start + (epoch - 1) * rise))
        return rate * ops.where(epoch == 0, start, 1 + growth)


class PolynomialLR(LRScheduler):
    """Scales the rate by `(1 - step / total_iters) ** power`, down to zero."""

    _resumes_in_place = True

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        left = self.total_iters - epoch
        return ops.where((epoch == 0) | (left < 0), rate, rate * (left / (left + 1)) ** self.power)


class CosineAnnealingLR(LRScheduler):
    """Takes the rate down to `eta_min` along half a cosine of `T_max` steps, and after that up again."""

    _resumes_in_place = True

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max > 0, "T_max must be positive", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        # The square of this is (1 + cos) / 2, but keeps its precision near the trough.
        now, before = (ops.cos(math.pi / 2 * (x / self.T_max)) for x in (epoch, epoch - 1))
        scaled = self.eta_min + (rate - self.eta_min) * (now / before) ** 2
        rising = rate + (self.base_lrs[group] - self.eta_min) * now**2
        was_lowest = (epoch - 1) % (2 * self.T_max) == self.T_max
        return ops.where(epoch == 0, rate, ops.where(was_lowest, rising, scaled))
