"""The operating system: how much of the machine this process may use, and `fork`."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path


def _control_group(name: str) -> list[int]:
    """The numbers in one of the container's limit files; none if it sets no limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _control_group("cpu.max")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


@cache
def usable_memory() -> int:
    """Bytes of memory. Where the system does not say, it also does not overcommit, so allocation itself fails."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize
    return min([installed, *_control_group("memory.max")])


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there is a fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def fork_safe_lock() -> threading.RLock:
    """A lock that no other thread holds during a fork. A fork takes the newest lock first."""
    lock = threading.RLock()
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
