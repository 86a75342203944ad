"""A CUDA device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any
from weakref import WeakSet, ref

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from ndfuse._backends.base import Source
from ndfuse._backends.gpu.cuda import CudaBackend, device_count
from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._backends.gpu.target import PACK_BYTES
from ndfuse._core.dtypes import CANONICAL, DType, HostArray
from ndfuse._core.errors import ArgumentError, ExchangeError
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._runtime.accelerators.base import Accelerator, UserSource

_BLOCKS = {1: (256,), 2: (32, 8), 3: (16, 4, 4)}


class CudaAccelerator(Accelerator, CudaBackend):
    def __init__(self, index: int, code_for: Callable[[Any, Source], Any]) -> None:
        super().__init__(index, code_for)
        self._shared: WeakSet[DeviceBuffer] = WeakSet()
        self._exports: set[ref[DeviceBuffer]] = set()
        self._ended_exports: list[ref[DeviceBuffer]] = []
        self._ending_exports = RLock()

    def size_of(self, handle: Any) -> int:
        is_ours = isinstance(handle, cupy.cuda.MemoryPointer) and handle.device_id == self.index
        return int(handle.mem.ptr + handle.mem.size - handle.ptr) if is_ours and not handle.ptr % PACK_BYTES else 0

    # Memory that other libraries have too. They may use it on any stream, and none of them says when it has finished.

    def from_dlpack(self, foreign: Any) -> Any:
        """CuPy's array over it. The producer gets the stream that is current, and makes that wait for its own."""
        with self.selected():
            return cupy.from_dlpack(foreign)

    def from_interface(self, foreign: Any) -> Any:
        """CuPy's array over a `__cuda_array_interface__` on this device. CuPy would copy one from another."""
        with self.selected():
            return cupy.asarray(foreign)

    def borrowed(self, array: Any, first: int, size: int) -> DeviceBuffer:
        """The elements of one of CuPy's arrays from position `first` on, which may be negative."""
        buffer = DeviceBuffer(self, array.data + first * array.itemsize, (size,), CANONICAL[array.dtype])
        self._shared.add(buffer)
        return buffer

    def exported(self, buffer: DeviceBuffer, layout: Layout, dtype: DType) -> Any:
        """CuPy's view of a buffer, for another library."""
        if buffer not in self._shared:
            # Later references are called back first, so this one is noted before the pool has the block again.
            self._exports.add(ref(buffer, self._ended_exports.append))
            self._shared.add(buffer)
        with self.selected():
            return self.as_cupy(buffer, layout, dtype)

    def allocate(self, shape: Shape, dtype: DType) -> DeviceBuffer:
        """A consumer may drop our array while its read is still queued, and this may be that array's block."""
        buffer = super().allocate(shape, dtype)
        if self._ended_exports:
            with self._ending_exports:
                ended = self._ended_exports.copy()
                self.synchronize_all_streams()
                self._exports.difference_update(ended)
                del self._ended_exports[: len(ended)]
        return buffer

    def read(self, buffer: Any, start: int, nbytes: int) -> HostArray:
        if buffer in self._shared:
            self.synchronize_all_streams()
        return super().read(buffer, start, nbytes)

    def copy(self, target: Any, source: Any, nbytes: int, *, start: int = 0, at: int = 0) -> None:
        """Kernels never touch shared memory: they read a copy of it, and their results are copied into it."""
        if target in self._shared or source in self._shared:
            self.synchronize_all_streams()
        super().copy(target, source, nbytes, start=start, at=at)

    # The queue

    def copy_bytes(self, target: Any, at: int, source: Any, start: int, nbytes: int) -> None:
        with self.selected():
            self.copying(target.ptr + at, source.ptr + start, nbytes)()

    def mark(self) -> Any:
        with self.selected():
            return self.stream.record()

    def queue_after(self, event: Any) -> None:
        with self.selected():
            self.stream.wait_event(event)

    def wait_for(self, event: Any) -> None:
        with self.selected():
            event.synchronize()

    def has_passed(self, event: Any) -> bool:
        with self.selected():
            return bool(event.done)

    def seconds_between(self, first: Any, second: Any) -> float:
        with self.selected():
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
        with self.selected():
            try:
                function(grid, block, values, 0, self.stream)
            except driver.CUDADriverError as error:
                raise ArgumentError(f"kernel: cannot launch {grid} blocks of {block} threads: {error}") from None


def device_at(address: int) -> str:
    """The name of the device whose memory is at an address."""
    index = runtime.pointerGetAttributes(address).device
    if index < 0:
        raise ExchangeError(f"{address:#x} is not an address on a CUDA device")
    return f"cuda:{index}"


def find_accelerators(code_for: Callable[[Any, Source], Any]) -> list[CudaAccelerator]:
    found = [CudaAccelerator(index, code_for) for index in range(device_count())]
    for accelerator in found:
        accelerator.stand_as("cuda", accelerator.index)
    return found
