"""The running results of a reduction."""

from __future__ import annotations

from functools import reduce

from ndfuse._backends.cpu.llvm import Function, Variable
from ndfuse._compiler.ir import Op
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._graph.builder import Value
from ndfuse._graph.primitives.reduction import IDENTITIES

BLOCK = 16  # terms that one lane adds plainly, as in NumPy's pairwise sum


def literal(f: Function, number: complex, dtype: DType) -> Value:
    if dtype.kind == "c":
        return f.complex(*(f.constant(part, dtypes.real_dtype(dtype)) for part in (number.real, number.imag)))
    return f.constant(number.real, dtypes.compute_dtype(dtype))


def _words(f: Function, x: Value) -> tuple[Value, ...]:
    return f.parts(x) if x.dtype.kind == "c" else (x,)


def _two_sum(x: Value, y: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error (Knuth)."""
    total = x + y
    taken = total - x
    return total, (x - (total - taken)) + (y - taken)


class Accumulator:
    """One partial result for each lane. Its state is a list of values, which `merge` combines with another's."""

    def __init__(self, f: Function, op: Op, lanes: int) -> None:
        assert op.primitive is not None
        self.f, self.lanes, self._rule = f, lanes, op.primitive.rule(op.dtype)
        self._identity = f.widen(literal(f, IDENTITIES[op.primitive](op.dtype), op.dtype), lanes)
        self._block = Variable(f, self._identity)

    def _combine(self, x: Value, y: Value) -> Value:
        self.f.lanes = x.lanes
        return self._rule(self.f, x, y)

    def add(self, x: Value, mask: Value | None) -> None:
        x = self.f.widen(x, self.lanes)
        self._block.set(self._combine(self._block.get(), x if mask is None else self.f.choose(mask, x, self._identity)))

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

    def __init__(self, f: Function, op: Op, lanes: int) -> None:
        super().__init__(f, op, lanes)
        self._state = [Variable(f, zero) for zero in _words(f, self._identity) for _ in ("total", "error")]

    def end_block(self) -> None:
        for block, total, error in zip(
            _words(self.f, self._block.get()), self._state[::2], self._state[1::2], strict=True
        ):
            rounded, lost = _two_sum(total.get(), block)
            total.set(rounded)
            error.set(error.get() + lost)
        self._block.set(self._identity)

    def state(self) -> list[Value]:
        return [variable.get() for variable in self._state]

    def merge(self, first: list[Value], second: list[Value]) -> list[Value]:
        merged = []
        for k in range(0, len(first), 2):
            total, lost = _two_sum(first[k], second[k])
            merged += [total, first[k + 1] + second[k + 1] + lost]
        return merged

    def finish(self, state: list[Value]) -> Value:
        # An infinite total has a NaN for its error.
        words = [self.f.select(e == e, total + e, total) for total, e in zip(state[::2], state[1::2], strict=True)]
        return words[0] if len(words) == 1 else self.f.complex(*words)


def accumulator_for(f: Function, op: Op, lanes: int) -> Accumulator:
    return (CompensatedSum if op.detail else Accumulator)(f, op, lanes)


def fold(accumulators: list[Accumulator], lanes: int) -> Value:
    """Fold accumulators, widest first, into one value of some lanes, by halves."""
    first = accumulators[0]

    def narrowed(state: list[Value], width: int) -> list[Value]:
        while (half := state[0].lanes // 2) >= width:
            state = first.merge(*([first.f.shuffle(x, range(k, k + half)) for x in state] for k in (0, half)))
        return state

    states = [accumulator.state() for accumulator in accumulators]
    return first.finish(narrowed(reduce(lambda x, y: first.merge(narrowed(x, y[0].lanes), y), states), lanes))
