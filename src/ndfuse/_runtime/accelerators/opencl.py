"""An OpenCL device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ndfuse._backends.base import Source
from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._backends.gpu.opencl import OpenClBackend, find_devices
from ndfuse._core.errors import ArgumentError, DeviceError
from ndfuse._runtime.accelerators.base import Accelerator, UserSource


class OpenClAccelerator(Accelerator, OpenClBackend):
    def size_of(self, handle: Any) -> int:
        return handle.size if isinstance(handle, cl.MemoryObjectHolder) and handle.context == self.queue.context else 0

    def copy_bytes(self, target: cl.Buffer, at: int, source: cl.Buffer, start: int, nbytes: int) -> None:
        cl.enqueue_copy(self.queue, target, source, dst_offset=at, src_offset=start, byte_count=nbytes)

    def mark(self) -> cl.Event:
        event = cl.enqueue_marker(self.queue)
        self.queue.flush()
        return event

    def queue_after(self, event: cl.Event) -> None:
        if event.get_info(cl.event_info.CONTEXT) == self.queue.context:
            cl.enqueue_barrier(self.queue, [event])
        else:  # OpenCL has no order between contexts
            event.wait()

    def wait_for(self, event: cl.Event) -> None:
        event.wait()

    def has_passed(self, event: cl.Event) -> bool:
        return bool(event.command_execution_status == cl.command_execution_status.COMPLETE)

    def seconds_between(self, first: cl.Event, second: cl.Event) -> float:
        if not self.queue.properties & cl.command_queue_properties.PROFILING_ENABLE:
            raise DeviceError(f"elapsed_time: the queue of {self.place} was made without PROFILING_ENABLE")
        return float(second.profile.end - first.profile.end) / 1e9

    def user_function(self, source: str, name: str) -> Any:
        try:
            return self._code_for(self, UserSource(self, source, name))
        except cl.Error as error:
            raise ArgumentError(f"kernel: cannot build a kernel named {name} for {self.place}: {error}") from None

    def launch_user_function(
        self,
        function: cl.Kernel,
        arguments: Sequence[DeviceBuffer | np.generic],
        threads: tuple[int, ...],
        block: tuple[int, ...] | None,
    ) -> None:
        if len(arguments) != function.num_args:
            raise ArgumentError(
                f"kernel: {function.function_name} takes {function.num_args} arguments, "
                f"but the inputs and outputs are {len(arguments)}"
            )
        if block is not None:
            threads = tuple(-(-count // side) * side for count, side in zip(threads, block, strict=True))
        try:
            for k, x in enumerate(arguments):
                function.set_arg(k, x.handle if isinstance(x, DeviceBuffer) else x.tobytes())
            cl.enqueue_nd_range_kernel(self.queue, function, threads, block)
        except cl.Error as error:
            raise ArgumentError(f"kernel: cannot launch {function.function_name}: {error}") from None
        self.queue.flush()


def accelerator(place: Any, index: int, code_for: Callable[[Any, Source], Any]) -> OpenClAccelerator:
    """`place` is one of pyopencl's devices or queues."""
    made = OpenClAccelerator(place, code_for)
    made.stand_as("opencl", index)
    return made


def find_accelerators(code_for: Callable[[Any, Source], Any]) -> list[OpenClAccelerator]:
    return [accelerator(device, index, code_for) for index, device in enumerate(find_devices())]
