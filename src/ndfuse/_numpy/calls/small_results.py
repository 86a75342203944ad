"""The short path for functions whose result takes its size from numbers, which `shortcut` cannot judge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, small_host
from ndfuse._core.mode import current_mode, silently


def small_result(size: int, reference: Callable[..., Any], *args: Any, **kwargs: Any) -> Array | None:
    """The new array of `size` elements that NumPy's `reference` makes, if it and its operands are small.

    None leaves the call to the general path, which also has the better message for whatever NumPy refuses.
    """
    limit = current_mode().eager_below
    if size >= limit:
        return None
    operands = []
    for argument in args:
        if isinstance(argument, Array) and (argument := small_host(argument, limit)) is None:
            return None
        operands.append(argument)
    try:
        return from_host(silently(reference, *operands, **kwargs))
    except (TypeError, ValueError, OverflowError):
        return None
