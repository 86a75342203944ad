"""Walking many short rows as one long one, so that vectors run across the rows' ends.

What depends on the place within a row, such as a border's test or a broadcast operand, repeats. A small kernel writes
some periods of it to a table. A load that wraps around its row becomes a choice between two plain ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod

from ndfuse._compiler.ir import Kernel, Op, Store, axes_of, in_order_of_use, looked_up, loop_over
from ndfuse._compiler.loops import turns
from ndfuse._core.dtypes import BOOL
from ndfuse._graph.index import ONE, Atom, Axis, Index, Step, at_least, below, combine, divide, of
from ndfuse._graph.primitive import Spec
from ndfuse._graph.primitives.bitwise import BITWISE_AND
from ndfuse._graph.primitives.comparison import WHERE

MIN_ELEMENTS = 1 << 13  # fewer would not pay for another launch
MIN_PERIOD, MAX_PERIOD = 1 << 10, 1 << 12  # elements; a vector loop starts afresh with each period
MIN_PERIODS = 4


class _Unfit(Exception):
    """An index moves neither with the element alone, nor with its place in a row alone."""


def may_join_rows(kernel: Kernel) -> bool:
    if len(kernel.loops) < 2 or kernel.ordered or kernel.carried_axis() or kernel.product():
        return False
    rows, width = (loop.axis.extent for loop in kernel.loops[-2:])
    return turns(kernel.loops) >= max(MIN_ELEMENTS, MIN_PERIODS * min(_table_rows(width), rows) * width)


def joined_rows(kernel: Kernel, specs: Sequence[Spec], gain: float) -> tuple[Kernel, Kernel] | None:
    """The kernel that fills the tables, and the one with its last two loops as one.

    None if there are no such, or if they add more operations than the `gain`. `specs` are those of all buffers,
    and the tables are numbered after them.
    """
    if gain <= 1:  # what a table costs
        return None
    try:
        tables, joined = _Joiner(kernel, specs).kernels()
    except _Unfit:
        return None
    return (tables, joined) if len(joined.ops) + 1 < len(kernel.ops) + gain else None


def _table_rows(width: int) -> int:
    """So many that a period is whole vectors: of the widest kind, unless that would crowd the first cache."""
    grain = next((rows for lanes in (64, 8) if (rows := lanes // gcd(lanes, width)) * width <= MAX_PERIOD), 1)
    return grain * -(-MIN_PERIOD // (grain * width))


class _Joiner:
    def __init__(self, kernel: Kernel, specs: Sequence[Spec]) -> None:
        self.kernel, self.specs = kernel, specs
        self.row, self.column = (loop.axis for loop in kernel.loops[-2:])
        self.axes, self.width = {self.row, self.column}, self.column.extent
        self.element = Axis(self.column.number, self.row.extent * self.width)
        self.table_rows = min(_table_rows(self.width), self.row.extent)
        self.tabled: dict[Op, int] = {}
        self.ops: dict[Op, int] = {}

    def kernels(self) -> tuple[Kernel, Kernel]:
        kernel, moved = self.kernel, []
        for op in kernel.ops:
            moved.append(self._joined(op._replace(args=tuple(moved[k] for k in op.args))))
        stores = tuple(store._replace(at=self._index(store.at), value=moved[store.value]) for store in kernel.stores)
        if not self.tabled:
            raise _Unfit
        period = Axis(self.row.number, self.table_rows)
        place = combine([(of(period), self.width), (of(self.column), 1)])
        entries = tuple(Store(len(self.specs) + k, place, k) for k in self.tabled.values())
        return (
            Kernel((loop_over(period), loop_over(self.column)), tuple(self.tabled), entries),
            in_order_of_use(Kernel((*kernel.loops[:-2], loop_over(self.element)), tuple(self.ops), stores)),
        )

    def _emit(self, op: Op) -> int:
        return self.ops.setdefault(op, len(self.ops))

    def _repeats(self, *indexes: Index) -> bool:
        return axes_of(indexes) == {self.column}

    def _joined(self, op: Op) -> int:
        if looked_up(op.at) or not axes_of(stop for loop in op.loops for stop in loop.stops).isdisjoint(self.axes):
            raise _Unfit
        if op.kind in ("load", "position", "test") and self._repeats(*op.indexes()):
            return self._from_table(op)
        if op.kind == "load":
            return self._load(op)
        repeating, others = self._parted(op.guards)
        position = self._emit(op._replace(at=self._index(op.at), guards=others))
        if repeating:
            return self._emit(Op("apply", BOOL, (position, self._test(*repeating)), BITWISE_AND, ()))
        return position

    def _parted(self, guards: tuple[Index, ...]) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
        """The guards that repeat, and the others in terms of the element."""
        return tuple(filter(self._repeats, guards)), tuple(self._index(x) for x in guards if not self._repeats(x))

    def _test(self, *guards: Index) -> int:
        return self._from_table(Op("test", BOOL, guards=guards))

    def _from_table(self, op: Op) -> int:
        buffer, period = len(self.specs) + self.tabled.setdefault(op, len(self.tabled)), self.table_rows * self.width
        place = combine([(of(self.element), 1), (divide(of(self.element), period), -period)])
        return self._emit(Op("load", op.dtype, detail=buffer, at=place))

    def _load(self, op: Op) -> int:
        """Lanes that a row's end would have stopped read the next row, so only the buffer's own ends need guards."""
        wraps = [atom for atom, _ in op.at.terms if isinstance(atom, Step) and self._repeats(atom.operand)]
        if wraps:
            step, jump = of(wraps[0]), op.at.coefficient(wraps[0])
            plain = combine([(op.at, 1), (step, -jump)])
            beyond, before = (self._load(op._replace(at=at, guards=(step,))) for at in (plain.plus(jump), plain))
            return self._emit(Op("apply", op.dtype, (self._test(step), beyond, before), WHERE, ()))
        at, (repeating, guards) = self._index(op.at), self._parted(op.guards)
        if repeating:
            ends = at_least(at, 0), below(at, prod(self.specs[op.detail].shape))
            guards = tuple(end for end in ends if end != ONE)
        return self._emit(op._replace(at=at, guards=guards))

    def _index(self, index: Index) -> Index:
        step = index.coefficient(self.column)
        if index.coefficient(self.row) != step * self.width:
            raise _Unfit
        others = [(self._atom(atom), factor) for atom, factor in index.terms if atom not in self.axes]
        return combine([*others, (of(self.element), step)], index.constant)

    def _atom(self, atom: Atom) -> Index:
        if self.axes.isdisjoint(axes_of([of(atom)])):
            return of(atom)
        if not isinstance(atom, Step):
            raise _Unfit
        operand, sign = atom.operand, atom.operand.coefficient(self.row)
        if abs(sign) == 1 and self.column not in axes_of([operand]):  # it changes where a row starts
            operand = combine([(operand, self.width), (of(self.column), sign)], (self.width - 1) * (sign < 0))
        return at_least(self._index(operand), 0)
