"""Host memory for arrays. Large blocks are pooled, since a fresh page costs more than the kernel that fills it."""

from __future__ import annotations

import ctypes
import threading
from functools import cache
from itertools import count
from math import prod
from typing import Any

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

# A thread's workspace has the temporaries of a short run of kernels, and then its scratch memory: that of one kernel,
# and that of one tile of a chain.
TEMPORARY_BYTES, KERNEL_SCRATCH_BYTES, TILE_BYTES = 1 << 20, 1 << 21, 12 << 20
SCRATCH_BYTES = KERNEL_SCRATCH_BYTES + TILE_BYTES

_starts = count(0, STAGGER)

# glibc maps fresh pages for each block over 128 KiB, until it has freed a larger one. The faults would take a third of
# the time of operations that run at once, so this block, which is never touched, teaches it to keep them.
np.empty(1 << 22, UINT8)


def aligned_bytes(size: int) -> HostArray:
    raw = np.empty(size + ALIGNMENT, UINT8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size]


class _Workspace(threading.local):
    """It is not on the stack, since a thread's may be small. Only the pages that kernels touch take memory."""

    def __init__(self) -> None:
        self.memory = aligned_bytes(TEMPORARY_BYTES + SCRATCH_BYTES)
        self.scratch: int = self.memory.ctypes.data + TEMPORARY_BYTES


WORKSPACE = _Workspace()


class HostBuffer:
    __slots__ = ("host",)

    def __init__(self, host: HostArray) -> None:
        self.host = host


class Pool(BlockPool):
    """A block is an array of ctypes. NumPy's views refer to the last array before such an object, and keep it alive."""

    owner_of = np.ndarray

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
        return HostBuffer(self.lend(size_class(nbytes), shape, dtype))

    def _fresh(self, size: int, room: int) -> Any:
        self.trim(min(room, SPARE_AFTER_MISS))
        raw = np.empty(size + PAGE, UINT8)  # NumPy asks for huge pages
        return block_in(raw, (next(_starts) - raw.ctypes.data) % PAGE, size)


def block_in(raw: HostArray, start: int, size: int) -> Any:
    return _block_type(size).from_buffer(raw.data, start)


@cache
def _block_type(size: int) -> Any:
    """There are eight sizes for each power of two. ctypes would make the type again once its last block had gone."""
    return ctypes.c_char * size
