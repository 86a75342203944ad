"""The running results of a reduction, one for each lane."""

from __future__ import annotations

from functools import reduce

from ndfuse._backends.accumulate import Accumulator, accumulator
from ndfuse._backends.cpu.llvm import Function, Variable
from ndfuse._compiler.ir import Op
from ndfuse._ir.builder import Value


def accumulator_for(f: Function, op: Op, lanes: int) -> Accumulator:
    def combine(x: Value, y: Value) -> Value:
        assert op.primitive is not None
        f.lanes = x.lanes
        return op.primitive.rule(op.dtype)(f, x, f.widen(y, x.lanes))

    return accumulator(f, op, combine, lambda x: Variable(f, f.widen(x, lanes)))


def fold(f: Function, accumulators: list[Accumulator], lanes: int) -> Value:
    """Fold accumulators, widest first, into one value of some lanes, by halves."""
    first = accumulators[0]

    def narrowed(state: list[Value], width: int) -> list[Value]:
        while (half := state[0].lanes // 2) >= width:
            state = first.merge(*([f.shuffle(x, range(k, k + half)) for x in state] for k in (0, half)))
        return state

    states = [accumulator.state() for accumulator in accumulators]
    return first.finish(narrowed(reduce(lambda x, y: first.merge(narrowed(x, y[0].lanes), y), states), lanes))
