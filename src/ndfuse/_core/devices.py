"""Names for the places where arrays live."""

from __future__ import annotations

from dataclasses import dataclass

from ndfuse._core.errors import DeviceError


@dataclass(frozen=True, repr=False)
class Device:
    backend: str
    index: int = 0

    def __str__(self) -> str:
        return self.backend if self.backend == "cpu" else f"{self.backend}:{self.index}"

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"


CPU = Device("cpu")


def devices() -> list[Device]:
    """The devices that this process can use."""
    return [CPU]


def find_device(name: Device | str) -> Device:
    for device in devices():
        if name in (device, device.backend, f"{device.backend}:{device.index}"):
            return device
    raise DeviceError(f"there is no device {name!r}; the devices are {', '.join(map(str, devices()))}")
