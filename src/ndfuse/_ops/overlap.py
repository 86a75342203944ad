"""Whether a write to one array could change another. It follows from their layouts, so nothing is evaluated."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import host_of, is_shared, layout_of, same_memory
from ndfuse._core.dtypes import HostArray

__all__ = ["may_share_memory", "shares_memory"]

_PHANTOM_ADDRESS = 4096


def _phantom(x: Array) -> HostArray:
    """A NumPy array with the layout of `x` over memory that does not exist. Only its addresses may be used."""
    (shape, strides, offset), width = layout_of(x), x.itemsize
    interface = {
        "version": 3,
        "shape": shape,
        "strides": tuple(stride * width for stride in strides),
        "typestr": f"|V{width}",
        "data": (_PHANTOM_ADDRESS + offset * width, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _overlap(test: Callable[..., bool], a: Any, b: Any) -> bool:
    if isinstance(a, Array) and isinstance(b, Array) and same_memory(a, b):
        return a.size > 0 < b.size and test(_phantom(a), _phantom(b))
    if all(isinstance(x, np.ndarray) or (isinstance(x, Array) and is_shared(x)) for x in (a, b)):
        return test(*(host_of(x) if isinstance(x, Array) else x for x in (a, b)))
    return False


def shares_memory(a: Any, b: Any, /, max_work: Any = -1) -> bool:
    """Whether two arrays have an element in common."""
    return _overlap(lambda x, y: np.shares_memory(x, y, max_work), a, b)


def may_share_memory(a: Any, b: Any, /, max_work: int = 0) -> bool:
    """Whether the ranges of memory that two arrays span meet."""
    return shares_memory(a, b, max_work) if max_work else _overlap(np.may_share_memory, a, b)
