"""Blocks of memory that are kept for the next array of their size."""

from __future__ import annotations

import sys
from _thread import interrupt_main
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar
from weakref import ref

from ndfuse._core.dtypes import DType
from ndfuse._core.errors import OutOfMemoryError
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock

Block = TypeVar("Block")


def size_class(nbytes: int) -> int:
    """The size of the block for at least 8 bytes. It wastes at most an eighth."""
    grain = 1 << (nbytes.bit_length() - 4)
    return -(-nbytes // grain) * grain


class _Loan(ref[Any]):
    """A weak reference to the owner of a block, with the block's size and what gives it back."""

    __slots__ = ("finalizer", "size")
    __hash__ = object.__hash__
    size: int
    finalizer: Generator[None, None, object]


class _Interrupt:
    """Dropping one is like pressing Ctrl-C, and runs no Python in which that could land."""

    __del__ = staticmethod(interrupt_main)


class BlockPool(ABC, Generic[Block]):
    """A block can come back at any time, on any thread."""

    def __init__(self) -> None:
        self.in_use = 0
        self.spare = 0
        self._blocks: list[tuple[int, Block]] = []  # spare ones with their sizes, oldest first
        self._loans: set[_Loan] = set()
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

    @abstractmethod
    def _owner(self, block: Block, shape: Shape, dtype: DType) -> Any:
        """An object for some elements in a block. The block comes back when that object goes."""

    def lend(self, nbytes: int, shape: Shape, dtype: DType) -> Any:
        """The owner of a block of at least this size."""
        size = size_class(nbytes)
        with self._lock:
            try:
                block = self.take(size)
                owner, finalizer = self._owner(block, shape, dtype), self._finalizer(size, block)
                loan = _Loan(owner, self._loans.discard)  # an interrupt can keep it from being stored
                loan.size, loan.finalizer = size, finalizer
                for _ in finalizer:  # which starts it and stores it, with no place for an interrupt between
                    self._loans.add(loan)
                    break
            except BaseException as error:
                self._recount()
                if isinstance(error, MemoryError):
                    raise self._exhausted(nbytes, shape, dtype) from None
                raise
        return owner

    def _finalizer(
        self, size: int, block: Block, is_exiting: Callable[[], bool] = sys.is_finalizing
    ) -> Generator[None, None, object]:
        """It gives the block back when it is dropped.

        Python discards what a finalizer raises, Ctrl-C included. A function can be interrupted before it reaches
        its `try`, but a generator resumes inside it, and so can always pass the interrupt on.
        """
        try:
            yield
        except GeneratorExit:
            try:
                if not is_exiting():
                    self.give_back(size, block)
            except KeyboardInterrupt:
                self._recount()
                return _Interrupt()
        return None

    def _recount(self) -> None:
        """Mend the totals after an interrupt. A block that was on its way is left to the system."""
        with self._lock:
            self.in_use = sum(loan.size for loan in list(self._loans))
            self.spare = sum(size for size, _ in self._blocks)

    def take(self, size: int) -> Block:
        """The caller holds the lock."""
        blocks = self._blocks
        k = len(blocks)
        while k:
            k -= 1
            if blocks[k][0] == size:
                self.spare -= size
                self.in_use += size
                return blocks.pop(k)[1]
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
                self.spare -= self._blocks[0][0]
                self._blocks.pop(0)

    def _exhausted(self, nbytes: int, shape: Shape, dtype: DType) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"unable to allocate {nbytes / 2**30:,.1f} GiB for an array of shape {shape} and dtype {dtype}: "
            f"{self.in_use / 2**30:.1f} of {self.capacity / 2**30:.1f} GiB are in use"
        )
