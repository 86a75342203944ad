"""Recursive filters in transposed direct form II, as one loop over the samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._transforms.control.scan import scan

# Up to this order, each delay is a variable of its own, which is quicker for one signal than a vector of them.
MAX_UNROLLED_ORDER = 16


class Section(NamedTuple):
    """A filter whose `a[0]` is 1. Each has its coefficients or delays first, and then axes that match one sample's."""

    b: Array
    a: Array
    delays: Array


def _unrolled(sections: Sequence[Section], samples: Array) -> tuple[Array, list[Array]]:
    coefficients = [(list(b), list(a)) for b, a, _ in sections]

    def step(states: list[list[Array]], x: Array) -> tuple[list[list[Array]], Array]:
        following = []
        for (b, a), delays in zip(coefficients, states, strict=True):
            y = delays[0] + b[0] * x
            fed = [*(delay + b[k] * x for k, delay in enumerate(delays[1:], 1)), b[-1] * x]
            following.append([total - a[k] * y for k, total in enumerate(fed, 1)])
            x = y
        return following, x

    states, filtered = scan(step, [list(section.delays) for section in sections], samples)
    return filtered, [ops.stack(delays) for delays in states]


def _vectorized(section: Section, samples: Array) -> tuple[Array, list[Array]]:
    b, a, initial = section

    def step(delays: Array, x: Array) -> tuple[Array, Array]:
        y = delays[0] + b[0] * x
        return ops.concatenate([delays[1:], ops.zeros_like(delays[:1])]) + b[1:] * x - a[1:] * y, y

    final, filtered = scan(step, initial, samples)
    return filtered, [final]


def run(sections: Sequence[Section], samples: Array) -> tuple[Array, list[Array]]:
    """The samples, whose first axis is time, after a cascade of sections of one order; and their final delays."""
    order, finals = len(sections[0].delays), []
    if order > MAX_UNROLLED_ORDER:
        return _vectorized(sections[0], samples)  # only `lfilter` has such an order, and it has one section
    together = MAX_UNROLLED_ORDER // order
    for first in range(0, len(sections), together):
        samples, delays = _unrolled(sections[first : first + together], samples)
        finals += delays
    return samples, finals
