"""Guards: facts about Python objects that held when a function was traced, and must hold for it to be replayed."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.cell import Cell
from ndfuse._transforms.compile.source import Source

MISSING = object()
_PLAIN = frozenset({NoneType, EllipsisType, bool, int, str, bytes})
_bits = struct.Struct("d").pack


class Guard(NamedTuple):
    """`test` is a Python expression with a numbered field for each of `objects`."""

    test: str
    objects: tuple[Any, ...]
    place: str


class State:
    """All that a function's traces have read from outside it, apart from the arrays and numbers among its arguments."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self.objects = objects  # the other arguments
        self.guards: dict[Hashable, Guard] = {}
        self.arrays: dict[int, Array] = {}  # by identity
        self.cells: dict[Cell, int] = {}  # the variable of each of their bases, which is negative
        self.captured: dict[int, Array] = {}  # an array for each such variable
        self.ndarrays: dict[int, Any] = {}  # by identity
        self.holds = checker(())

    def copy(self) -> State:
        copy = State(self.objects)
        for name in ("guards", "arrays", "cells", "captured", "ndarrays"):
            vars(copy)[name].update(vars(self)[name])
        return copy

    def overlaps(self, host: Any) -> bool:
        """Whether some memory may be part of a captured NumPy array."""
        return any(np.may_share_memory(host, x) for x in self.ndarrays.values())

    def changed_place(self) -> str | None:
        guards = list(self.guards.values())
        while len(guards) > 1:
            first, second = guards[: len(guards) // 2], guards[len(guards) // 2 :]
            guards = second if checker(first)() else first
        return None if checker(guards)() else guards[0].place


def value_key(value: Any) -> Hashable | None:
    """What tells an immutable value from all others, such as 1 from 1.0 and 0.0 from -0.0. None for other objects."""
    kind: Any = type(value)
    if kind in _PLAIN or issubclass(kind, np.dtype):
        return kind, value
    if kind is float or kind is complex:
        return kind, _bits(value.real), _bits(value.imag)
    if issubclass(kind, np.generic) and kind is not np.void:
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
        return Guard(test, (*objects, value), place)
    test = f"({test} or {{{len(objects) + 1}}}({lookup}, {{{len(objects)}}}))"
    return Guard(test, (*objects, value, is_same), place)


def checker(guards: Iterable[Guard]) -> Callable[[], bool]:
    """A function that says whether all the guards hold."""
    source = Source()
    with source.block("try"):
        source.add(*(f"if not {x.test.format(*map(source.name, x.objects))}: return False" for x in guards), "pass")
    source.add("except (LookupError, AttributeError, ValueError, RuntimeError): return False", "return True")
    return source.function("")
