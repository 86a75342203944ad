"""What a `for` goes through, in a form that can be taken up at any turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndfuse._array.array import Array

TURN_WORK = 16  # that a turn counts as, beside its passes over arrays


@dataclass(frozen=True, eq=False)
class Turns:
    """`enumerate(source, start)`, `zip(*sources)` or `reversed(source)`, none of which says how far it has come."""

    kind: Any
    parts: tuple[Any, ...]

    def __iter__(self) -> Iterator[Any]:
        iterator: Iterator[Any] = self.kind(*self.parts)
        return iterator


def is_sequence(x: Any) -> bool:
    kind = type(x)
    return kind in (range, tuple, list, Turns) or (kind in (np.ndarray, Array) and x.ndim > 0)


def turns_of(kind: Any, *arguments: Any) -> Any:
    """What a call in the header of a `for` gives."""
    if arguments and is_sequence(first := arguments[0]):
        if kind is enumerate and len(arguments) <= 2 and type(start := (*arguments, 0)[1]) is int:
            return Turns(kind, (first, start))
        is_reversible = kind is reversed and len(arguments) == 1 and type(first) is not Turns
        if is_reversible or (kind is zip and all(map(is_sequence, arguments))):
            return Turns(kind, arguments)
    return kind(*(iter(x) if type(x) is Turns else x for x in arguments))


def length(source: Any) -> int:
    if type(source) is range:  # whose `len` may overflow
        return max(-((source.start - source.stop) // source.step), 0)
    if type(source) is not Turns:
        return len(source)
    return min(map(length, source.parts)) if source.kind is zip else length(source.parts[0])


def after(source: Any, count: int) -> Any:
    """The turns that are left after the first `count`."""
    if type(source) is not Turns:
        return source[count:]
    first = source.parts[0]
    if source.kind is zip:
        return Turns(zip, tuple(after(part, count) for part in source.parts))
    if source.kind is reversed:
        return Turns(reversed, (first[: length(first) - count],))
    return Turns(enumerate, (after(first, count), source.parts[1] + count))
