"""What a `for` goes through, in a form that can be taken up at any turn."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np

from ndfuse._array.array import Array

# Work is counted so that Python takes about 0.2 us for a light turn, beside its passes over arrays.
TURN_WORK, OPERATION_WORK = 16, 4
# Python does this much in the time that a run takes to start and end, and that more if it draws.
START_WORK, DRAWING_WORK = 40 * TURN_WORK, 160 * TURN_WORK
CALL_WORK = 10 * TURN_WORK  # and this much while native code arranges a call of Python, and again for each array in it


@dataclass(frozen=True, eq=False)
class Turns:
    """A call of `enumerate`, `zip`, `reversed` or `Unravelled`, none of which says how far it has come."""

    kind: Any
    parts: tuple[Any, ...]

    def __iter__(self) -> Iterator[Any]:
        iterator: Iterator[Any] = iter(self.kind(*self.parts))
        return iterator


@dataclass(frozen=True)
class Unravelled:
    """The last turns of `np.ndindex(shape)`, by their positions among all."""

    positions: range
    shape: tuple[int, ...]

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return islice(product(*map(range, self.shape)), self.positions.start, None)


def _operations(node: ast.AST) -> int:
    """Those that are always made, but for those of loops."""
    if isinstance(node, ast.For | ast.While):
        return 0
    if isinstance(node, ast.If | ast.IfExp | ast.BoolOp):
        return _operations(node.values[0] if isinstance(node, ast.BoolOp) else node.test)
    is_one = isinstance(node, ast.Subscript | ast.BinOp | ast.AugAssign | ast.Compare | ast.Call)
    return is_one + sum(map(_operations, ast.iter_child_nodes(node)))


@lru_cache(maxsize=4096)
def turn_work(loop: ast.For | ast.While) -> int:
    return max(OPERATION_WORK * sum(map(_operations, loop.body)), TURN_WORK)


def is_sequence(x: Any) -> bool:
    kind = type(x)
    return kind in (range, tuple, list, Turns) or (kind in (np.ndarray, Array) and x.ndim > 0)


def turns_of(kind: Any, *arguments: Any) -> Any:
    """What a call in the header of a `for` gives."""
    if kind is np.ndindex:
        shape = arguments[0] if len(arguments) == 1 and type(arguments[0]) is tuple else arguments
        if shape and all(type(n) is int and n > 0 for n in shape):
            return Turns(Unravelled, (range(prod(shape)), shape))
    if arguments and is_sequence(first := arguments[0]):
        if type(first) is np.ndarray and first.size and first.flags.c_contiguous:
            if kind is getattr:  # for `.flat`
                return first.reshape(-1)
            if kind is np.ndenumerate and len(arguments) == 1:
                return Turns(zip, (turns_of(np.ndindex, first.shape), first.reshape(-1)))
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
    if source.kind is Unravelled:
        return Turns(Unravelled, (first[count:], source.parts[1]))
    if source.kind is reversed:
        return Turns(reversed, (first[: length(first) - count],))
    return Turns(enumerate, (after(first, count), source.parts[1] + count))
