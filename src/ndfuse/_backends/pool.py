"""Blocks of memory that are kept for the next array of their size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from ndfuse._core.dtypes import DType
from ndfuse._core.errors import OutOfMemoryError
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock

Block = TypeVar("Block")


def size_class(nbytes: int) -> int:
    """The size of the block for at least 8 bytes. It wastes at most an eighth."""
    grain = 1 << (nbytes.bit_length() - 4)
    return -(-nbytes // grain) * grain


class BlockPool(ABC, Generic[Block]):
    """A block can come back at any time, on any thread."""

    def __init__(self) -> None:
        self.in_use = 0
        self.spare = 0
        self._blocks: list[tuple[int, Block]] = []  # spare ones with their sizes, oldest first
        self._lock = fork_safe_lock()

    @property
    @abstractmethod
    def capacity(self) -> int:
        """The most bytes that may be in use."""

    @property
    @abstractmethod
    def max_spare(self) -> int: ...

    @abstractmethod
    def _fresh(self, size: int, room: int) -> Block:
        """A new block, or `MemoryError`. `room` is what the capacity then leaves for spare blocks."""

    def take(self, size: int) -> Block:
        with self._lock:
            for k in reversed(range(len(self._blocks))):
                if self._blocks[k][0] == size:
                    self.spare -= size
                    self.in_use += size
                    return self._blocks.pop(k)[1]
            # A system that overcommits would grant this, and end the process when the pages were touched.
            room = self.capacity - self.in_use - size
            if room < 0:
                raise MemoryError
            block = self._fresh(size, room)
            self.in_use += size
            return block

    def give_back(self, size: int, block: Block) -> None:
        with self._lock:
            self.in_use -= size
            if self.spare + size <= self.max_spare:
                self.spare += size
                self._blocks.append((size, block))

    def trim(self, spare: int = 0) -> None:
        """Return the oldest spare blocks to the system until at most `spare` bytes are left."""
        with self._lock:
            while self._blocks and self.spare > spare:
                size, _ = self._blocks.pop(0)
                self.spare -= size

    def exhausted(self, nbytes: int, shape: Shape, dtype: DType) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"unable to allocate {nbytes / 2**30:,.1f} GiB for an array of shape {shape} and dtype {dtype}: "
            f"{self.in_use / 2**30:.1f} of {self.capacity / 2**30:.1f} GiB are in use"
        )
