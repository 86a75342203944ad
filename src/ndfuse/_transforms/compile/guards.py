"""Guards: facts about Python objects that held when a function was traced, and must hold for it to be replayed."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._transforms.compile.source import Source

MISSING = object()
_PLAIN = frozenset({NoneType, EllipsisType, bool, int, str, bytes})
_bits = struct.Struct("d").pack


class Guard(NamedTuple):
    """`test` is a Python expression with a numbered field for each of `objects`. `value` is what `place` held."""

    test: str
    objects: tuple[Any, ...]
    place: str
    value: Any


def value_key(value: Any) -> Hashable | None:
    """What tells an immutable value from all others, such as 1 from 1.0 and 0.0 from -0.0. None for other objects."""
    kind: Any = type(value)
    if kind in _PLAIN or isinstance(value, np.dtype):
        return kind, value
    if kind is float or kind is complex:
        return kind, _bits(value.real), _bits(value.imag)
    if isinstance(value, np.generic) and not isinstance(value, np.void):
        return value.dtype, value.tobytes()
    if kind is slice or kind is range:
        parts = value_key((value.start, value.stop, value.step))
        return None if parts is None else (kind, parts)
    if kind is tuple or kind is frozenset:
        keys = kind(map(value_key, value))
        return None if None in keys else (kind, keys)
    return None


def is_same(now: Any, before: Any) -> bool:
    """Whether these are one object, or equal immutable values."""
    return now is before or ((key := value_key(before)) is not None and key == value_key(now))


def are_same(now: Collection[Any], before: Sequence[Any]) -> bool:
    return len(now) == len(before) and (all(map(operator.is_, now, before)) or all(map(is_same, now, before)))


def holding(lookup: str, objects: tuple[Any, ...], place: str, value: Any) -> Guard:
    """The guard that an expression over `objects` still gives `value`."""
    test = f"{lookup} is {{{len(objects)}}}"
    if value_key(value) is None:
        return Guard(test, (*objects, value), place, value)
    test = f"({test} or {{{len(objects) + 1}}}({lookup}, {{{len(objects)}}}))"
    return Guard(test, (*objects, value, is_same), place, value)


def holds_data(guard: Guard) -> bool:
    """Whether what broke a guard is that an array or number was replaced."""
    before = [guard.value]
    if guard.objects[0] is are_same:
        now = guard.value.values() if isinstance(guard.value, Mapping) else guard.value
        before = [old for old, new in zip(guard.objects[-1], now, strict=False) if not is_same(new, old)]
    return any(isinstance(x, Array | np.generic | int | float | complex) for x in before)


def checker(guards: Sequence[Guard]) -> Callable[[], bool]:
    """A function that says whether all the guards hold."""
    source = Source()
    with source.block("try"):
        source.add(*(f"if not {x.test.format(*map(source.name, x.objects))}: return False" for x in guards), "pass")
    source.add("except (LookupError, AttributeError, ValueError): return False", "return True")
    return source.function("")


def broken(guards: Sequence[Guard]) -> list[Guard]:
    """The guards that do not hold."""
    if checker(guards)():
        return []
    middle = len(guards) // 2
    return broken(guards[:middle]) + broken(guards[middle:]) if middle else list(guards)
