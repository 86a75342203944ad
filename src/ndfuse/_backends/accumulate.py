"""The running results of a reduction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

from ndfuse._backends.storage import literal
from ndfuse._compiler.ir import Op
from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.reduction import IDENTITIES

BLOCK = 16  # terms that are added plainly, as in NumPy's pairwise sum

Combine: TypeAlias = Callable[[Value, Value], Value]


class Assignable(Protocol):
    def get(self) -> Value: ...

    def set(self, x: Value) -> None: ...


def is_float_sum(op: Op) -> bool:
    return op.kind == "reduce" and op.primitive is ADD and op.dtype.kind in "fc"


def _words(b: Builder, x: Value) -> tuple[Value, ...]:
    return b.parts(x) if x.dtype.kind == "c" else (x,)


def two_sum(x: Value, y: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error (Knuth)."""
    total = x + y
    taken = total - x
    return total, (x - (total - taken)) + (y - taken)


class Accumulator:
    """A partial result. Its state is a list of values, which `merge` combines with another's."""

    def __init__(self, b: Builder, op: Op, combine: Combine, variable: Callable[[Value], Assignable]) -> None:
        assert op.primitive is not None
        self.b, self._combine = b, combine
        self.identity = literal(b, IDENTITIES[op.primitive](op.dtype), op.dtype)
        self._block = variable(self.identity)

    def add(self, x: Value) -> None:
        self._block.set(self._combine(self._block.get(), x))

    def end_block(self) -> None:
        pass

    def state(self) -> list[Value]:
        return [self._block.get()]

    def merge(self, first: list[Value], second: list[Value]) -> list[Value]:
        return [self._combine(first[0], second[0])]

    def finish(self, state: list[Value]) -> Value:
        return state[0]


class CompensatedSum(Accumulator):
    """Adds a block plainly, and then moves it to a total whose rounding errors are kept beside it.

    The error does not grow with the length, and the cost is seven additions a block.
    """

    def __init__(self, b: Builder, op: Op, combine: Combine, variable: Callable[[Value], Assignable]) -> None:
        super().__init__(b, op, combine, variable)
        self._state = [variable(zero) for zero in _words(b, self.identity) for _ in ("total", "error")]

    def end_block(self) -> None:
        for block, total, error in zip(
            _words(self.b, self._block.get()), self._state[::2], self._state[1::2], strict=True
        ):
            rounded, lost = two_sum(total.get(), block)
            total.set(rounded)
            error.set(error.get() + lost)
        self._block.set(self.identity)

    def state(self) -> list[Value]:
        return [variable.get() for variable in self._state]

    def merge(self, first: list[Value], second: list[Value]) -> list[Value]:
        merged = []
        for k in range(0, len(first), 2):
            total, lost = two_sum(first[k], second[k])
            merged += [total, first[k + 1] + second[k + 1] + lost]
        return merged

    def finish(self, state: list[Value]) -> Value:
        # An infinite total has a NaN for its error.
        words = [self.b.select(e == e, total + e, total) for total, e in zip(state[::2], state[1::2], strict=True)]
        return words[0] if len(words) == 1 else self.b.complex(*words)


def accumulator(b: Builder, op: Op, combine: Combine, variable: Callable[[Value], Assignable]) -> Accumulator:
    return (CompensatedSum if op.detail else Accumulator)(b, op, combine, variable)
