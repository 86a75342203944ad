"""What every schedule shares: its optimiser, its count and its state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.placement import call_on
from ndfuse._core.devices import Device
from ndfuse._core.dtypes import INT64
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._core.undoing import Change, all_or_nothing
from ndfuse.nn._loading import StateError
from ndfuse.optim._groups import ParameterGroup, live_numbers
from ndfuse.optim._optimizer import Optimizer

RATES, _MOMENTA, _PARTS = "_last_lr", "_last_momentum", "_schedulers"  # keys of a state; the first is PyTorch's too


class Schedule:
    """`_live` has the arrays that a step changes. They and the attributes of plain values are the state."""

    def __init__(self, optimizer: Optimizer, epoch: int) -> None:
        self.optimizer = optimizer
        self._live = {"last_epoch": ops.array(epoch, INT64, device=self._groups_of(optimizer)[0].device)}

    @property
    def last_epoch(self) -> Any:
        """The number of steps so far, as a 0-d array."""
        return self._live["last_epoch"][()]

    def _require(self, holds: Any, rule: str, value: Any) -> None:
        if not holds:
            raise ArgumentError(f"{type(self).__name__}: {rule}, not {value!r}")

    def _groups_of(self, optimizer: Optimizer) -> list[ParameterGroup]:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(f"{type(self).__name__}: expected an optimiser, not a {type(optimizer).__name__}")
        return optimizer.param_groups

    def _per_group(self, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
        count = len(self._groups_of(optimizer))
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{name} needs one item for each of the {count} groups", value)
        return values

    @property
    def _device(self) -> Device:
        return self._live["last_epoch"].device

    def _floats(self, values: Any) -> Array:
        return live_numbers(values, self._device)

    def get_last_lr(self) -> list[Any]:
        """The present rate of each group, as 0-d arrays."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def _parts(self) -> Sequence[Schedule]:
        """The schedules that this one is made of."""
        return ()

    def _sets_momentum(self) -> bool:
        return any(part._sets_momentum() for part in self._parts())

    def state_dict(self) -> dict[str, Any]:
        """The count, the arguments, and the optimiser's present values of what this sets, as Python's values."""
        state = {name: copy(x) for name, x in vars(self).items() if _is_plain(x)}
        state |= {name: x.item() for name, x in self._live.items()}
        state |= present_values(self.optimizer.param_groups, self._sets_momentum())
        return state | ({_PARTS: [part.state_dict() for part in self._parts()]} if self._parts() else {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave, and set the optimiser's rates. After an error, nothing has changed."""
        return all_or_nothing(self._changes_to(state_dict), lambda: None)

    def _changes_to(self, state: Mapping[str, Any]) -> Iterator[Change]:
        present, owner = self.state_dict(), type(self).__name__
        if missing := sorted(name for name in present if name not in state and not name.startswith("_")):
            raise StateError(f"load_state_dict: the state of {owner} needs {missing}")
        for name in (name for name in present if name in state):
            old, new = present[name], state[name]
            if name in (RATES, _MOMENTA, _PARTS) and len(new) != len(old):
                kind = "schedules" if name == _PARTS else "parameter groups"
                raise StateError(f"load_state_dict: the state is of {len(new)} {kind}, but this {owner} has {len(old)}")
            if name == _PARTS:
                for part, *states in zip(self._parts(), new, old, strict=True):
                    yield Change(part.load_state_dict, *states)
            elif name in (RATES, _MOMENTA):
                for group, *values in zip(self.optimizer.param_groups, new, old, strict=True):
                    yield Change(partial(_set_rate if name == RATES else set_momentum, group), *values)
            elif name in self._live:
                yield Change(partial(self._live[name].__setitem__, ...), new, old)
            elif old != new:  # an equal one would cost a compiled step a trace
                yield Change(partial(setattr, self, name), copy(new), old)


def present_values(groups: Sequence[Mapping[str, Any]], with_momenta: bool = True) -> dict[str, list[float]]:
    """The part of a schedule's state that comes from an optimiser's groups, or from their saved options."""
    values = {RATES: [float(group["lr"]) for group in groups]}
    if with_momenta:
        values[_MOMENTA] = [float(x["betas"][0] if "betas" in x else x.get("momentum", 0)) for x in groups]
    return values


def _set_rate(group: ParameterGroup, rate: float) -> None:
    group["lr"] = rate


def set_momentum(group: ParameterGroup, momentum: Any) -> None:
    if "betas" in group:
        group.live["betas"][0] = momentum
    else:
        group["momentum"] = live_numbers(momentum, group.device)  # Python's 0 would turn the momentum off


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


class LRScheduler(Schedule):
    """A schedule that follows the count of steps. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`.

    To go on from an earlier run without `load_state_dict`, give the last step's number as `last_epoch`.
    """

    _resumes_in_place = False  # whether the rates that an earlier run left are already those of the next epoch

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer, last_epoch + 1)
        for group in optimizer.param_groups:
            if "initial_lr" not in group:
                self._require(last_epoch == -1, "last_epoch must be -1 for a group without an initial_lr", last_epoch)
                group["initial_lr"] = float(group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self._start(last_epoch != -1)

    def _start(self, resumes: bool) -> None:
        if not (resumes and self._resumes_in_place):
            call_on(self._device, self._move_to, self.last_epoch)

    def get_lr(self) -> list[Any]:
        """The rate of each group at `last_epoch`."""
        epoch = self._floats(self.last_epoch)
        with np.errstate(all="ignore"):  # the formulas divide by zero in branches that they do not take
            return [self._rate(epoch, rate, k) for k, rate in enumerate(self.get_last_lr())]

    def _rate(self, epoch: Array, rate: Array, group: int) -> Any:
        """The rate of a group, from the one that it had until this epoch."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def _move_to(self, epoch: Array) -> None:
        self._live["last_epoch"][...] = epoch
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def step(self) -> None:
        """Count a step, and set the optimiser's rates."""
        call_on(self._device, self._move_to, self.last_epoch + 1)
