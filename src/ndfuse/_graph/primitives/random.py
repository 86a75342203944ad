"""Random bits as a pure function of a counter, so that any element can be drawn anywhere, in any order."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._graph.primitive import Elementwise

# Philox2x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_MULTIPLIER, _KEY_STEP, _ROUNDS = 0xD256D193, 0x9E3779B9, 10
_LOW = 0xFFFFFFFF


def _philox(counter: Any, key: Any) -> Any:
    """Each 32-bit word sits in the low half of a uint64, where one vector multiply gives both halves of a product."""
    left, right = counter, counter >> 32
    for number in range(_ROUNDS):
        product = (left & _LOW) * _MULTIPLIER
        left, right = (product >> 32) ^ right ^ (key + number * _KEY_STEP), product
    return (left & _LOW) | (right << 32)


# From a uint64 counter, and a uint64 whose low half is the key, to a uint64.
PHILOX = Elementwise(
    "philox",
    lambda counter, key: _philox(np.asarray(counter), np.asarray(key)),
    lambda b, counter, key: _philox(counter, key),
    cost=60,
)
