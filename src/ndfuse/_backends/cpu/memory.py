"""Host memory for arrays. Large blocks are pooled, since a fresh page costs more than the kernel that fills it."""

from __future__ import annotations

from itertools import count
from math import prod

import numpy as np

from ndfuse._backends.pool import BlockPool, size_class
from ndfuse._core.dtypes import UINT8, DType, HostArray
from ndfuse._core.shapes import Shape
from ndfuse._core.system import usable_memory

ALIGNMENT = 64
POOLED_FROM = 1 << 16
SPARE_AFTER_MISS = 1 << 27  # a miss trims the pool to this, so it adds little to the program's own peak
# Blocks start at 16 places in a page, in turn. The C library would lay them a line or two apart there, and results
# that lie so, and are stored around the caches together, take up to five times as long.
PAGE, STAGGER = 1 << 12, 5 << 8

_starts = count(0, STAGGER)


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


class Pool(BlockPool[tuple[HostArray, int]]):
    """Blocks with their addresses. One comes back when the last NumPy view of it goes."""

    @property
    def capacity(self) -> int:
        return usable_memory()

    @property
    def max_spare(self) -> int:
        return usable_memory() // 16

    def allocate(self, shape: Shape, dtype: DType) -> HostBuffer:
        nbytes = prod(shape) * dtype.itemsize
        if nbytes < POOLED_FROM:
            return HostBuffer(np.empty(shape, dtype))
        try:
            # NumPy makes views refer to the last array before a foreign object, so every view keeps the lease alive.
            lease, (_, address) = self.lend(
                size_class(nbytes), lambda block: np.frombuffer(block[0].data, UINT8, nbytes)
            )
        except MemoryError:
            raise self.exhausted(nbytes, shape, dtype) from None
        return HostBuffer(np.ndarray(shape, dtype, lease), address)

    def _fresh(self, size: int, room: int) -> tuple[HostArray, int]:
        self.trim(min(room, SPARE_AFTER_MISS))
        raw = np.empty(size + PAGE, UINT8)  # NumPy asks for huge pages
        skip = (next(_starts) - raw.ctypes.data) % PAGE
        return raw[skip : skip + size], raw.ctypes.data + skip
