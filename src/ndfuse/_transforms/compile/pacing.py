"""When a call that no replay serves is worth a trace, which costs as much as a hundred calls or more."""

from __future__ import annotations

from collections.abc import Hashable

FIRST_TRIES = 4  # calls in a row that are traced on trust. A trace that finds no proof counts twice
OPERATIONS_PER_TRY = 100  # a longer trace counts more often
FIRST_WAIT = 256  # calls before the next try, which grows fourfold each time
MAX_DEBT = 24  # traces that replays have not paid for
REPLAYS_PER_TRACE = 64  # which pay for one
MAX_REST = 64  # calls that go straight to Python, with no look at their arguments


class Pacing:
    """It counts calls and never time, so that a program makes the same choices in every run."""

    __slots__ = ("_debt", "_missed", "_next_try", "_rest", "_settled", "_traced", "misses", "replays")

    def __init__(self) -> None:
        self.replays = self._settled = 0
        self.misses = self._rest = 0  # the first since the last replay
        self._debt, self._next_try = 0.0, FIRST_WAIT
        self._missed: Hashable = None
        self._traced: Hashable = None

    def is_resting(self) -> bool:
        if self.replays != self._settled:
            self._debt = max(self._debt - (self.replays - self._settled) / REPLAYS_PER_TRACE, 0)
            self._settled, self.misses, self._rest, self._next_try = self.replays, 0, 0, FIRST_WAIT
        if self._rest <= 0:
            return False
        self._rest, self.misses = self._rest - 1, self.misses + 1
        return True

    @property
    def is_in_debt(self) -> bool:
        return self._debt >= MAX_DEBT

    def allows_trace(self, key: Hashable) -> bool:
        """Count a miss. Arguments of a new kind that come twice running have settled, and need not wait."""
        has_settled, self._missed = key == self._missed and key != self._traced, key
        self.misses += 1
        if self.misses >= self._next_try:
            self._next_try *= 4
            return True
        if (self.misses <= FIRST_TRIES or has_settled) and not self.is_in_debt:
            return True
        self._rest = min(self.misses // 2 - FIRST_TRIES, MAX_REST)
        return False

    def traced(self, key: Hashable, operations: int) -> None:
        """`operations` is 0 for a trace that is not kept, since nothing is planned for it."""
        self.misses += min(operations // OPERATIONS_PER_TRY, FIRST_TRIES)
        self._debt, self._traced, self._rest = min(self._debt + 1, MAX_DEBT), key, 0
