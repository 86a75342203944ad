"""What was learnt for a few lengths, such as a call's recipe or its derivative, made again for others.

Keys that differ only in their integers are a family. When one has had several members, the learner runs once more, on
the numbers of an `ExactTrace`. That gives a pattern, which makes just what the learner would, or else refuses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from weakref import ref

from ndfuse._core.devices import Device
from ndfuse._core.dtypes import DType
from ndfuse._core.memo import Memo
from ndfuse._core.varying import ExactTrace, varies
from ndfuse._ir.changing import ChangingNumber
from ndfuse._ir.function import Function
from ndfuse._ir.node import Node
from ndfuse._ir.operation import Operation
from ndfuse._ir.primitives.sources import CONSTANT

MEMBERS = 6  # before a pattern is made, which costs about as much as learning that many
MAX_PATTERNS, MAX_FAILURES = 12, 4  # for one family. The products of a network are one, and need several patterns
SHORT = 4  # integers up to this are mostly axes and counts, and so belong to the family

# For each type of object that may hold lengths, as `Trace.finish` takes them. The modules of other types add theirs.
MAKERS: dict[type, Any] = {
    Operation: lambda x: (Operation, (x.primitive, x.params, x.shape, x.dtype, x.touched, x.numbers, x.steps)),
    Function: lambda x: (Function, (x.arity, x.specs, x.steps, x.outputs, x.conditions)),
}
_FAMILIES = Memo(1024)


class _Family:
    __slots__ = ("attempts", "patterns", "samples")

    def __init__(self) -> None:
        self.attempts = 0
        self.patterns: list[Callable[[tuple[int, ...], int], Any]] = []
        self.samples: list[tuple[int, ...]] = []  # that no pattern fitted, the latest first


def fitted(key: Any, learner: Callable[[Any], Any]) -> Any:
    """What the learner would give for a new key, or None if its family is new too, or has no use for patterns.

    A key is made of tuples. The learner must take all lengths from it, and gives None if it can learn nothing.
    """
    outline, numbers = _taken_apart(key)
    family = _FAMILIES.get(outline)
    if family is None:
        family = _Family()
        _FAMILIES.put(outline, family)
    for pattern in family.patterns:
        learnt = pattern(numbers, 0)
        if learnt is not None:
            return learnt
    made = len(family.patterns)
    if made >= MAX_PATTERNS or family.attempts - made >= MAX_FAILURES or numbers in family.samples:
        return None
    samples = family.samples = [numbers, *family.samples[: MEMBERS - 1]]
    if len(samples) == 1 and not family.attempts:
        return None
    learnt = learner(key)
    if learnt is not None and len(samples) < MEMBERS:
        return learnt
    family.attempts, family.samples = family.attempts + 1, []
    if learnt is None:
        return None
    # The learner has just worked on plain integers, so a failure only means that its code cannot take others.
    with suppress(Exception):
        trace = ExactTrace(samples)
        general = learner(_with_numbers(key, iter(trace.numbers)))
        if general is not None and not trace.is_pinned:
            pattern = trace.finish([general], MAKERS)
            # Code that asks for a length's type may have taken another way, and no guard would show that.
            if _taken_apart(pattern(numbers, 0)) == _taken_apart(learnt):
                family.patterns = [pattern, *family.patterns]
    return learnt


def as_float(length: int) -> Any:
    """`float(length)` as an operand of array arithmetic, where that would pin a length that varies."""
    return _VaryingFloat(length, None) if varies(length) else float(length)


class _VaryingFloat(ChangingNumber):
    """With a dtype, it is a constant's value, which a pattern converts."""

    __slots__ = ("kind", "length")

    def __init__(self, length: int, kind: Any) -> None:
        self.length, self.kind = length, kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def node(self, dtype: DType) -> Node:
        return Node(CONSTANT, (), (_VaryingFloat(self.length, dtype.type),), (), dtype)


MAKERS[_VaryingFloat] = lambda x: (x.kind, (x.length,))


def _with_numbers(x: Any, numbers: Iterator[Any]) -> Any:
    kind = type(x)
    if kind in MAKERS:
        maker, parts = MAKERS[kind](x)
        return maker(*_with_numbers(parts, numbers))
    if isinstance(x, tuple):
        return tuple.__new__(kind, [_with_numbers(item, numbers) for item in x])
    return next(numbers) if kind is int and not -SHORT <= x <= SHORT else x


def _taken_apart(x: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """All but the integers that are not short, and those."""
    outline: list[Any] = []
    numbers: list[int] = []
    _add_parts((x,), outline, numbers)
    return tuple(outline), tuple(numbers)


def _add_parts(items: Any, outline: list[Any], numbers: list[int]) -> None:
    outline.append(len(items))
    for x in items:
        kind = type(x)
        if kind is int and not -SHORT <= x <= SHORT:
            numbers.append(x)
            outline.append(kind)
        elif isinstance(x, tuple) or kind is list:
            outline.append(tuple)
            _add_parts(x, outline, numbers)
        elif kind in MAKERS:
            outline.append(kind)
            _add_parts(MAKERS[kind](x)[1], outline, numbers)
        else:  # a device is slow to hash, and a recipe's dead reference equals no other
            outline.append(id(x) if kind is Device else kind if kind is ref else x)
