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


class Accumulator:
    """One partial result for each lane.

    A compensated sum adds a block plainly, and then moves it to a total whose rounding errors are kept beside it
    (Knuth's two-sum). Its error does not grow with the length, and it costs seven additions a block.
    """

    def __init__(self, f: Function, op: Op, lanes: int) -> None:
        assert op.primitive is not None
        self.f, self.lanes, self._rule = f, lanes, op.primitive.rule(op.dtype)
        self._identity = f.widen(literal(f, IDENTITIES[op.primitive](op.dtype), op.dtype), lanes)
        self._block = Variable(f, self._identity)
        zeros = _words(f, self._identity) if op.detail else ()
        self._totals = [(Variable(f, zero), Variable(f, zero)) for zero in zeros]

    def combine(self, x: Value, y: Value) -> Value:
        self.f.lanes = max(x.lanes, y.lanes)
        return self._rule(self.f, x, y)

    def add(self, x: Value, mask: Value | None) -> None:
        x = self.f.widen(x, self.lanes)
        self._block.set(self.combine(self._block.get(), x if mask is None else self.f.choose(mask, x, self._identity)))

    def end_block(self) -> None:
        if self._totals:
            for block, (total, error) in zip(_words(self.f, self._block.get()), self._totals, strict=True):
                before = total.get()
                after = before + block
                taken = after - before
                error.set(error.get() + ((before - (after - taken)) + (block - taken)))
                total.set(after)
            self._block.set(self._identity)

    def result(self) -> Value:
        if not self._totals:
            return self._block.get()
        pairs = [(total.get(), error.get()) for total, error in self._totals]
        # An infinite total has a NaN for its error.
        words = [self.f.select(error == error, total + error, total) for total, error in pairs]
        return words[0] if len(words) == 1 else self.f.complex(*words)


def fold_lanes(accumulators: list[Accumulator]) -> Value:
    """Fold the lanes of accumulators, widest first, into one value, by halves."""
    first = accumulators[0]

    def narrowed(x: Value, lanes: int) -> Value:
        while x.lanes > lanes:
            half = x.lanes // 2
            x = first.combine(first.f.shuffle(x, range(half)), first.f.shuffle(x, range(half, x.lanes)))
        return x

    results = [accumulator.result() for accumulator in accumulators]
    return narrowed(reduce(lambda x, y: first.combine(narrowed(x, y.lanes), y), results), 1)
