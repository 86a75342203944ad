"""Device memory. Work runs in the order of one queue, so a block can be reused as soon as its buffer goes."""

from __future__ import annotations

from math import prod
from typing import Any, Protocol

import numpy as np

from ndfuse._backends.pool import BlockPool, size_class
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.shapes import Shape

SMALLEST_BLOCK = 512


class Driver(Protocol):
    """A handle is the driver's own object for a block, which is freed when the handle goes."""

    @property
    def total_memory(self) -> int: ...

    def reserve(self, nbytes: int) -> Any:
        """The handle of a new block, or `MemoryError`."""

    def download(self, handle: Any, array: HostArray) -> None:
        """Wait for earlier launches, and fill a C-contiguous array that is not empty."""

    def synchronize(self) -> None: ...


class DeviceBuffer:
    __slots__ = ("__weakref__", "driver", "dtype", "handle", "shape")

    def __init__(self, driver: Driver, handle: Any, shape: Shape, dtype: DType) -> None:
        self.driver, self.handle, self.shape, self.dtype = driver, handle, shape, dtype

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def host(self) -> HostArray:
        """A new copy of the elements, since a kernel may overwrite them later."""
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self.driver.download(self.handle, array)
        return array


class DevicePool(BlockPool):
    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self._driver = driver
        self.owner_of = lambda shape, dtype, handle: DeviceBuffer(driver, handle, shape, dtype)

    @property
    def capacity(self) -> int:
        return self._driver.total_memory

    @property
    def max_spare(self) -> int:
        return self.capacity // 2

    def allocate(self, shape: Shape, dtype: DType) -> DeviceBuffer:
        size = size_class(max(prod(shape) * dtype.itemsize, SMALLEST_BLOCK))
        buffer: DeviceBuffer = self.lend(size, shape, dtype)
        return buffer

    def _fresh(self, size: int, room: int) -> Any:
        self.trim(room)
        try:
            return self._driver.reserve(size)
        except MemoryError:
            self.trim()
            self._driver.synchronize()  # a driver frees a block only after the launches that use it
            return self._driver.reserve(size)
