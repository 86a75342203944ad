"""The back end of each device, and the cache from a kernel's source to its running code."""

from __future__ import annotations

from functools import lru_cache
from time import perf_counter
from typing import Any

import numpy as np

from ndfuse._backends.base import Backend, Source
from ndfuse._backends.cpu.backend import CpuBackend
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.mode import silently
from ndfuse._core.shapes import Shape
from ndfuse._graph.node import Buffer
from ndfuse._runtime import disk_cache, profile

MAX_LOADED_KERNELS = 1024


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


def allocate(backend: Backend, shape: Shape, dtype: DType) -> Buffer:
    buffer = backend.allocate(shape, dtype)
    if profile.ACTIVE:
        profile.record_allocation(buffer.host, buffer.host.nbytes)
    return buffer


def host_copy(source: HostArray, dtype: DType) -> HostArray:
    """A C-contiguous copy in pooled memory."""
    copy = allocate(HOST, source.shape, dtype).host
    silently(np.copyto, copy, source, "unsafe")
    return copy
