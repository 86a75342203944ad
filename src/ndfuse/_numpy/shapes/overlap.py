"""Whether a write to one array could change another. It follows from their layouts, so nothing is evaluated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import host_of, is_shared, same_memory, view_of
from ndfuse._array.exports import is_exported_as
from ndfuse._array.mirrors import phantom

__all__ = ["may_share_memory", "shares_memory"]


def _overlap(test: Callable[..., bool], a: Any, b: Any) -> bool:
    if isinstance(a, Array) and isinstance(b, Array) and same_memory(a, b):
        return a.size > 0 < b.size and test(phantom(view_of(a)), phantom(view_of(b)))
    for x, other in ((a, b), (b, a)):  # libraries ask this to learn whether to copy before they write
        if isinstance(x, Array) and isinstance(other, np.ndarray) and is_exported_as(x, other, test):
            return True
    if all(isinstance(x, np.ndarray) or (isinstance(x, Array) and is_shared(x)) for x in (a, b)):
        return test(*(host_of(x) if isinstance(x, Array) else x for x in (a, b)))
    return False


def shares_memory(a: Any, b: Any, /, max_work: Any = -1) -> bool:
    """Whether two arrays have an element in common."""
    return _overlap(lambda x, y: np.shares_memory(x, y, max_work), a, b)


def may_share_memory(a: Any, b: Any, /, max_work: int = 0) -> bool:
    """Whether the ranges of memory that two arrays span meet."""
    return shares_memory(a, b, max_work) if max_work else _overlap(np.may_share_memory, a, b)
