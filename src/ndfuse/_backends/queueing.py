"""Handing work to a GPU's driver."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from ndfuse._core.system import fork_safe_lock

T = TypeVar("T")

# It runs no Python unless it fails, so no interrupt can land in it.
Call = Callable[[], object]

# A driver may take a kernel's arguments and its launch in separate calls, so one thread at a time queues work.
QUEUEING = fork_safe_lock()
_exhaust = deque[object](maxlen=0).extend


def queue(calls: Iterable[Call]) -> None:
    """An interrupt comes before all of the calls, or after them."""
    with QUEUEING:
        _exhaust(map(operator.call, calls))


def for_last_objects(pack: Callable[[Sequence[Any]], T]) -> Callable[[Sequence[Any]], T]:
    """`pack`, for lists of numbers of one length. Most launches get the very objects that the last did."""
    last: tuple[Sequence[Any], T] | None = None

    def packed(numbers: Sequence[Any]) -> T:
        nonlocal last
        known = last  # another thread may replace it
        if known is None or not all(map(operator.is_, numbers, known[0])):
            known = last = numbers, pack(numbers)
        return known[1]

    return packed
