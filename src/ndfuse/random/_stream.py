"""A sequence of random 64-bit words, and a position in it."""

from __future__ import annotations

import operator
from math import prod
from typing import Any

import numpy as np

from ndfuse._core.dtypes import UINT64, HostArray
from ndfuse._core.errors import ArgumentError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._graph import nodes
from ndfuse._graph.bind import bind, report_unrepeatable
from ndfuse._graph.node import Node, next_serial
from ndfuse._graph.primitives.arithmetic import ADD
from ndfuse._graph.primitives.random import PHILOX, WORD_MASK
from ndfuse._graph.primitives.sources import IOTA

NAME = "Philox2x32"
_FIRST_BLOCK, _LARGEST_BLOCK = 256, 8192
_LOCK = fork_safe_lock()


class Block(dict[tuple[Any, ...], HostArray]):
    """A run of a stream's words on the host. It maps a primitive and its parameters to variates, made on first use."""

    def __init__(self, key: int, first: int, size: int) -> None:
        self.key, self.first, self.size = key, first, size
        self.words: HostArray = PHILOX.reference(np.arange(size, dtype=UINT64) + first, key)
        self.asked_for: set[tuple[Any, ...]] = set()

    def __missing__(self, kind: tuple[Any, ...]) -> HostArray:
        variates: HostArray = kind[0].reference(self.words, *kind[1:])
        self[kind] = variates
        return variates


_NO_BLOCK = Block(0, 0, 0)


class Stream:
    """Our bit generator. Its next words are Philox2x32-10 of `counter`, `counter + 1` and so on, under `key`.

    Those two numbers are the whole state. The block is only a cache, and `born` tells transforms when the state
    was last set.
    """

    def __init__(self, seed_seq: Any) -> None:
        key, self.counter = map(int, seed_seq.generate_state(2, np.uint64))
        self.key, self.seed_seq, self._block = key % 2**32, seed_seq, _NO_BLOCK
        self.born = next_serial()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_block": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        report_unrepeatable("copies a random generator")
        vars(self).update(attributes, _block=_NO_BLOCK, born=next_serial())

    def take(self, count: int) -> tuple[int, int]:
        """Move past `count` words, and give the key and the first one's counter."""
        with _LOCK:
            first = self.counter
            self.counter = (first + count) & WORD_MASK
            return self.key, first

    def give_back(self, first: int, count: int) -> None:
        """Undo a `take` whose words were not used, unless another has followed it."""
        with _LOCK:
            if self.counter == (first + count) & WORD_MASK:
                self.counter = first

    def words(self, shape: Shape) -> Node:
        """The next words in C order, for a kernel to compute. The key and the counter are launch arguments."""
        key, first = self.take(prod(shape))
        key_node, first_node = nodes.number(key, UINT64), nodes.number(first, UINT64)
        for recorder in current_mode().recorders:
            recorder.drew(self, prod(shape), (key_node, first_node))
        counters = bind(ADD, (nodes.cast(bind(IOTA, (), shape), UINT64), first_node))
        return bind(PHILOX, (counters, key_node))

    def host_words(self, count: int) -> tuple[Block, int]:
        """A block with the next words, and where they start in it. Blocks grow for as long as they are used up."""
        for recorder in current_mode().recorders:
            recorder.drew(self, count, None)
        key, first = self.take(count)
        block = self._block
        start = first - block.first
        if 0 <= start <= block.size - count and key == block.key:
            return block, start
        wanted = min(max(2 * block.size if 0 <= start <= block.size else 0, _FIRST_BLOCK), _LARGEST_BLOCK)
        block = self._block = Block(key, first, count and max(wanted - wanted % count, count))
        return block, 0

    @property
    def state(self) -> dict[str, Any]:
        """The position, as a dictionary of plain values that can be assigned back."""
        report_unrepeatable("reads the state of a random generator")
        key, counter = self.take(0)
        return {"bit_generator": NAME, "state": {"key": key, "counter": counter}}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        try:
            key, counter = (operator.index(state["state"][name]) for name in ("key", "counter"))
            valid = state["bit_generator"] == NAME and 0 <= key < 2**32 and 0 <= counter <= WORD_MASK
        except (LookupError, TypeError):
            valid = False
        if not valid:
            raise ArgumentError(f"state: expected the state of a {NAME} stream, not {state!r}")
        report_unrepeatable("sets the state of a random generator")
        with _LOCK:
            self.key, self.counter, self.born = key, counter, next_serial()

    def spawn(self, n_children: int) -> list[Stream]:
        """New streams, unrelated to this one and to each other."""
        report_unrepeatable("spawns random generators")
        with _LOCK:
            return [Stream(child) for child in self.seed_seq.spawn(n_children)]
