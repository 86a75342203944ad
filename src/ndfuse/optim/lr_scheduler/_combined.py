"""Schedules made of others, whose counts follow from the whole one's."""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError
from ndfuse.optim._optimizer import Optimizer
from ndfuse.optim.lr_scheduler._base import LRScheduler


def _checked(call: str, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> list[LRScheduler]:
    if not schedulers or not all(isinstance(x, LRScheduler) for x in schedulers):
        raise ArgumentError(f"{call}: it needs one or more schedules, and cannot take ReduceLROnPlateau")
    if any(x.optimizer is not (optimizer or schedulers[0].optimizer) for x in schedulers):
        raise ArgumentError(f"{call}: all the schedules must belong to the same optimiser")
    return list(schedulers)


class _Combined(LRScheduler):
    _schedulers: list[LRScheduler]

    def _parts(self) -> Sequence[LRScheduler]:
        return self._schedulers


class ChainedScheduler(_Combined):
    """Steps each of some schedules in turn."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._schedulers = _checked("ChainedScheduler", schedulers, optimizer)
        super().__init__(schedulers[0].optimizer)

    def _start(self, resumes: bool) -> None:
        """Each of the schedules started when it was made."""

    def _move_to(self, epoch: Array) -> None:
        self._live["last_epoch"][...] = epoch
        for scheduler in self._schedulers:
            scheduler._move_to(epoch)


class SequentialLR(_Combined):
    """Follows one schedule after another. At each of the `milestones` the next starts, from its own first rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._schedulers, self.milestones = _checked("SequentialLR", schedulers, optimizer), list(map(int, milestones))
        fits = len(milestones) == len(schedulers) - 1 and self.milestones == sorted(self.milestones)
        self._require(fits, f"{len(schedulers)} schedules need {len(schedulers) - 1} rising milestones", milestones)
        super().__init__(optimizer, last_epoch)

    def _move_to(self, epoch: Array) -> None:
        """Every schedule moves, within its own span, and those that are not in charge have their writes undone."""
        self._live["last_epoch"][...] = epoch
        groups, spans = self.optimizer.param_groups, zip([0, *self.milestones], [*self.milestones, None], strict=True)
        options = [x for group in groups for x in group.live.values()]
        for scheduler, (start, stop) in zip(self._schedulers, spans, strict=True):
            if stop == start:
                continue
            before = [x.copy() for x in options]
            for group, rate in zip(groups, scheduler.base_lrs, strict=True):
                group["lr"] = ops.where(epoch == start, rate, group["lr"])
            within = ops.clip(epoch, start, None if stop is None else stop - 1)
            scheduler._move_to(within - start)
            for x, old in zip(options, before, strict=True):
                x[...] = ops.where(within == epoch, x, old)
