"""The places where arrays live. A driver is imported only when one of its devices is asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ndfuse._core.dtypes import DType
from ndfuse._core.errors import DeviceError
from ndfuse._core.loading import imported
from ndfuse._core.system import fork_safe_lock, usable_memory


@dataclass(frozen=True, repr=False, eq=False)
class Device:
    """One of `nf.devices()`. `backend` is "cpu", "cuda" or "opencl", and `index` counts that back end's devices.

    A CUDA device's index is the driver's own. `total_memory` is in bytes, and `lacks` has the dtypes that the device
    has no hardware for. Arrays can have them all the same, and are then computed in software, slowly.
    """

    backend: str
    index: int = 0
    total_memory: int = 0
    lacks: frozenset[DType] = frozenset()

    def __str__(self) -> str:
        return self.backend if self.backend == "cpu" else f"{self.backend}:{self.index}"

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        """A device equals its name, since NumPy's device is the string "cpu" and libraries test for that."""
        return str(self) == str(other) if isinstance(other, Device | str) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return find_device, (str(self),)  # devices are compared by identity


CPU = Device("cpu", total_memory=usable_memory())

# The other devices that have been asked for by name. While there is none, no call needs to look where its arrays are.
ACCELERATORS: set[Device] = set()


def mixed_devices(call: str, first: Device, second: Device) -> DeviceError:
    return DeviceError(f"{call}: the arrays are on different devices, {first} and {second}; move one with to_device")


def _search(backend: str) -> list[Device]:
    found: list[Device] = imported("ndfuse._runtime.backends").search(backend)
    return found


# How each back end finds its devices, or says with a DeviceError why it has none.
SEARCHES: dict[str, Callable[[], list[Device]]] = {
    "cpu": lambda: [CPU],
    "cuda": lambda: _search("cuda"),
    "opencl": lambda: _search("opencl"),
}
_FOUND: dict[str, list[Device]] = {}
LOCK = fork_safe_lock()


def devices_of(backend: str) -> list[Device]:
    """The list itself, which may be added to while holding `LOCK`."""
    with LOCK:
        if backend not in _FOUND:
            _FOUND[backend] = SEARCHES[backend]()
        return _FOUND[backend]


def survey() -> tuple[list[Device], dict[str, str]]:
    """The devices, and for each back end that has none, the reason."""
    found, absent = [], {}
    for backend in SEARCHES:
        try:
            found += devices_of(backend)
        except DeviceError as error:
            absent[backend] = str(error)
    return found, absent


def devices() -> list[Device]:
    """The devices that this process can use, the CPU first. `nf.info()` says why a back end has none."""
    return survey()[0]


def find_device(name: Device | str) -> Device:
    """The device of a name such as "cpu", "cuda" or "opencl:1"."""
    if name is CPU:
        return CPU
    backend, colon, number = str(name).partition(":")
    if backend not in SEARCHES or not isinstance(name, Device | str):
        raise DeviceError(f"there is no device {name!r}; a name is cpu, cuda or opencl, perhaps with an index: cuda:1")
    try:
        candidates = devices_of(backend)
    except DeviceError as error:
        raise DeviceError(f"there is no device {name!r}: {error}") from None
    for device in candidates:
        if not colon or number == str(device.index):
            if device is not CPU:
                ACCELERATORS.add(device)
            return device
    raise DeviceError(f"there is no device {name!r}; that back end has {', '.join(map(str, candidates))}")
