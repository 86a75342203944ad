"""Host memory for arrays. Large blocks are pooled, since a fresh page costs more than the kernel that fills it."""

from __future__ import annotations

from math import prod
from weakref import finalize

import numpy as np

from ndfuse._core.dtypes import UINT8, DType, HostArray
from ndfuse._core.errors import OutOfMemoryError
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock, usable_memory

ALIGNMENT = 64
POOLED_FROM = 1 << 16
SPARE_AFTER_MISS = 1 << 27  # a miss trims the pool to this, so it adds little to the program's own peak


class HostBuffer:
    __slots__ = ("_address", "host")

    def __init__(self, host: HostArray, address: int = 0) -> None:
        self.host = host
        self._address = address

    @property
    def address(self) -> int:
        if not self._address:
            self._address = self.host.ctypes.data
        return self._address


class Pool:
    """A block comes back when the last NumPy view of it goes. That can happen at any time, on any thread."""

    def __init__(self) -> None:
        self.in_use = 0
        self.spare = 0
        self._blocks: list[tuple[HostArray, int]] = []  # spare ones with their addresses, oldest first
        self._lock = fork_safe_lock()

    def allocate(self, shape: Shape, dtype: DType) -> HostBuffer:
        nbytes = prod(shape) * dtype.itemsize
        if nbytes < POOLED_FROM:
            return HostBuffer(np.empty(shape, dtype))
        grain = 1 << (nbytes.bit_length() - 4)
        try:
            block, address = self._take(-(-nbytes // grain) * grain)
        except MemoryError:
            raise OutOfMemoryError(
                f"unable to allocate {nbytes / 2**30:,.1f} GiB for an array of shape {shape} and dtype {dtype}: "
                f"{self.in_use / 2**30:.1f} of {usable_memory() / 2**30:.1f} GiB are in use"
            ) from None
        # NumPy makes views refer to the last array before a foreign object, so every view keeps the lease alive.
        lease = np.frombuffer(block.data, UINT8, nbytes)
        finalize(lease, self._give_back, block, address).atexit = False
        return HostBuffer(np.ndarray(shape, dtype, lease), address)

    def _take(self, size: int) -> tuple[HostArray, int]:
        with self._lock:
            for k in reversed(range(len(self._blocks))):
                if self._blocks[k][0].size == size:
                    self.spare -= size
                    self.in_use += size
                    return self._blocks.pop(k)
            # The system would grant this, and end the process when the pages were touched.
            room = usable_memory() - self.in_use - size
            if room < 0:
                raise MemoryError
            self.trim(min(room, SPARE_AFTER_MISS))
            raw = np.empty(size + ALIGNMENT, UINT8)  # NumPy asks for huge pages
            skip = -raw.ctypes.data % ALIGNMENT
            self.in_use += size
            return raw[skip : skip + size], raw.ctypes.data + skip

    def _give_back(self, block: HostArray, address: int) -> None:
        with self._lock:
            self.in_use -= block.size
            if self.spare + block.size <= usable_memory() // 16:
                self.spare += block.size
                self._blocks.append((block, address))

    def trim(self, spare: int = 0) -> None:
        """Return the oldest spare blocks to the system until at most `spare` bytes are left."""
        with self._lock:
            while self._blocks and self.spare > spare:
                block, _ = self._blocks.pop(0)
                self.spare -= block.size
