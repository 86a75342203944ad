"""`ParameterGroup`: some parameters and their options, held so that a compiled step sees them change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.devices import Device
from ndfuse._core.dtypes import FLOAT32, FLOAT64
from ndfuse._core.errors import ArgumentError, MissingKeyError
from ndfuse._core.mode import changed_mode
from ndfuse._ir.bind import report_change

# These are kept in arrays, which a compiled function reads on each call. A change to any other option is a new trace.
LIVE_OPTIONS = ("lr", "betas", "momentum", "weight_decay")
_OFF_AT_ZERO = ("momentum", "weight_decay")


def live_numbers(values: Any, device: Device) -> Array:
    """An array for numbers that change during training, in the widest floats that the device has."""
    return ops.array(values, FLOAT32 if FLOAT64 in device.lacks else FLOAT64, device=device)


class ParameterGroup(Mapping[str, Any]):
    """It reads and is assigned to like one of PyTorch's dicts. A live option reads as a 0-d array, or a pair of them.

    `steps` counts each parameter's updates, and `factors` has what follows from those counts, and `slots` has each
    parameter's other state. `new_slots` gives the names and first values that the group's present options call for.
    """

    frozen: frozenset[int] = frozenset()  # the parameters that have been frozen from the start, and so have no slots

    def __init__(
        self,
        parameters: Sequence[Array],
        options: Mapping[str, Any],
        new_slots: Callable[[ParameterGroup], Mapping[str, float]],
        frozen: Iterable[int],
    ) -> None:
        self.parameters = list(parameters)
        self.dtypes = tuple(x.dtype for x in parameters)
        self.steps = live_numbers([0] * len(parameters), parameters[0].device)
        self.slots: list[dict[str, Array]] = [{} for _ in parameters]
        self.factors: dict[str, Array] = {}
        self.live = {name: live_numbers(options[name], self.device) for name in LIVE_OPTIONS if name in options}
        self._plain = {name: value for name, value in options.items() if name not in self.live}
        self._off = {name: not options[name] for name in _OFF_AT_ZERO if name in options}
        self._new_slots, self.frozen = new_slots, frozenset(frozen)
        self._add_slots()

    @property
    def device(self) -> Device:
        """Where the state is."""
        return self.steps.device

    def thaw(self, numbers: Iterable[int]) -> None:
        """Give slots to those of these parameters that have none."""
        if thawed := self.frozen.intersection(numbers):
            self.frozen -= thawed
            self._add_slots()

    def _add_slots(self) -> None:
        with changed_mode(scope=None):  # the state must outlive a `Scope` around one step
            for name, first in self._new_slots(self).items():
                for k, (x, slots) in enumerate(zip(self.parameters, self.slots, strict=True)):
                    if name not in slots and k not in self.frozen:
                        report_change(slots)
                        slots[name] = ops.full_like(x, first, ops.promote_types(x.dtype, FLOAT32))

    def state_of(self, k: int) -> dict[str, Array]:
        """The arrays that make up a parameter's state. Its count is a view of `steps`."""
        return {"step": self.steps[k, ...], **self.slots[k]}

    def uses(self, name: str) -> bool:
        """Whether the momentum or the weight decay is on. It is off while it was last given as the Python number 0."""
        return not self._off[name]

    def fixed_options(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of these that are not kept in arrays, and for the momentum and the weight decay, whether each is on."""
        known = self._plain | {name: not is_off for name, is_off in self._off.items()}
        return {name: known[name] for name in names if name in known}

    def __iter__(self) -> Iterator[str]:
        return iter(("params", *self.live, *self._plain))

    def __len__(self) -> int:
        return 1 + len(self.live) + len(self._plain)

    def __getitem__(self, name: str) -> Any:
        if name in self.live:
            return tuple(self.live[name]) if self.live[name].ndim else self.live[name][()]
        if name not in self._plain and name != "params":
            raise MissingKeyError(f"the parameter group has no option {name!r}")
        return self._plain.get(name, self.parameters)

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "params":
            raise ArgumentError("a group's parameters cannot be replaced; use add_param_group")
        report_change(self._plain, self._off)
        if name not in self.live:
            self._plain[name] = value
        else:
            self.live[name][...] = value
        if name in self._off:
            self._off[name] = not isinstance(value, Array) and not value
        self._add_slots()

    def take_over(self, other: ParameterGroup) -> None:
        """Copy in the options and state of a group of the same parameters. A compiled step then needs no new trace."""
        for name, value in other.options().items():
            if name in self.live or name not in self._plain or self._plain[name] != value:
                self[name] = value
        for name in self._plain.keys() - other._plain.keys() - {"initial_lr"}:  # a schedule that exists needs that
            report_change(self._plain)
            del self._plain[name]
        self.thaw(self.frozen - other.frozen)
        self.steps[...] = other.steps
        first = self._new_slots(self)
        for ours, theirs in zip(self.slots, other.slots, strict=True):
            for name, x in ours.items():
                x[...] = theirs.get(name, first.get(name, 0))

    def options(self) -> dict[str, Any]:
        """The options as Python's values."""
        live = {name: tuple(x.tolist()) if x.ndim else float(x) for name, x in self.live.items()}
        return live | self._plain

    def __repr__(self) -> str:
        return f"ParameterGroup({len(self.parameters)} parameters, {self.options()})"
