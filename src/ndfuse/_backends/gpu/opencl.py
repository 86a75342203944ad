"""An OpenCL device as a `Backend`. Importing this module needs pyopencl."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator

from ndfuse._backends.base import Source
from ndfuse._backends.gpu.backend import GpuBackend
from ndfuse._backends.gpu.target import OPENCL, Target
from ndfuse._backends.gpu.work import Pass
from ndfuse._backends.queueing import Call
from ndfuse._core.dtypes import UINT8, HostArray
from ndfuse._core.errors import DeviceError

_INSTALL = 'install the OpenCL driver of your GPU, or "pyopencl[pocl]" for one that runs on the CPU'
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)


def find_devices() -> list[cl.Device]:
    """The usable devices of all platforms, GPUs first. If there is none, a `DeviceError` says why."""
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise DeviceError(f"OpenCL has no platform ({error}); {_INSTALL}") from None
    found = [device for platform in platforms for device in platform.get_devices() if _is_usable(device)]
    if not found:
        names = ", ".join(platform.name for platform in platforms)
        raise DeviceError(f"no OpenCL platform ({names}) has a device that compiles OpenCL C 1.2; {_INSTALL}")
    failures = {device: _failure_to_compile(device) for device in found}
    if all(failures.values()):
        raise DeviceError(f"the driver compiles nothing for this processor; install a newer one. {failures[found[0]]}")
    return sorted((x for x in found if not failures[x]), key=lambda device: not device.type & cl.device_type.GPU)


def _failure_to_compile(device: cl.Device) -> str:
    """A driver for the CPU lists a processor that is newer than its compiler, as PoCL 3.0 does AMD's Zen 5."""
    if device.type & cl.device_type.GPU:
        return ""
    try:
        _built(cl.Program(cl.Context([device]), "kernel void nothing(void) {}"), [], device)
    except cl.Error as error:
        return " ".join(str(error).split())
    return ""


def _built(program: cl.Program, options: list[str], device: cl.Device) -> cl.Program:
    """pyopencl warns of any build log, and NVIDIA's driver writes one even when warnings are off."""
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return program.build(options, [device])


def _is_usable(device: cl.Device) -> bool:
    is_old = device.opencl_c_version.startswith(("OpenCL C 1.0", "OpenCL C 1.1"))
    return bool(device.available and device.compiler_available and device.endian_little) and not is_old


def target_of(device: cl.Device) -> Target:
    threads = min(Target().threads, device.max_work_group_size, device.max_work_item_sizes[0])
    extensions = device.extensions.split()
    return Target(
        threads=1 << (threads.bit_length() - 1),
        shared_bytes=min(Target().shared_bytes, device.local_mem_size),
        argument_bytes=min(Target().argument_bytes, device.max_parameter_size),
        has_float64="cl_khr_fp64" in extensions,
        has_long_atomics="cl_khr_int64_base_atomics" in extensions,
        rounds_division=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        has_shuffles=False,
        has_registers=not device.type & cl.device_type.CPU,
    )


class OpenClBackend(GpuBackend):
    """`place` is a device, which gets a context and a queue when it is first used, or an in-order queue."""

    def __init__(self, place: cl.Device | cl.CommandQueue, code_for: Callable[[Any, Source], Any]) -> None:
        if isinstance(place, cl.CommandQueue):
            if place.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
                raise DeviceError(
                    "an OpenCL queue must run its commands in order, since memory is reused in that order"
                )
            self.queue = place
        self.device = place.device if isinstance(place, cl.CommandQueue) else place
        super().__init__(OPENCL, target_of(self.device), code_for)
        rounding = ["-cl-fp32-correctly-rounded-divide-sqrt"] if self.target.rounds_division else []
        self.options = [*OPENCL.options, *rounding]
        self._uploads: list[cl.Event] = []  # each keeps its array alive, and waits when it is dropped

    @cached_property
    def queue(self) -> cl.CommandQueue:
        """Its events have times."""
        timed = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(cl.Context([self.device]), self.device, timed)

    @property
    def identity(self) -> str:
        device = self.device
        return f"{device.platform.version} {device.name} {device.version} {device.driver_version} {self.options}"

    @property
    def total_memory(self) -> int:
        return int(self.device.global_mem_size)

    def describe(self) -> str:
        device, missing = self.device, "" if self.target.has_float64 else ", float64 in software"
        missing += "" if device.single_fp_config & cl.device_fp_config.DENORM else ", float32 without subnormals"
        return (
            f"{device.name.strip()}, {device.platform.name}, {device.max_compute_units} compute units, "
            f"{self.total_memory / 2**30:.1f} GiB{missing}"
        )

    def compile(self, text: str) -> bytes:
        program = _built(cl.Program(self.queue.context, text), self.options, self.device)
        return bytes(program.binaries[program.devices.index(self.device)])

    def load(self, binary: bytes, entries: Sequence[str]) -> dict[str, cl.Kernel]:
        program = _built(cl.Program(self.queue.context, [self.device], [binary]), self.options, self.device)
        return {entry: cl.Kernel(program, entry) for entry in entries}

    def calls(
        self, code: Mapping[str, Any], passes: Sequence[Pass], handles: Sequence[Any], structure: HostArray | None
    ) -> list[Call]:
        arguments, threads = handles if structure is None else [*handles, structure.tobytes()], self.target.threads
        calls: list[Call] = []
        for entry, blocks in passes:
            calls += [partial(code[entry].set_arg, k, argument) for k, argument in enumerate(arguments)]
            calls.append(partial(cl.enqueue_nd_range_kernel, self.queue, code[entry], (blocks * threads,), (threads,)))
        return [*calls, self.queue.flush]

    def reserve(self, nbytes: int) -> cl.Buffer:
        if nbytes > self.device.max_mem_alloc_size:
            raise MemoryError
        try:
            return ImmediateAllocator(self.queue)(nbytes)  # a plain buffer would fail later, at its first use
        except cl.Error as error:
            if error.code in _OUT_OF_MEMORY:
                raise MemoryError from error
            raise

    def upload(self, handle: cl.Buffer, array: HostArray) -> None:
        pending = [e for e in self._uploads if e.command_execution_status != cl.command_execution_status.COMPLETE]
        self._uploads = [*pending, cl.enqueue_copy(self.queue, handle, _as_bytes(array), is_blocking=False)]

    def download(self, handle: cl.Buffer, array: HostArray) -> None:
        cl.enqueue_copy(self.queue, _as_bytes(array), handle)
        self._uploads = []

    def synchronize(self) -> None:
        self.queue.finish()
        self._uploads = []


def _as_bytes(array: HostArray) -> HostArray:
    """bfloat16 has no buffer format."""
    return array.reshape(-1).view(UINT8)
