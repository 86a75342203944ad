"""Whether the lengths of middling arrays keep changing, as in an elimination, or a list of points that shrinks.

Each new length must be recorded by Python and have a plan fitted to it, which takes longer than NumPy takes for an
array of a few times `eager_below` elements. Only the main thread's calls count.
"""

from __future__ import annotations

from array import array

MIDDLING = 8.0  # times `eager_below`
SLOTS = 61
CHANGING_FROM = 12.0  # new sizes, which is more than a program with fixed shapes starts with
SETTLED_FROM = 64.0  # calls of one size
FORGETTING = 1 / 8  # of a new size, for each call of a settled one


class Lengths:
    __slots__ = ("calls", "news", "sizes")

    def __init__(self) -> None:
        self.sizes, self.calls = array("d", bytes(8 * SLOTS)), array("d", bytes(8 * SLOTS))
        self.news = 0.0

    def is_passing(self, size: float, limit: float) -> bool:
        """Count a call that is not small, and say whether it is middling and its size will probably not return."""
        if size >= MIDDLING * limit:
            return False
        slot = int(size) % SLOTS
        if self.sizes[slot] != size:
            self.sizes[slot], self.calls[slot] = size, 0.0
            self.news = min(self.news + 1, 2 * CHANGING_FROM)
        self.calls[slot] += 1
        if self.calls[slot] < SETTLED_FROM:
            return self.news >= CHANGING_FROM
        self.news = max(self.news - FORGETTING, 0.0)
        return False


LENGTHS = Lengths()
