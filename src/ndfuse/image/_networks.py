"""Networks of minima and maxima that pick the value of one rank from several, with no branches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._ir.bind import bind
from ndfuse._ir.primitives.arithmetic import MAXIMUM, MINIMUM


class Network(NamedTuple):
    """Values are numbered: first the inputs, and then the result of each step."""

    steps: dict[int, tuple[bool, int, int]]  # whether it is a maximum, and its operands
    outputs: list[int]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        values = dict(enumerate(map(to_node, inputs)))  # an array for each step would cost more time than the kernel
        for number, (is_maximum, a, b) in self.steps.items():
            values[number] = bind(MAXIMUM if is_maximum else MINIMUM, (values[a], values[b]))
        return [from_node(values[number]) for number in self.outputs]


@lru_cache(256)
def selection(runs: tuple[int, ...], first: int, last: int) -> Network:
    """The network that gives the ranks from `first` to `last`, of inputs that come in sorted runs of these lengths."""
    total = sum(runs)
    steps: dict[int, tuple[bool, int, int]] = {}

    def ordered(a: int, b: int) -> list[int]:
        number = total + len(steps)
        steps[number], steps[number + 1] = (False, a, b), (True, a, b)
        return [number, number + 1]

    def merged(a: list[int], b: list[int]) -> list[int]:
        """Batcher's odd-even merge, for any two lengths."""
        if not a or not b:
            return a + b
        if len(a) == len(b) == 1:
            return ordered(a[0], b[0])
        evens, odds = merged(a[::2], b[::2]), merged(a[1::2], b[1::2])
        result = evens[:1]
        for pair in zip_longest(odds, evens[1:]):
            present = [number for number in pair if number is not None]
            result += ordered(*present) if len(present) == 2 else present
        return result

    def sorted_runs(start: int, lengths: tuple[int, ...]) -> list[int]:
        if len(lengths) == 1:
            return list(range(start, start + lengths[0]))
        half = len(lengths) // 2
        return merged(sorted_runs(start, lengths[:half]), sorted_runs(start + sum(lengths[:half]), lengths[half:]))

    outputs = sorted_runs(0, runs)[first : last + 1]
    needed = set(outputs)
    for number in reversed(steps):
        if number in needed:
            needed.update(steps[number][1:])
    return Network({number: step for number, step in steps.items() if number in needed}, outputs)
