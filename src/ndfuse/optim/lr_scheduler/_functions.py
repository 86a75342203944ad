"""Schedules that a Python function of the step gives. It runs on the host, as one operation of the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._ir.primitive import Library, Spec
from ndfuse._numpy.calls import library
from ndfuse.optim._optimizer import Optimizer
from ndfuse.optim.lr_scheduler._base import LRScheduler

Factor = Callable[[int], float]


def _factors_at(functions: Sequence[Factor], first: int, epoch: int) -> list[float]:
    return [function(epoch) if epoch >= first else 1 for function in functions]


# The parameters are a function from the epoch to the factors, and the result's `Spec`.
SCHEDULE_FACTORS = Library(
    "schedule_factors",
    lambda epoch, factors_at, spec: np.array(factors_at(int(epoch)), spec.dtype),
    lambda epoch, factors_at, spec: spec,
)


class _FromFunctions(LRScheduler):
    _first_epoch: int  # the first that the functions are asked about

    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = self._per_group(optimizer, "lr_lambda", lr_lambda)
        self._require(all(map(callable, self.lr_lambdas)), "lr_lambda must be a function", lr_lambda)
        self._factors_at = partial(_factors_at, self.lr_lambdas, self._first_epoch)
        super().__init__(optimizer, last_epoch)

    def _factors(self) -> Array:
        spec = Spec((len(self.lr_lambdas),), self.optimizer.lr.dtype)
        return library.call(SCHEDULE_FACTORS, [self._live["last_epoch"]], self._factors_at, spec, now=True)


class LambdaLR(_FromFunctions):
    """Sets the rate to its first value times `lr_lambda(step)`. There may be a function for each group."""

    _first_epoch = 0

    def get_lr(self) -> list[Any]:
        return [rate * factor for rate, factor in zip(self.base_lrs, self._factors(), strict=True)]


class MultiplicativeLR(_FromFunctions):
    """Multiplies the rate by `lr_lambda(step)` at every step. There may be a function for each group."""

    _first_epoch, _resumes_in_place = 1, True

    def get_lr(self) -> list[Any]:
        return [rate * factor for rate, factor in zip(self.get_last_lr(), self._factors(), strict=True)]
