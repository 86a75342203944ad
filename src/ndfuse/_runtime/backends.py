"""The back end of each device."""

from __future__ import annotations

from math import prod
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ndfuse._backends.cpu.backend import CpuBackend
from ndfuse._core.devices import CPU, Device, find_device
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.errors import DeviceError
from ndfuse._core.loading import imported
from ndfuse._core.mode import current_mode, silently
from ndfuse._core.shapes import Shape
from ndfuse._ir.node import Buffer
from ndfuse._runtime import profile
from ndfuse._runtime.kernel_cache import kernel_code as kernel_code
from ndfuse._runtime.kernel_cache import loaded
from ndfuse._runtime.pools import HostPool, ManagedPool

if TYPE_CHECKING:
    from ndfuse._backends.base import Backend
    from ndfuse._runtime.accelerators.base import Accelerator

_LIBRARIES = {"cuda": "CuPy", "opencl": "pyopencl"}


HOST = CpuBackend(lambda identity, source: loaded(identity, [source])[0])
HOST.pool = HostPool()
HOST.allocate = HOST.pool.allocate
_BACKENDS: dict[Device, Backend] = {CPU: HOST}


def backend_for(device: Device) -> Backend:
    return _BACKENDS[device]


def accelerator_for(device: Device) -> Accelerator:
    """The back end of a device that is not the CPU."""
    return cast("Accelerator", _BACKENDS[device])


def accelerator_of(backend: str, device: Device | str | None, call: str) -> Any:
    """`accelerator_for` a device that must be of one back end. None is the default device, or else its first."""
    default = current_mode().device
    found = find_device((default if default.backend == backend else backend) if device is None else device)
    if found.backend != backend:
        raise DeviceError(f"{call}: {found} is not a device of the {backend} back end")
    return _BACKENDS[found]


def pool_of(device: Device) -> ManagedPool:
    return cast("ManagedPool", accelerator_for(device).pool)


def enlist(accelerator: Accelerator) -> Device:
    _BACKENDS[accelerator.place] = accelerator
    return accelerator.place


def driver(backend: str) -> ModuleType:
    """Our module for "cuda" or "opencl", which imports CuPy or pyopencl."""
    try:
        return imported(f"ndfuse._runtime.accelerators.{backend}")
    except ImportError as error:
        raise DeviceError(f'{_LIBRARIES[backend]} is missing ({error}); pip install "ndfuse[{backend}]"') from None


def search(backend: str) -> list[Device]:
    return [enlist(accelerator) for accelerator in driver(backend).find_accelerators(kernel_code)]


def copy_between(buffer: Buffer, source: Device, target: Device) -> Buffer:
    """A buffer's contents on another device, by way of the host."""
    host = buffer.host  # a GPU gives a new copy, and may read the CPU's memory after this call has returned
    return backend_for(target).adopt(host_copy(host, host.dtype) if source is CPU else host)


def allocate(backend: Backend, shape: Shape, dtype: DType) -> Buffer:
    buffer = backend.allocate(shape, dtype)
    if profile.ACTIVE:
        profile.record_allocation(buffer.host if backend is HOST else buffer, prod(shape) * dtype.itemsize)
    return buffer


def host_copy(source: HostArray, dtype: DType) -> HostArray:
    """A C-contiguous copy in pooled memory."""
    copy = allocate(HOST, source.shape, dtype).host
    silently(np.copyto, copy, source, "unsafe")
    return copy
