"""What the runtime needs of a GPU besides running plans."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndfuse._backends.base import LibraryOperand
from ndfuse._backends.gpu.backend import GpuBackend
from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._compiler.tasks import Task
from ndfuse._core.devices import Device
from ndfuse._core.dtypes import COMPLEX128, FLOAT64, UINT8, HostArray
from ndfuse._ir.primitive import Library, Spec
from ndfuse._ir.program import Program
from ndfuse._runtime import profile
from ndfuse._runtime.device_forms import DEVICE_FORMS, LAUNCH_FORMS
from ndfuse._runtime.pools import AcceleratorPool


@dataclass(frozen=True)
class UserSource:
    """A user's own program, as a `Source` that loads as its one kernel."""

    backend: GpuBackend
    program: str
    name: str

    def text(self) -> str:
        return self.program

    def binary(self, text: str) -> bytes:
        return self.backend.compile(text)

    def load(self, binary: bytes) -> Any:
        return self.backend.load(binary, (self.name,))[self.name]


class Accelerator(GpuBackend):
    """It comes before a driver's back end among the bases of a class, so that it can count the transfers."""

    place: Device

    def stand_as(self, backend: str, index: int) -> None:
        lacks = frozenset(() if self.target.has_float64 else (FLOAT64, COMPLEX128))
        self.place = Device(backend, index, self.total_memory, lacks)
        self.pool = AcceleratorPool(self, self.place, self.size_of)

    def library_launch(self, program: Program, task: Task, specs: Sequence[Spec]) -> Any:
        form = LAUNCH_FORMS.get(program[task.call].primitive) if self.can_capture and task.call is not None else None
        return super().library_launch(program, task, specs) if form is None else form(self, program, task)

    def call_library(
        self, primitive: Library, operands: Sequence[LibraryOperand], params: tuple[Any, ...]
    ) -> Sequence[DeviceBuffer] | None:
        form = DEVICE_FORMS.get(primitive)
        return super().call_library(primitive, operands, params) if form is None else form(self, operands, *params)

    def upload(self, handle: Any, array: HostArray) -> None:
        profile.record_copy(f"to {self.place}", array.nbytes)
        super().upload(handle, array)  # type: ignore[safe-super]

    def download(self, handle: Any, array: HostArray) -> None:
        profile.record_copy(f"from {self.place}", array.nbytes)
        super().download(handle, array)  # type: ignore[safe-super]

    def read(self, buffer: Any, start: int, nbytes: int) -> HostArray:
        """A new copy of some of a buffer's bytes."""
        part = buffer
        if start:
            part = self.allocate((nbytes,), UINT8)
            self.copy(part, buffer, nbytes, start=start)
        array = np.empty(nbytes, UINT8)
        self.download(part.handle, array)
        return array

    def copy(self, target: Any, source: Any, nbytes: int, *, start: int = 0, at: int = 0) -> None:
        """Queue a copy from `start` in one buffer to `at` in another."""
        if nbytes:
            self.copy_bytes(target.handle, at, source.handle, start, nbytes)

    def copied(self, source: Any) -> DeviceBuffer:
        target = self.allocate(source.shape, source.dtype)
        self.copy(target, source, target.nbytes)
        return target

    @abstractmethod
    def size_of(self, handle: Any) -> int:
        """The bytes of a block that a user's allocator gave, or 0 if kernels here cannot use it."""

    @abstractmethod
    def copy_bytes(self, target: Any, at: int, source: Any, start: int, nbytes: int) -> None:
        """`copy`, for handles and at least one byte."""

    @abstractmethod
    def mark(self) -> Any:
        """The driver's event for the present end of the queue."""

    @abstractmethod
    def queue_after(self, event: Any) -> None:
        """Make later launches wait for an event of this back end, on any of its devices."""

    @abstractmethod
    def wait_for(self, event: Any) -> None:
        """Make the host wait."""

    @abstractmethod
    def has_passed(self, event: Any) -> bool: ...

    @abstractmethod
    def seconds_between(self, first: Any, second: Any) -> float:
        """Both events have passed."""

    @abstractmethod
    def user_function(self, source: str, name: str) -> Any:
        """A kernel in the driver's own language, compiled through the disk cache, or `ArgumentError`."""

    @abstractmethod
    def launch_user_function(
        self,
        function: Any,
        arguments: Sequence[DeviceBuffer | np.generic],
        threads: tuple[int, ...],
        block: tuple[int, ...] | None,
    ) -> None:
        """Queue it on at least `threads`, in whole blocks."""
