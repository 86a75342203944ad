"""The operating system: how much of the machine this process may use, threads' stacks, and `fork`."""

from __future__ import annotations

import _thread
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property

CONTROL_GROUPS = "/sys/fs/cgroup"
MEMBERSHIPS = "/proc/self/cgroup"
STACK_BYTES = 1 << 23


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _groups(controller: str) -> Iterator[str]:
    """The folders of this process's control groups, of either version, and of all the groups that contain them."""
    for line in _text(MEMBERSHIPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, parts = os.path.join(CONTROL_GROUPS, controllers and controller), name.rstrip("/").split("/")
            yield from (os.path.join(root, *parts[: k + 1]) for k in range(len(parts)))


def _limit(group: str, *names: str) -> list[int]:
    """The numbers in some files of a group; none if it sets no limit, which is written "max" or -1."""
    words = [word for name in names for word in _text(os.path.join(group, name)).split()]
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = (_limit(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in _groups("cpu"))
    return min([cores, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def _installed_memory() -> int:
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    import psutil  # it is slow to import, so only Windows uses it

    return int(psutil.virtual_memory().total)


@cache
def usable_memory() -> int:
    """The bytes of the machine's memory, or fewer if a control group says so."""
    limits = (limit for group in _groups("memory") for limit in _limit(group, "memory.max", "memory.limit_in_bytes"))
    return min([_installed_memory(), *limits])


@contextmanager
def large_stacks() -> Iterator[None]:
    """Threads that start in this block have `STACK_BYTES`, whatever the program has set for its own."""
    with _RESIZING:
        usual = threading.stack_size(STACK_BYTES)
        try:
            yield
        finally:
            threading.stack_size(usual)


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there is a fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


RLock = threading.RLock
if sys.version_info >= (3, 14):

    class RLock(_thread.RLock):
        """Python 3.14 runs signal handlers after a C `__enter__` has returned, but before the block is protected.

        An interrupt would then leave the lock held. None are run after the return from a Python function.
        """

        __slots__ = ()

        def __enter__(self) -> bool:
            depth = self._recursion_count()
            try:
                return self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise


_LOCKS: list[threading.RLock] = []
_TAKEN_FOR_FORK: list[threading.RLock] = []


def fork_safe_lock() -> threading.RLock:
    """A lock that no other thread holds during a fork."""
    lock = RLock()
    _LOCKS.append(lock)
    return lock


_JOINING, _RESIZING = fork_safe_lock(), fork_safe_lock()


@contextmanager
def delaying_fork() -> Iterator[None]:
    """A fork in another thread waits for the end of this block. Such blocks do not wait for each other."""
    with (lock := RLock()):
        try:
            with _JOINING:
                _LOCKS.append(lock)
            yield
        finally:
            if lock in _LOCKS:
                _LOCKS.remove(lock)


def _take_all_locks() -> None:
    """Threads nest these locks in many orders, so this never waits for one while it holds another."""
    taken: list[threading.RLock] = []
    while missing := [lock for lock in _LOCKS.copy() if lock not in taken]:
        lock = missing[0]
        if not lock.acquire(blocking=False):
            _release(taken)
            lock.acquire()
        taken.append(lock)
    _TAKEN_FOR_FORK.extend(taken)


def _release(locks: list[threading.RLock]) -> None:
    while locks:
        locks.pop().release()


def _unlock_cached_properties() -> None:
    """Python 3.11 gives each `cached_property` one lock for all instances, which a child could inherit locked."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("ndfuse.") and module]
    for cls in {x for module in modules for x in vars(module).values() if issubclass(type(x), type)}:
        for attribute in vars(cls).values():
            if type(attribute) is cached_property:
                vars(attribute)["lock"] = threading.RLock()


def _release_all_locks() -> None:
    _release(_TAKEN_FOR_FORK)


at_fork(before=_take_all_locks, after_in_parent=_release_all_locks, after_in_child=_release_all_locks)
if sys.version_info < (3, 12):
    at_fork(after_in_child=_unlock_cached_properties)
