"""The back end of each device, and the cache from a kernel's source to its running code."""

from __future__ import annotations

from functools import lru_cache, partial
from importlib import import_module
from math import prod
from time import perf_counter
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ndfuse._backends.base import Backend, Source
from ndfuse._backends.cpu.backend import CpuBackend
from ndfuse._core.devices import CPU, SEARCHES, Device
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.errors import DeviceError
from ndfuse._core.mode import silently
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._graph.node import Buffer
from ndfuse._runtime import disk_cache, profile

if TYPE_CHECKING:
    from ndfuse._runtime.accelerators.base import Accelerator

MAX_LOADED_KERNELS = 1024
_LIBRARIES: dict[str, str] = {}


def _load(identity: str, source: Source, *, counted: bool = False) -> Any:
    start = perf_counter()
    text = source.text()
    name = disk_cache.entry_name(identity, text)
    binary = disk_cache.read(name)
    if binary is None:
        binary = source.binary(text)
        disk_cache.write(name, binary)
        if counted:
            profile.record_compile(perf_counter() - start)
    return source.load(binary)


@lru_cache(maxsize=MAX_LOADED_KERNELS)
def kernel_code(backend: Backend, source: Source) -> Any:
    return _load(backend.identity, source, counted=True)


HOST = CpuBackend(_load)
_BACKENDS: dict[Device, Backend] = {CPU: HOST}


def backend_for(device: Device) -> Backend:
    return _BACKENDS[device]


def accelerator_for(device: Device) -> Accelerator:
    """The back end of a device that is not the CPU."""
    return cast("Accelerator", _BACKENDS[device])


def enlist(accelerator: Accelerator) -> Device:
    _BACKENDS[accelerator.place] = accelerator
    return accelerator.place


def driver(backend: str) -> ModuleType:
    """Our module for "cuda" or "opencl", which imports CuPy or pyopencl."""
    library = _LIBRARIES[backend]
    try:
        import_module(library)
    except ImportError as error:
        raise DeviceError(f'{library} cannot be imported ({error}); pip install "ndfuse[{backend}]"') from None
    return import_module(f"ndfuse._runtime.accelerators.{backend}")


def _search(backend: str) -> list[Device]:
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


SEARCHES.update((backend, partial(_search, backend)) for backend in _LIBRARIES)
config.read_variable("device")
