"""When pending work has paid for a plan, and whether fusing small work is paying at all.

Work is counted in elements that NumPy gets through, never in seconds, so every run of a program makes the same
choices. For the same reason only the main thread's visits count: the order of other threads' is a matter of chance.
"""

from __future__ import annotations

from threading import main_thread
from typing import Any

from ndfuse._core import intrinsics
from ndfuse._core.memo import Memo
from ndfuse._ir.pending import Pending

# Measured against NumPy's `a * b`, which takes about half a nanosecond for an element.
CALL_WORK = 1000.0  # a call of NumPy, apart from its elements
RECORDING_WORK = 5000.0  # what recording a call and finding it in a plan take more than that
STEP_WORK = 3000.0  # stepping through one instruction
EVALUATION_WORK = 16000.0  # finding and starting a known plan
PLAN_PRICE = 6.0  # times `eager_below`: planning and compiling one instruction
HOT_SHARE = 1 / 3  # of that for a hot loop, which has paid the rest while it heated
PLAN_OVERHEAD = 20.0  # instructions that every plan costs besides its own

MODEL_STEPS = 64  # for each call; one that stands for a whole model is sure to return, and slow to step through
MAX_DEBT = 1000.0  # instructions that may be planned on trust
RETURNING = 4.0  # times that, for programs that have come before with other lengths, since one plan may serve them all
MAX_WASTE = 2e6  # lost by deferring small work, after which it runs at once for a while
MAX_NEW_WASTE = MAX_WASTE / 10  # of one stretch, since a long loop takes several forms before it settles
HOT_MEMORY = 8  # evaluations after a deferred call, for which a hot loop is taken to go on
# A chain is cut long before this many calls. Results that a loop only collects would keep their operands alive.
MAX_DEFERRED = 2000

_MAIN_THREAD = main_thread().ident


def is_main_thread() -> bool:
    return intrinsics.thread_id() == _MAIN_THREAD


class Budget:
    __slots__ = ("debt", "deferred", "hot_for", "patience", "visits", "waste")

    def __init__(self) -> None:
        self.visits = Memo(1024)  # the work that each program with no plan has done in NumPy
        self.debt = 0.0  # instructions that were planned on trust, less what plans have saved since
        self.deferred = 0  # small calls since the last evaluation
        self.hot_for = 0  # evaluations
        self.waste = 0.0
        self.patience = 0  # how much deeper small work must get before it is searched for a loop again

    def is_large(self, pending: Pending, limit: float) -> bool:
        """Views and numbers are among a program's instructions, so even large work has several for each pass."""
        is_model = pending.length >= MODEL_STEPS * len(pending.members)
        return pending.largest >= limit and (is_model or 4 * pending.work >= limit * pending.length)

    def pays_for_plan(self, pending: Pending, limit: float, name: Any) -> bool:
        """Whether to plan a program that has no plan yet. If not, this visit counts towards one for that `name`."""
        worth = pending.work + STEP_WORK * pending.length
        length = pending.length + PLAN_OVERHEAD
        price = PLAN_PRICE * limit * length * (HOT_SHARE if self.hot_for and is_main_thread() else 1)
        # A value that a kernel has computed must come from a kernel again, since NumPy might round it otherwise.
        if pending.is_repeated or worth >= price:
            return True
        if not is_main_thread():
            return self.is_large(pending, limit)
        key: Any = hash(name)
        earlier = self.visits.get(key)
        if self.is_large(pending, limit) and self.debt < (MAX_DEBT if earlier is None else RETURNING * MAX_DEBT):
            self.debt += length
            self.visits.put(key, 0.0)
            return True
        self.repay(worth / 8, limit)  # or a program that once kept changing would never be trusted again
        total = worth if earlier is None else earlier + worth
        self.visits.put(key, 0.0 if total >= price else total)
        self.count_run(pending, earlier is None)
        return bool(total >= price)

    def repay(self, worth: float, limit: float) -> None:
        if self.debt > 0 and limit > 0 and is_main_thread():
            self.debt -= worth / (PLAN_PRICE * limit)

    def count_run(self, pending: Pending, is_new: bool) -> None:
        """Deferring loses if the work comes in short stretches, or in stretches that never repeat."""
        if not is_main_thread():
            return
        self.patience, self.hot_for = 0, max(self.hot_for - 1, 0)
        if self.deferred:
            self.deferred = 0
            loss = EVALUATION_WORK + RECORDING_WORK * len(pending.members) - pending.work
            # Work that is stepped through loses several times as much as it would with a plan.
            loss = min(STEP_WORK * pending.length, MAX_NEW_WASTE) if is_new else 8 * loss if loss > 0 else loss
            self.waste = max(self.waste + loss, 0.0)

    def may_defer(self) -> bool:
        """Count a hot call. If deferring has not paid, the count starts again, and the gate must forget what is hot."""
        if self.waste < MAX_WASTE and self.deferred < MAX_DEFERRED:
            self.deferred, self.hot_for = self.deferred + 1, HOT_MEMORY
            return True
        self.waste, self.deferred, self.hot_for = 0.0, 0, 0
        return False


BUDGET = Budget()
