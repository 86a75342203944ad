"""Threads for a library that has none of its own, but that releases the GIL."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from ndfuse._core.system import at_fork

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Part = TypeVar("Part")
Result = TypeVar("Result")

_MOST_THREADS = 1024  # each starts only when a part finds none idle


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    return ThreadPoolExecutor(_MOST_THREADS, "ndfuse")


at_fork(after_in_child=_pool.cache_clear)


def map_on_threads(function: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """Call a function on each part at once. This thread takes the first, and then any that have not started."""
    later = []
    try:
        for part in parts[1:]:
            later.append(_pool().submit(function, part))
    except RuntimeError:  # the main thread has ended, or the system gives no more threads
        pass
    results = [function(parts[0])]
    results += [function(part) if x.cancel() else x.result() for part, x in zip(parts[1:], later, strict=False)]
    return results + [function(part) for part in parts[len(results) :]]
