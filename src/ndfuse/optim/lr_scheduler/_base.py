"""What every schedule shares: its optimiser, its count and its state."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._array.placement import call_on
from ndfuse._core.devices import Device
from ndfuse._core.dtypes import INT64
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse.nn._loading import StateError
from ndfuse.optim._groups import ParameterGroup, live_numbers
from ndfuse.optim._optimizer import Optimizer


class Schedule:
    """`_live` has the arrays that a step changes. They and the public attributes of plain values are the state."""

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

    def state_dict(self) -> dict[str, Any]:
        """The count and the arguments, as Python's values. The rates belong to the optimiser's state."""
        plain = {name: copy(x) for name, x in vars(self).items() if not name.startswith("_") and _is_plain(x)}
        return plain | {name: x.item() for name, x in self._live.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        present = self.state_dict()
        if missing := present.keys() - state_dict.keys():
            raise StateError(f"load_state_dict: the state of {type(self).__name__} needs {sorted(missing)}")
        for name, value in present.items():
            if name in self._live:
                self._live[name][...] = state_dict[name]
            elif value != state_dict[name]:
                setattr(self, name, copy(state_dict[name]))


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
