"""Sparing Python's garbage collector.

It searches all objects each time that they have grown by a quarter, and four times at exit. A network's plans have
more objects than all of NumPy, and lengths that never return bring hundreds each.
"""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any, TypeVar

from ndfuse._core import intrinsics
from ndfuse._core.system import delaying_fork

T = TypeVar("T")


def leave_to_counting(parts: tuple[Any, ...]) -> None:
    """Hide objects that are in no cycle."""
    for part in parts:
        if intrinsics.is_tracked(part):
            intrinsics.untracked(part)


def leave_tree_to_counting(tree: Any) -> None:
    """Hide a tuple that is in no cycle, and those inside it. Python does so itself, but not for named ones."""
    if isinstance(tree, tuple) and intrinsics.is_tracked(tree):
        intrinsics.untracked(tree)
        for part in tree:
            leave_tree_to_counting(part)


def without_collecting(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that makes many objects. Those that a collection met would count as growth, even once freed."""
    if not gc.isenabled():
        return function(*arguments)
    with delaying_fork():  # or a child would never collect again
        try:
            gc.disable()
            return function(*arguments)
        finally:
            gc.enable()
