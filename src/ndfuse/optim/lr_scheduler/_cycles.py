"""Schedules that take the rate up and down between bounds, and the momentum the other way."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse.nn._arguments import check_choice
from ndfuse.optim._optimizer import Optimizer
from ndfuse.optim.lr_scheduler._base import LRScheduler, set_momentum


def _cosine(start: Any, end: Any, share: Array) -> Any:
    return end + (start - end) / 2 * (1 + ops.cos(math.pi * share))


def _straight(start: Any, end: Any, share: Array) -> Any:
    return start + (end - start) * share


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to `eta_min` in `T_0` steps, again and again, each time `T_mult` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            self._require(isinstance(value, int) and value > 0, f"{name} must be a positive integer", value)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        share = epoch % self.T_0 / self.T_0
        if self.T_mult > 1:
            # Cycle n starts at T_0 * (T_mult**n - 1) / (T_mult - 1). The half step keeps rounding from mattering.
            grown = (epoch + 0.5) / self.T_0 * (self.T_mult - 1) + 1
            length = ops.rint(self.T_0 * self.T_mult ** ops.floor(ops.log(grown) / math.log(self.T_mult)))
            share = (epoch - (length - self.T_0) / (self.T_mult - 1)) / length
        return _cosine(self.base_lrs[group], self.eta_min, share)


class _Cycle(LRScheduler):
    """A subclass gives `_rate` and `_momentum`, and ends its constructor with this one."""

    def __init__(
        self, optimizer: Optimizer, rates: Any, cycle_momentum: bool, momenta: tuple[Any, Any], last_epoch: int
    ) -> None:
        """`rates` are the first ones, and `momenta` the least and the most."""
        has_momentum = not {"momentum", "betas"}.isdisjoint(optimizer.defaults)
        self._require(has_momentum or not cycle_momentum, "without a momentum, cycle_momentum must be False", True)
        self.cycle_momentum = cycle_momentum
        self.base_momentums = self._per_group(optimizer, "base_momentum", momenta[0])
        self.max_momentums = self._per_group(optimizer, "max_momentum", momenta[1])
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["initial_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def _momentum(self, epoch: Array, most: float, least: float) -> Any:
        raise NotImplementedError

    def _sets_momentum(self) -> bool:
        return self.cycle_momentum

    def _move_to(self, epoch: Array) -> None:
        super()._move_to(epoch)
        if self.cycle_momentum:
            for k, group in enumerate(self.optimizer.param_groups):
                set_momentum(group, self._momentum(self._floats(epoch), self.max_momentums[k], self.base_momentums[k]))


class CyclicLR(_Cycle):
    """Takes the rate straight up from `base_lr` to `max_lr` and down again.

    With the mode "triangular2" each peak is half as high as the last, and with "exp_range" the height shrinks by
    `gamma` at each step.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Any,
        max_lr: Any,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        *,
        cycle_momentum: bool = True,
        base_momentum: Any = 0.8,
        max_momentum: Any = 0.9,
        last_epoch: int = -1,
    ) -> None:
        check_choice("CyclicLR", "mode", mode, ("triangular", "triangular2", "exp_range"))
        self.step_size_up, self.step_size_down = (
            step_size_up,
            step_size_up if step_size_down is None else step_size_down,
        )
        self._require(step_size_up > 0 and self.step_size_down >= 0, "the step sizes must be positive", step_size_up)
        self.max_lrs, self.mode, self.gamma = self._per_group(optimizer, "max_lr", max_lr), mode, gamma
        rates = self._per_group(optimizer, "base_lr", base_lr)
        super().__init__(optimizer, rates, cycle_momentum, (base_momentum, max_momentum), last_epoch)

    def _momentum(self, epoch: Array, most: float, least: float) -> Any:
        return _straight(most, least, self._height(epoch))

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        return _straight(self.base_lrs[group], self.max_lrs[group], self._height(epoch))

    def _height(self, epoch: Array) -> Any:
        up, down = self.step_size_up, self.step_size_down
        cycle, within = divmod(epoch, up + down)
        height = ops.where(within <= up, within / up, (up + down - within) / (down or 1))
        if self.mode == "triangular":
            return height
        return height * (0.5**cycle if self.mode == "triangular2" else self.gamma**epoch)


class OneCycleLR(_Cycle):
    """Takes the rate up from `max_lr / div_factor` to `max_lr`, and then down to `final_div_factor` below its start.

    After `total_steps`, which may be given as `epochs` and `steps_per_epoch`, it stays at its last value.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Any,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.85,
        max_momentum: Any = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total > 0, "total_steps, or epochs times steps_per_epoch, must be positive", total)
        self._require(0 <= pct_start <= 1, "pct_start must be in [0, 1]", pct_start)
        check_choice("OneCycleLR", "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self.total_steps, self.pct_start, self.three_phase = total, pct_start, three_phase
        self.anneal_strategy, self.final_div_factor = anneal_strategy, final_div_factor
        self.max_lrs = self._per_group(optimizer, "max_lr", max_lr)
        rates = [rate / div_factor for rate in self.max_lrs]
        super().__init__(optimizer, rates, cycle_momentum, (base_momentum, max_momentum), last_epoch)

    def _momentum(self, epoch: Array, most: float, least: float) -> Any:
        return self._along(epoch, most, least, most)

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        first = self.base_lrs[group]
        return self._along(epoch, first, self.max_lrs[group], first / self.final_div_factor)

    def _along(self, epoch: Array, first: float, turning: float, last: float) -> Any:
        turn, end = self.pct_start * self.total_steps - 1, self.total_steps - 1
        corners = [(0, first), (turn, turning), *[(2 * turn, first)] * self.three_phase, (end, last)]
        curve, epoch = _cosine if self.anneal_strategy == "cos" else _straight, ops.minimum(epoch, end)
        value = self._floats(last)
        for (start, before), (stop, after) in reversed(list(pairwise(corners))):
            if start < stop:
                value = ops.where(epoch <= stop, curve(before, after, (epoch - start) / (stop - start)), value)
        return value
