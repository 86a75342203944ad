"""Which small calls are in a loop that has repeated enough to be worth fusing.

A call is known by its path: a hash of the last few calls and slices, with their sizes and positions. A loop over
changing slices never meets a path again, so it stays cold. Only the main thread has a path.
"""

from __future__ import annotations

from array import array

from ndfuse import _compiled
from ndfuse._runtime.budget import BUDGET, CALL_WORK

WAYS = 4
SLOTS = 4093 + WAYS  # a loop with more calls than this evicts its own paths, and stays cold
AGEING = 0.9
HOT = 6.0  # times `eager_below`: the work that a call must have done in NumPy
COOLED = -64.0  # times that: where it starts again if deferring did not pay
LIGHTEST = 6000.0  # elements: recording a lighter call costs more than making it
FOLLOWS_FROM = 3.0  # visits, after which a call turns hot with the loop around it
MAX_SCALAR_RUN = 32  # light calls in a row, after which the program is taken to be a loop of them
_PATH_MASK = (1 << 56) - 1


class Heat:
    __slots__ = ("is_on", "is_recording", "lightest", "path", "paths", "scalar_run", "threshold", "work")

    def __init__(self) -> None:
        # As Python, recording a call takes longer than NumPy takes for any small one.
        self.is_on = _compiled.STATUS == "compiled"
        self.path, self.threshold = 0, HOT
        self.lightest = LIGHTEST
        self.paths, self.work = array("q", bytes(8 * SLOTS)), array("d", bytes(8 * SLOTS))
        self.is_recording = False  # whether the last call on arrays was recorded, as the next probably will be
        self.scalar_run = 0

    def extend(self, token: int) -> None:
        """A token has 30 bits, and has left the path after about ten more."""
        self.path = ((self.path & _PATH_MASK) << 5) + token

    def is_hot(self, code: int, size: float, limit: float) -> bool:
        """Count a small call."""
        elements = int(size)
        self.extend((code + 40503 * (elements & 0x3FFFFFFF)) & 0x3FFFFFFF)
        slot = self._slot()
        work, enough = self.work[slot], self.threshold * limit
        # The calls of a loop heat at different rates, and each one that is still cold would cut the rest short.
        # So they are tried together, those that have been cooled included.
        if BUDGET.hot_for and (work < 0 or FOLLOWS_FROM * (size + CALL_WORK) <= work < enough):
            self.work[slot] = work = enough
        if work < 2 * enough:  # which leaves a hot path room to age
            self.work[slot] += size + CALL_WORK
        if size >= self.lightest:
            self.scalar_run = 0
        if work < enough or (size < self.lightest and not self.defers_scalars()):
            return False
        if BUDGET.may_defer():
            return True
        for slot in range(SLOTS):
            if self.work[slot] >= enough:
                self.work[slot] = COOLED * enough
        return False

    def _slot(self) -> int:
        """The path's place. A new one takes that of the coldest of a few, so that two in one loop need not collide."""
        first = coldest = self.path % (SLOTS - WAYS)
        for slot in range(first, first + WAYS):
            if self.paths[slot] == self.path:
                return slot
            if abs(self.work[slot]) < abs(self.work[coldest]):
                coldest = slot
        # The others age, or the paths of a loop that has ended would keep their places for good.
        for slot in range(first, first + WAYS):
            self.work[slot] *= AGEING
        self.paths[coldest], self.work[coldest] = self.path, 0.0
        return coldest

    def defers_scalars(self) -> bool:
        """A light call, such as one on a pending scalar, follows the work around it, which it would otherwise cut."""
        self.scalar_run += 1
        return self.is_recording and self.scalar_run <= MAX_SCALAR_RUN


HEAT = Heat()
