"""The pools of the devices, with what a user can set: a limit, and an allocator that takes the pool's place."""

from __future__ import annotations

from abc import abstractmethod
from bisect import insort
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ndfuse._backends.cpu.memory import ALIGNMENT, Pool, block_in
from ndfuse._backends.gpu.memory import DevicePool, Driver
from ndfuse._backends.pool import BlockPool
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import UINT8, HostArray
from ndfuse._core.errors import ArgumentError

Block = TypeVar("Block")


class ManagedPool(BlockPool[Block]):
    """It comes before a back end's pool among the bases of a class."""

    device: Device = CPU
    limit: int | None = None
    allocator: Any = None
    padding = 0  # the bytes to ask an allocator for beyond a block's size
    _lent: dict[int, Callable[[], None]]  # how to free each block that came from an allocator

    @abstractmethod
    def reserve(self, nbytes: int) -> Any:
        """Memory straight from the system or the driver, in the form that an allocator gives."""

    @abstractmethod
    def _as_block(self, memory: Any, size: int) -> Block: ...

    @property
    def capacity(self) -> int:
        return self.device.total_memory if self.limit is None else min(self.limit, self.device.total_memory)

    def take(self, size: int) -> Block:
        allocator = self.allocator
        if (self.limit is not None or allocator is not None) and self.in_use + size > self.capacity:
            raise MemoryError
        if allocator is None:
            return BlockPool.take(self, size)
        try:
            memory = allocator.alloc(size + self.padding, self.device)
        except MemoryError:
            allocator.empty_cache(self.device)
            memory = allocator.alloc(size + self.padding, self.device)
        block = self._as_block(memory, size)
        self._lent[id(block)] = partial(allocator.free, memory, self.device)
        self.in_use += size
        return block

    def give_back(self, size: int, block: Block) -> None:
        if not self._lent or (free := self._lent.pop(id(block), None)) is None:
            BlockPool.give_back(self, size, block)
            return
        with self._lock:
            self.in_use -= size
            free()


class HostPool(ManagedPool[Any], Pool):
    padding = ALIGNMENT

    def __init__(self) -> None:
        super().__init__()
        self._lent = {}

    def reserve(self, nbytes: int) -> HostArray:
        return np.empty(nbytes, UINT8)

    def _as_block(self, memory: Any, size: int) -> Any:
        raw = np.frombuffer(memory, UINT8)
        if raw.size < size + ALIGNMENT or not raw.flags.writeable:
            raise ArgumentError(f"alloc must give a writable buffer of {size + ALIGNMENT} bytes or more")
        return block_in(raw, -raw.ctypes.data % ALIGNMENT, size)


class AcceleratorPool(ManagedPool[Any], DevicePool):
    """`size_of` gives the bytes of a handle, and 0 for anything else."""

    def __init__(self, driver: Driver, device: Device, size_of: Callable[[Any], int]) -> None:
        DevicePool.__init__(self, driver)
        self.device, self._size_of, self._lent = device, size_of, {}

    def give_back(self, size: int, block: Any) -> None:
        """Spare blocks are taken in one fixed order, so a loop soon repeats its addresses, which CUDA graphs need."""
        with self._lock:
            super().give_back(size, block)
            if self._blocks:
                insort(self._blocks, self._blocks.pop(), key=lambda spare: id(spare[1]))

    def reserve(self, nbytes: int) -> Any:
        return self._driver.reserve(nbytes)

    def _as_block(self, memory: Any, size: int) -> Any:
        if self._size_of(memory) < size:
            raise ArgumentError(f"alloc must give memory of {self.device} with {size} bytes or more, not {memory!r}")
        return memory
