"""A sequence of random 64-bit words, and a position in it."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ndfuse._core.dtypes import UINT64
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._graph import nodes
from ndfuse._graph.bind import bind
from ndfuse._graph.node import Node
from ndfuse._graph.primitives.arithmetic import ADD
from ndfuse._graph.primitives.random import PHILOX
from ndfuse._graph.primitives.sources import IOTA

_LOCK = fork_safe_lock()


class Stream:
    """Word `i` is Philox2x32-10 of `counter + i` under `key`."""

    def __init__(self, seed: Any = None) -> None:
        key, self.counter = map(int, np.random.SeedSequence(seed).generate_state(2, np.uint64))
        self.key = key % 2**32

    def words(self, shape: Shape) -> Node:
        """The next words, in C order."""
        with _LOCK:
            first = self.counter
            self.counter = (first + prod(shape)) % 2**64
        counters = bind(ADD, (nodes.cast(bind(IOTA, (), shape), UINT64), nodes.number(first, UINT64)))
        return bind(PHILOX, (counters, nodes.number(self.key, UINT64)))
