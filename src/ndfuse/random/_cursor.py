"""Where a stream stands, and the block of its words that small draws are served from."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._core import intrinsics
from ndfuse._core.dtypes import FLOAT64, UINT64, HostArray
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.random import PHILOX, WORD_MASK

_FIRST_BLOCK, _LARGEST_BLOCK = 256, 8192
_LOCK = fork_safe_lock()


class Block:
    """A run of a stream's words on the host, and their variates, each kind of which is made on first use."""

    __slots__ = ("asked_for", "first", "key", "made", "size", "words")

    def __init__(self, key: int, first: int, size: int) -> None:
        self.key, self.first, self.size = key, first, size
        self.words: HostArray = PHILOX.reference(np.arange(size, dtype=UINT64) + first, key)
        self.made: dict[Any, HostArray] = {}
        self.asked_for: dict[Any, int] = {}  # elements so far, by primitive and parameters

    def place_of(self, counter: int) -> int:
        return (counter - self.first) & WORD_MASK

    def variates(self, primitive: Elementwise, parameters: tuple[Any, ...]) -> HostArray:
        # Nearly every draw asks for float64, and a tuple would double the cost of the look-up.
        kind = primitive if len(parameters) == 1 and parameters[0] is FLOAT64 else (primitive, parameters)
        found = self.made.get(kind)
        if found is None:
            found = self.made[kind] = primitive.reference(self.words, *parameters)
        return found


_NO_BLOCK = Block(0, 0, 0)


class Cursor:
    """A key and a counter, which threads move in turn. The block is only a cache."""

    __slots__ = ("block", "counter", "key")

    def __init__(self, key: int, counter: int) -> None:
        self.key, self.counter, self.block = key, counter, _NO_BLOCK

    def move_to(self, key: int, counter: int) -> None:
        with _LOCK:
            self.key, self.counter = key, counter

    def _moved(self, count: int) -> int:
        first = self.counter
        self.counter = (first + count) & WORD_MASK
        return first

    def advance(self, count: int) -> tuple[int, int]:
        """`take`, for a count that fits in a word."""
        if intrinsics.is_only_thread():
            return self.key, self._moved(count)
        with _LOCK:
            key, first = self.key, self._moved(count)
        return key, first

    def take(self, count: int) -> tuple[int, int]:
        """Move past `count` words, and give the key and the first one's counter."""
        return self.advance(count & WORD_MASK)

    def give_back(self, first: int, count: int) -> None:
        """Undo a `take` whose words were not used, unless another has followed it."""
        with _LOCK:
            if self.counter == (first + count) & WORD_MASK:
                self.counter = first

    def block_with(self, key: int, first: int, count: int) -> Block:
        """A block that has these words. Blocks grow for as long as they are used up."""
        block = self.block
        start = block.place_of(first)
        if start <= block.size and count <= block.size - start and key == block.key:
            return block
        wanted = min(max(2 * block.size if start <= block.size else 0, _FIRST_BLOCK), _LARGEST_BLOCK)
        block = self.block = Block(key, first, count and max(wanted - wanted % count, count))
        return block
