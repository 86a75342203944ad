"""A CUDA device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from ndfuse._backends.base import Source
from ndfuse._backends.gpu.cuda import CudaBackend, device_count
from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._core.dtypes import CANONICAL
from ndfuse._core.errors import ArgumentError
from ndfuse._runtime.accelerators.base import Accelerator, UserSource

_ALIGNMENT = 16  # of the widest load in a kernel
_BLOCKS = {1: (256,), 2: (32, 8), 3: (16, 4, 4)}


class CudaAccelerator(Accelerator, CudaBackend):
    can_capture = True

    def size_of(self, handle: Any) -> int:
        is_ours = isinstance(handle, cupy.cuda.MemoryPointer) and handle.device_id == self.index
        return int(handle.mem.ptr + handle.mem.size - handle.ptr) if is_ours and not handle.ptr % _ALIGNMENT else 0

    def from_dlpack(self, foreign: Any) -> Any:
        """CuPy's array over it. CuPy names the current stream to the producer, which makes that stream wait."""
        with cupy.cuda.Device(self.index):  # if the producer is CuPy, it would take our stream for its own
            self.stream.wait_event(cupy.cuda.get_current_stream().record())
        with self.current():
            return cupy.from_dlpack(foreign)

    def from_interface(self, foreign: Any) -> Any:
        """CuPy's array over a `__cuda_array_interface__`. CuPy waits for the stream that it names."""
        return cupy.asarray(foreign)

    def borrowed(self, array: Any, first: int, size: int) -> DeviceBuffer:
        """The elements of one of CuPy's arrays from position `first` on, which may be negative."""
        return DeviceBuffer(self, array.data + first * array.itemsize, (size,), CANONICAL[array.dtype])

    def copy_bytes(self, target: Any, at: int, source: Any, start: int, nbytes: int) -> None:
        with cupy.cuda.Device(self.index):
            runtime.memcpyAsync(
                target.ptr + at, source.ptr + start, nbytes, runtime.memcpyDeviceToDevice, self.stream.ptr
            )

    def mark(self) -> Any:
        with cupy.cuda.Device(self.index):
            return self.stream.record()

    def queue_after(self, event: Any) -> None:
        self.stream.wait_event(event)

    def wait_for(self, event: Any) -> None:
        event.synchronize()

    def has_passed(self, event: Any) -> bool:
        return bool(event.done)

    def seconds_between(self, first: Any, second: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(first, second)) / 1e3

    def user_function(self, source: str, name: str) -> Any:
        try:
            return self._code_for(self, UserSource(self, source, name))
        except driver.CUDADriverError as error:
            raise ArgumentError(f'kernel: cannot load {name} ({error}); it must be extern "C" __global__') from None

    def launch_user_function(
        self,
        function: Any,
        arguments: Sequence[DeviceBuffer | np.generic],
        threads: tuple[int, ...],
        block: tuple[int, ...] | None,
    ) -> None:
        block = block or _BLOCKS[len(threads)]
        grid = tuple(-(-count // side) for count, side in zip(threads, block, strict=True))
        values = [x.handle if isinstance(x, DeviceBuffer) else np.array([x]) for x in arguments]
        with cupy.cuda.Device(self.index):
            try:
                function(grid, block, values, 0, self.stream)
            except driver.CUDADriverError as error:
                raise ArgumentError(f"kernel: cannot launch {grid} blocks of {block} threads: {error}") from None


def find_accelerators(code_for: Callable[[Any, Source], Any]) -> list[CudaAccelerator]:
    found = [CudaAccelerator(index, code_for) for index in range(device_count())]
    for accelerator in found:
        accelerator.stand_as("cuda", accelerator.index)
    return found
