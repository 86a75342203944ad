"""A call runs where its arrays are: their device is the default for whatever it creates inside itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from ndfuse._array.state import OUR_CLASSES
from ndfuse._core.devices import ACCELERATORS, CPU, Device, find_device
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._core.shapes import MAX_DIMS

F = TypeVar("F", bound=Callable[..., Any])

_CONTAINERS = frozenset({list, tuple, dict})


def device_among(items: Iterable[Any]) -> Device | None:
    """The first device besides the CPU that has one of these arrays; else the CPU, if there is an array at all."""
    found = None
    for _ in range(MAX_DIMS):  # a list may hold itself
        inner: dict[int, Any] = {}
        for item in items:
            if type(item) in OUR_CLASSES:
                found = item.device
                if found is not CPU:
                    return cast(Device, found)
            elif type(item) in _CONTAINERS:
                inner[id(item)] = item.values() if type(item) is dict else item
        if not inner:
            break
        items = [item for values in inner.values() if _may_hold_arrays(values) for item in values]
    return found


def _may_hold_arrays(values: Iterable[Any]) -> bool:
    kinds = set(map(type, values))
    return not (kinds.isdisjoint(OUR_CLASSES) and kinds.isdisjoint(_CONTAINERS))


def other_device(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Device | None:
    """The device that a call belongs on, unless that is the default already."""
    named = kwargs.get("device")
    device = device_among((*args, *kwargs.values())) if named is None else find_device(named)
    return None if device is current_mode().device else device


def call_on(device: Device, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with changed_mode(device=device):
        return function(*args, **kwargs)


def placed(function: F, opened: Callable[[Any], Sequence[Any]] = tuple) -> F:
    """`function`, with its arguments' device as the default while it runs. `opened` finds arrays in other objects."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if ACCELERATORS and (device := other_device(opened((*args, *kwargs.values())), {})):
            return call_on(device, function, *args, **kwargs)
        return function(*args, **kwargs)

    return cast(F, wrapper)
