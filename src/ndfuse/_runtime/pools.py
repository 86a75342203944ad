"""The pools of the devices, with what a user can set: a limit, and an allocator that takes the pool's place."""

from __future__ import annotations

from abc import abstractmethod
from bisect import insort
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from ndfuse._backends.cpu.memory import ALIGNMENT, Pool, block_in
from ndfuse._backends.gpu.memory import DevicePool, Driver
from ndfuse._backends.pool import BlockPool
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import UINT8, DType, HostArray
from ndfuse._core.errors import ArgumentError
from ndfuse._core.shapes import Shape


class ManagedPool(BlockPool):
    """It comes before a back end's pool among the bases of a class."""

    device: Device = CPU
    limit: int | None = None
    allocator: Any = None
    padding = 0  # the bytes to ask an allocator for beyond a block's size

    @abstractmethod
    def reserve(self, nbytes: int) -> Any:
        """Memory straight from the system or the driver, in the form that an allocator gives."""

    @abstractmethod
    def _as_block(self, memory: Any, size: int) -> Any: ...

    @property
    def capacity(self) -> int:
        return self.device.total_memory if self.limit is None else min(self.limit, self.device.total_memory)

    def lend(self, size: int, shape: Shape, dtype: DType) -> Any:
        allocator = self.allocator
        if self.limit is None and allocator is None:
            return BlockPool.lend(self, size, shape, dtype)
        with self._lock:
            try:
                self._room_after(size)
                if allocator is not None:
                    return self._lend_from(allocator, size, shape, dtype)
            except BaseException as error:
                self._after_failure(error, shape, dtype)
                raise
            return BlockPool.lend(self, size, shape, dtype)

    def _lend_from(self, allocator: Any, size: int, shape: Shape, dtype: DType) -> Any:
        try:
            memory = allocator.alloc(size + self.padding, self.device)
        except MemoryError:
            allocator.empty_cache(self.device)
            memory = allocator.alloc(size + self.padding, self.device)
        owner = self.owner_of(shape, dtype, self._as_block(memory, size))
        self._watch(owner, size, partial(self._free, allocator, memory, size))
        return owner

    def _free(self, allocator: Any, memory: Any, size: int) -> None:
        with self._lock:
            self._total -= size
            allocator.free(memory, self.device)


class HostPool(ManagedPool, Pool):
    padding = ALIGNMENT

    def _size_after_miss(self, size: int) -> int:
        """A spare block of up to twice the size saves a shrinking array fresh pages. A limit allows no waste."""
        larger = [n for n, shelf in self._shelves.copy().items() if shelf and size < n <= 2 * size]
        return min(larger) if larger and self.limit is None else size

    def reserve(self, nbytes: int) -> HostArray:
        return np.empty(nbytes, UINT8)

    def _as_block(self, memory: Any, size: int) -> Any:
        raw = np.frombuffer(memory, UINT8)
        if raw.size < size + ALIGNMENT or not raw.flags.writeable:
            raise ArgumentError(f"alloc must give a writable buffer of {size + ALIGNMENT} bytes or more")
        return block_in(raw, -raw.ctypes.data % ALIGNMENT, size)


class _SortedShelf(list[Any]):
    """Spare blocks are taken in one fixed order, so a loop soon repeats its addresses, which CUDA graphs need."""

    def __init__(self) -> None:
        vars(self)["append"] = partial(insort, self, key=attrgetter("serial"))


class AcceleratorPool(ManagedPool, DevicePool):
    """`size_of` gives the bytes of a handle, and 0 for anything else."""

    shelf_type = _SortedShelf

    def __init__(self, driver: Driver, device: Device, size_of: Callable[[Any], int]) -> None:
        DevicePool.__init__(self, driver)
        self.device, self._size_of = device, size_of

    def reserve(self, nbytes: int) -> Any:
        return self._driver.reserve(nbytes)

    def _as_block(self, memory: Any, size: int) -> Any:
        if self._size_of(memory) < size:
            raise ArgumentError(f"alloc must give memory of {self.device} with {size} bytes or more, not {memory!r}")
        return memory
