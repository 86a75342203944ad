"""Blocks of memory that are kept for the next array of their size."""

from __future__ import annotations

import sys
from _thread import interrupt_main
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Generator
from functools import cached_property
from itertools import count
from math import prod
from typing import Any
from weakref import ref

from ndfuse._core.dtypes import DType
from ndfuse._core.errors import OutOfMemoryError
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock

# Python that runs as a block comes back costs some microseconds, which is a tenth of filling a block of this size.
WATCHED_FROM = 1 << 20


def size_class(nbytes: int) -> int:
    """The size of the block for at least 8 bytes. It wastes at most an eighth."""
    grain = 1 << (nbytes.bit_length() - 4)
    return -(-nbytes // grain) * grain


class _Loan(ref[Any]):
    """A weak reference to the owner of a block. Once that has gone, it lies on a shelf and stands for a spare block."""

    __slots__ = ("block", "serial", "size")
    __hash__ = object.__hash__
    block: Any
    serial: int  # of the block, in the order in which they were made
    size: int


class _Interrupt:
    """Dropping one is like pressing Ctrl-C, and runs no Python in which that could land."""

    __del__ = staticmethod(interrupt_main)


class BlockPool(ABC):
    """A block can come back at any time, on any thread. That only appends its loan to a shelf, which runs no Python."""

    owner_of: Callable[[Shape, DType, Any], Any]  # an object for some elements in a block
    shelf_type: type[list[Any]] = list  # the last block on a shelf is the next to be lent

    def __init__(self) -> None:
        self._total = 0  # the bytes of all blocks, in use or spare
        self._serials = count()
        self._shelves: defaultdict[int, list[_Loan]] = defaultdict(self.shelf_type)  # by size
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
    def _fresh(self, size: int, room: int) -> Any:
        """A new block, or `MemoryError`. `room` is what the capacity then leaves for spare blocks."""

    @property
    def spare(self) -> int:
        return sum([size * len(shelf) for size, shelf in self._shelves.copy().items()])

    @property
    def in_use(self) -> int:
        with self._lock:
            return self._total - self.spare

    @cached_property
    def _max_unwatched(self) -> int:
        return self.max_spare // WATCHED_FROM

    def lend(self, size: int, shape: Shape, dtype: DType) -> Any:
        """The owner of a block whose size is a `size_class`. The block comes back when the owner goes."""
        with self._lock:
            try:
                shelf, loans = self._shelves[size], self._loans
                if not shelf:
                    size = self._size_after_miss(size)
                    shelf = self._shelves[size]
                if shelf:
                    loan = shelf.pop()
                    loans.discard(loan)
                    block, serial = loan.block, loan.serial
                else:
                    block, serial = self._fresh(size, self._room_after(size)), next(self._serials)
                    self._total += size
                owner = self.owner_of(shape, dtype, block)
                # Too few small blocks go unwatched to fill `max_spare`. The last reference made is called back first.
                if size >= WATCHED_FROM or len(loans) > self._max_unwatched:
                    self._watch(owner, 0, self._trim_to_limit)
                loan = _Loan(owner, shelf.append)
                loan.block, loan.serial, loan.size = block, serial, size
                loans.add(loan)
            except BaseException as error:
                loan = None  # or it would be called back, though it is not counted
                self._after_failure(error, shape, dtype)
                raise
        return owner

    def _size_after_miss(self, size: int) -> int:
        """The size to lend when no block of this one is spare."""
        return size

    def _room_after(self, size: int) -> int:
        """A system that overcommits would grant more, and end the process when the pages were touched."""
        room = self.capacity - self.in_use - size
        if room < 0:
            raise MemoryError
        return room

    def _after_failure(self, error: BaseException, shape: Shape, dtype: DType) -> None:
        self._recount()
        if isinstance(error, MemoryError):
            raise OutOfMemoryError(
                f"unable to allocate {prod(shape) * dtype.itemsize / 2**30:,.1f} GiB for an array of shape {shape} and "
                f"dtype {dtype}: {self.in_use / 2**30:.1f} of {self.capacity / 2**30:.1f} GiB are in use"
            ) from None

    def _watch(self, owner: Any, size: int, action: Callable[[], None]) -> None:
        """Have something done when an owner goes. Until then, `size` bytes count as in use."""
        finalizer = self._finalizer(action)
        loan = _Loan(owner, self._loans.discard)  # an interrupt can keep it from being stored
        loan.block, loan.size = finalizer, size
        for _ in finalizer:  # which starts it and stores it, with no place for an interrupt between
            self._total += size
            self._loans.add(loan)
            break

    def _finalizer(
        self, action: Callable[[], None], is_exiting: Callable[[], bool] = sys.is_finalizing
    ) -> Generator[None, None, object]:
        """It does the action when it is dropped.

        Python discards what a finalizer raises, Ctrl-C included. A function can be interrupted before it reaches
        its `try`, but a generator resumes inside it, and so can always pass the interrupt on.
        """
        try:
            yield
        except GeneratorExit:
            try:
                if not is_exiting():
                    action()
            except KeyboardInterrupt:
                self._recount()
                return _Interrupt()
        return None

    def _recount(self) -> None:
        """Mend the total after an interrupt. A block that was on its way is left to the system, with the spare ones."""
        with self._lock:
            for shelf in list(self._shelves.values()):
                shelf.clear()
            self._loans.difference_update([loan for loan in list(self._loans) if loan() is None])
            self._total = sum(loan.size for loan in list(self._loans))

    def _trim_to_limit(self) -> None:
        if self._total > self.max_spare:
            self.trim(self.max_spare)

    def trim(self, spare: int = 0) -> None:
        """Return the oldest spare blocks to the system until at most `spare` bytes are left."""
        with self._lock:
            while self.spare > spare:
                shelf = min(filter(None, list(self._shelves.values())), key=lambda shelf: shelf[0].serial)
                loan = shelf[0]
                del shelf[0]
                self._total -= loan.size
                self._loans.discard(loan)
