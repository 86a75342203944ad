"""A sequence of random 64-bit words, and a position in it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ndfuse._core.dtypes import UINT64, HostArray
from ndfuse._core.errors import ArgumentError, TraceError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, report_unrepeatable
from ndfuse._ir.node import Node, next_serial
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.random import PHILOX, WORD_MASK
from ndfuse._ir.primitives.sources import IOTA
from ndfuse._transforms.draws import repeating_tracer, reserve

NAME = "Philox2x32"
UNSEEDED = -1  # the `born` of a stream from fresh entropy: before every transform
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

    Those two numbers are the whole state, until SciPy or the like has been lent `numpy_bits`. The block is only a
    cache. `born` tells transforms when the state was last set to known numbers, which fresh entropy never is.
    """

    _numpy_bits: np.random.PCG64 | None = None

    def __init__(self, seed_seq: Any, born: int | None = None) -> None:
        key, self.counter = map(int, seed_seq.generate_state(2, np.uint64))
        self.key, self.seed_seq, self._block = key % 2**32, seed_seq, _NO_BLOCK
        self.born = next_serial() if born is None else born

    def __getstate__(self) -> dict[str, Any]:
        self.check_not_repeated("copies a random generator from outside it")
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

    def words(self, shape: Shape, stream_in_use: Callable[[], Stream | None]) -> Node:
        """The next words in C order, for a kernel to compute. The key and the counter are launch arguments."""
        key, first = reserve(self, stream_in_use, prod(shape))
        return bind(PHILOX, (bind(ADD, (nodes.cast(bind(IOTA, (), shape), UINT64), first)), key))

    def check_not_repeated(self, what: str) -> None:
        """Refuse what needs the present position, inside a function whose every run has another."""
        if tracer := repeating_tracer(self):
            raise TraceError(
                f"{tracer.call}: the function {what}, which cannot be done anew for each example, turn "
                "or call; do that outside the function"
            )

    def numpy_bits(self) -> np.random.PCG64:
        """NumPy's bit generator with the same seed."""
        with _LOCK:
            if self._numpy_bits is None:
                self._numpy_bits = np.random.PCG64(self.seed_seq)
            return self._numpy_bits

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
        self.check_not_repeated("reads the state of a random generator from outside it")
        key, counter = self.take(0)
        lent = {} if self._numpy_bits is None else {"numpy": self._numpy_bits.state}
        return {"bit_generator": NAME, "state": {"key": key, "counter": counter}, **lent}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        try:
            key, counter = (operator.index(state["state"][name]) for name in ("key", "counter"))
            valid = state["bit_generator"] == NAME and 0 <= key < 2**32 and 0 <= counter <= WORD_MASK
            if valid and ("numpy" in state or self._numpy_bits is not None):
                self.numpy_bits().state = state.get("numpy") or np.random.PCG64(self.seed_seq).state
        except (LookupError, TypeError, ValueError, OverflowError):
            valid = False
        if not valid:
            raise ArgumentError(f"state: expected the state of a {NAME} stream, not {state!r}")
        report_unrepeatable("sets the state of a random generator")
        with _LOCK:
            self.key, self.counter, self.born = key, counter, next_serial()

    def spawn(self, n_children: int) -> list[Stream]:
        """New streams, unrelated to this one and to each other. Each call gives others, so they count as its age."""
        report_unrepeatable("spawns random generators")
        with _LOCK:
            return [Stream(child, self.born) for child in self.seed_seq.spawn(n_children)]
