"""Handing work to a GPU's driver."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterable

from ndfuse._core.system import fork_safe_lock

# It runs no Python unless it fails, so no interrupt can land in it.
Call = Callable[[], object]

# A driver may take a kernel's arguments and its launch in separate calls, so one thread at a time queues work.
QUEUEING = fork_safe_lock()
_exhaust = deque[object](maxlen=0).extend


def queue(calls: Iterable[Call]) -> None:
    """An interrupt comes before all of the calls, or after them."""
    with QUEUEING:
        _exhaust(map(operator.call, calls))
