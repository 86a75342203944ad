"""Operations that repeat along joined rows. One period of each is written to scratch memory, and read from there."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ndfuse._backends.cpu.access import Memory, Place
from ndfuse._backends.cpu.llvm import Variable
from ndfuse._backends.cpu.scope import Scope
from ndfuse._compiler.ir import Op
from ndfuse._compiler.rows import MAX_PERIOD
from ndfuse._ir.builder import Value
from ndfuse._ir.index import Axis

_FILL_LANES = 8


class Tables:
    """The periodic operations of a kernel, by position, which all have one period. `compute` emits one of them.

    A table goes on past its period, so that `lanes` entries can be read from any phase.
    """

    def __init__(
        self, ops: Mapping[int, Op], axis: Axis, lanes: int, scope: Scope, compute: Callable[[int, Scope], Value]
    ) -> None:
        self._f = f = scope.f
        self._ops, self._tables = ops, {}
        (period,) = {op.period for op in ops.values()}
        self._period = scope.index(period)
        for k, op in ops.items():
            self._tables[k] = f.scratch((MAX_PERIOD + lanes + _FILL_LANES) * op.dtype.itemsize)
            width = 1 if op.kind == "load" else _FILL_LANES  # only a load minds running past the row's end
            with f.count(f.integer(0), self._period, width) as column:
                inner = Scope(f, scope.numbers, scope.atoms | {axis: column}, vector=axis, lanes=width)
                self._memory(k, width).store(Place(column, 1), compute(k, inner))
        with f.count(f.integer(0), f.integer(lanes)) as column:
            for entries in (self._memory(k, 1) for k in ops):
                entries.store(Place(column + self._period), entries.load(Place(column), None))

    def _memory(self, position: int, lanes: int) -> Memory:
        return Memory(self._f, self._tables[position], self._ops[position].dtype, lanes, None)

    def begin_loop(self, start: Value, step: int) -> None:
        self._phase, self._step = Variable(self._f, start % self._period), self._f.integer(step) % self._period

    def end_turn(self) -> None:
        phase = self._phase.get() + self._step
        self._phase.set(self._f.select(phase < self._period, phase, phase - self._period))

    def read(self, position: int, lanes: int) -> Value:
        return self._memory(position, lanes).load(Place(self._phase.get(), int(lanes > 1)), None)
