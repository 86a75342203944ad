"""A sequence of random 64-bit words, and a position in it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ndfuse._core.dtypes import UINT64
from ndfuse._core.errors import ArgumentError, TraceError
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, report_unrepeatable
from ndfuse._ir.node import Node, next_serial
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.random import PHILOX, WORD_MASK
from ndfuse._ir.primitives.sources import IOTA
from ndfuse._transforms.draws import repeating_tracer, reserve
from ndfuse.random._cursor import Cursor

NAME = "Philox2x32"
UNSEEDED = -1  # the `born` of a stream from fresh entropy: before every transform
_LOCK = fork_safe_lock()


class Stream:
    """Our bit generator. Its next words are Philox2x32-10 of `counter`, `counter + 1` and so on, under `key`.

    Those two numbers, which the `cursor` has, are the whole state, until SciPy or the like has been lent `numpy_bits`.
    `born` tells transforms when the state was last set to known numbers, which fresh entropy never is.
    """

    _numpy_bits: np.random.PCG64 | None = None

    def __init__(self, seed_seq: Any, born: int | None = None) -> None:
        key, counter = map(int, seed_seq.generate_state(2, np.uint64))
        self.cursor, self.seed_seq = Cursor(key % 2**32, counter), seed_seq
        self.born = next_serial() if born is None else born

    def __getstate__(self) -> dict[str, Any]:
        self.check_not_repeated("copies a random generator from outside it")
        key, counter = self.take(0)
        return {name: x for name, x in vars(self).items() if name != "cursor"} | {"key": key, "counter": counter}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        report_unrepeatable("copies a random generator")
        vars(self).update({name: x for name, x in attributes.items() if name not in ("key", "counter", "_block")})
        self.cursor, self.born = Cursor(attributes["key"], attributes["counter"]), next_serial()

    def take(self, count: int) -> tuple[int, int]:
        return self.cursor.take(count)

    def give_back(self, first: int, count: int) -> None:
        self.cursor.give_back(first, count)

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
        self.cursor.move_to(key, counter)
        self.born = next_serial()

    def spawn(self, n_children: int) -> list[Stream]:
        """New streams, unrelated to this one and to each other. Each call gives others, so they count as its age."""
        report_unrepeatable("spawns random generators")
        with _LOCK:
            return [Stream(child, self.born) for child in self.seed_seq.spawn(n_children)]
