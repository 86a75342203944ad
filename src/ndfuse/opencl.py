"""Working beside your own OpenCL code, through pyopencl's objects."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_device_memory
from ndfuse._array.state import View
from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._core import devices, dtypes, shapes
from ndfuse._core.devices import Device
from ndfuse._core.errors import ArgumentError, DeviceError, DTypeError
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode
from ndfuse._runtime.backends import accelerator_of, driver, enlist, kernel_code

__all__ = ["from_buffer", "from_queue", "queue"]


def queue(device: Device | str | None = None) -> Any:
    """The `pyopencl.CommandQueue` that a device's work goes to, in order. It has the `context` and the `device`.

    The device is the default one if that is OpenCL's, and otherwise the first.
    """
    return accelerator_of("opencl", device, "opencl.queue").queue


def from_queue(queue: Any) -> Device:
    """A device whose work goes to your own in-order `pyopencl.CommandQueue`. One queue always gives one device."""
    opencl = driver("opencl")
    if not isinstance(queue, opencl.cl.CommandQueue):
        raise DTypeError(f"opencl.from_queue: expected a pyopencl.CommandQueue, not {type(queue).__name__}")
    with devices.LOCK:
        known = devices.devices_of("opencl")
        found = [device for device in known if _queue_in_use(device) == queue]
        if not found:
            known.append(enlist(opencl.accelerator(queue, len(known), kernel_code)))
        return devices.find_device((found or known)[-1])


def _queue_in_use(device: Device) -> Any:
    """Asking a device for its queue would make one."""
    return vars(accelerator_of("opencl", device, "opencl")).get("queue")


def from_buffer(buffer: Any, shape: Any, dtype: Any, *, device: Device | str | None = None) -> Array:
    """An array in C order over a `pyopencl.Buffer`, so that each side sees the other's writes. It keeps the buffer.

    The device must have the buffer's context. If none is given, it is the default device or else the first that does.
    """
    call, cl = "opencl.from_buffer", driver("opencl").cl
    if not isinstance(buffer, cl.MemoryObjectHolder):
        raise DTypeError(f"{call}: expected a pyopencl.Buffer, not {type(buffer).__name__}")
    shape, dtype = shapes.as_shape(shape, call), dtypes.as_dtype(dtype)
    candidates = [current_mode().device, *devices.devices_of("opencl")] if device is None else [device]
    queues = {x: _queue_in_use(x) for x in map(devices.find_device, candidates) if x.backend == "opencl"}
    place = next((x for x, queue in queues.items() if queue is not None and queue.context == buffer.context), None)
    if place is None:
        raise DeviceError(
            f"{call}: the buffer's context is not that of {device or 'any device'}; "
            "make it in nf.opencl.queue().context, or hand over your queue with nf.opencl.from_queue"
        )
    memory = DeviceBuffer(accelerator_of("opencl", place, call), buffer, shape, dtype)
    if memory.nbytes > buffer.size:
        raise ArgumentError(
            f"{call}: {dtype}{list(shape)} takes {memory.nbytes} bytes, and the buffer has {buffer.size}"
        )
    return from_device_memory(memory, place, View(contiguous(shape), dtype, not buffer.flags & cl.mem_flags.READ_ONLY))
