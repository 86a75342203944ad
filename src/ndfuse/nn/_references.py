"""What a module's plain attributes lead to: lists, closures and other objects may all hold its layers and views."""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection, Iterator
from types import FunctionType, ModuleType, NoneType
from typing import Any

from ndfuse._array.array import Array
from ndfuse._transforms.compile.reads import Wrapper

_DEAD_ENDS = frozenset({NoneType, bool, int, float, str, bytes, type, ModuleType})


def is_dead_end(value: Any) -> bool:
    """Whether it plainly holds nothing, as nearly all of a layer's settings do."""
    return type(value) in _DEAD_ENDS or (type(value) is tuple and _DEAD_ENDS.issuperset(map(type, value)))


def referents(start: Any, ends: Collection[int] = ()) -> Iterator[Any]:
    """An object and all that it holds, at any depth. Arrays, and the objects with these ids, are not opened."""
    seen, stack = set(), [start]
    while stack:
        value = stack.pop()
        if type(value) in _DEAD_ENDS or id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if id(value) in ends or isinstance(value, Array | type | ModuleType):
            continue
        if isinstance(value, FunctionType):  # its globals lead everywhere
            stack += () if _is_ours(value) else (value.__closure__, value.__defaults__, value.__kwdefaults__)
        elif isinstance(value, Wrapper):  # so do its traces
            stack.append(value.__wrapped__)
        else:
            stack += gc.get_referents(value)


def _is_ours(function: FunctionType) -> bool:
    """Whether it is one of the package's own, such as an activation. Its closure holds no user's object."""
    home = str(function.__module__)
    return home.partition(".")[0] == "ndfuse" and getattr(sys.modules.get(home), function.__name__, None) is function


def items_within(value: Any, depth: int = 3) -> Iterator[Any]:
    """The items of lists, tuples and dicts, and of those inside them."""
    if depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in _DEAD_ENDS:
                yield item
                yield from items_within(item, depth - 1)
