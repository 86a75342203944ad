"""Walking many short rows as one long one, so that vectors run across the rows' ends.

What depends on the place within a row, such as a border's test or a broadcast operand, gets a period.
A load that wraps around its row becomes a choice between two plain ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ndfuse._compiler.ir import Kernel, Op, axes_of, in_order_of_use, looked_up, loop_over
from ndfuse._core.dtypes import BOOL
from ndfuse._core.varying import typical
from ndfuse._ir.index import ONE, ZERO, Atom, Axis, Index, Step, at_least, below, combine, of
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.bitwise import BITWISE_AND
from ndfuse._ir.primitives.comparison import WHERE

MAX_PERIOD = 1024
MIN_ROWS, MIN_ELEMENTS = 16, 1024  # of the two loops; fewer would not pay for writing out a period
MAX_PERIODIC = 16  # operations, each with a table in scratch memory


class _Unfit(Exception):
    """An index moves neither with the element alone, nor with its place in a row alone."""


def may_join_rows(kernel: Kernel) -> bool:
    if len(kernel.loops) < 2 or kernel.ordered or kernel.carried_axis() or kernel.product():
        return False
    rows, width = (typical(loop.axis.extent) for loop in kernel.loops[-2:])
    return width <= MAX_PERIOD and rows >= MIN_ROWS and rows * width >= MIN_ELEMENTS


def joined_rows(kernel: Kernel, specs: Sequence[Spec], gain: float) -> Kernel | None:
    """The kernel with its last two loops as one, or None if it cannot be, or would add `gain` operations or more."""
    joiner = _Joiner(kernel, specs)
    try:
        return joiner.joined() if joiner.added_operations() < gain else None
    except _Unfit:
        return None


class _Joiner:
    def __init__(self, kernel: Kernel, specs: Sequence[Spec]) -> None:
        self.kernel, self.specs = kernel, specs
        self.row, self.column = (loop.axis for loop in kernel.loops[-2:])
        self.axes, self.width = {self.row, self.column}, self.column.extent
        self.element = Axis(self.column.number, self.row.extent * self.width)
        self.same_in_each_row = {loop.axis for loop in kernel.loops} - {self.row}
        self.ops: dict[Op, int] = {}

    def added_operations(self) -> int:
        """One for following the phase, and two for each test and each wrap."""
        ops = self.kernel.ops
        tests = sum(op.kind == "test" and any(map(self._repeats, op.guards)) for op in ops)
        return 1 + 2 * (tests + sum(2 ** len(self._wraps(op.at)) - 1 for op in ops))

    def joined(self) -> Kernel:
        kernel = self.kernel
        moved: list[int] = []
        for op in kernel.ops:
            moved.append(self._operation(op._replace(args=tuple(moved[k] for k in op.args))))
        stores = tuple(store._replace(at=self._index(store.at), value=moved[store.value]) for store in kernel.stores)
        if not 0 < sum(op.period != ZERO for op in self.ops) <= MAX_PERIODIC or self.width > MAX_PERIOD:
            raise _Unfit
        return in_order_of_use(Kernel((*kernel.loops[:-2], loop_over(self.element)), tuple(self.ops), stores))

    def _emit(self, op: Op) -> int:
        return self.ops.setdefault(op, len(self.ops))

    def _repeats(self, *indexes: Index) -> bool:
        axes = axes_of(indexes)
        return self.column in axes and axes <= self.same_in_each_row

    def _wraps(self, index: Index) -> list[Step]:
        return [atom for atom, _ in index.terms if isinstance(atom, Step) and self._repeats(atom.operand)]

    def _operation(self, op: Op) -> int:
        if looked_up(op.at) or not axes_of(stop for loop in op.loops for stop in loop.stops).isdisjoint(self.axes):
            raise _Unfit
        if op.kind in ("load", "position", "test") and self._repeats(*op.indexes()):
            return self._periodic(op)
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
        return self._periodic(Op("test", BOOL, guards=guards))

    def _periodic(self, op: Op) -> int:
        at, *guards = (index.substitute({self.column: of(self.element)}) for index in op.indexes())
        return self._emit(op._replace(at=at, guards=tuple(guards), period=Index(self.width)))

    def _load(self, op: Op) -> int:
        """Lanes that a row's end would have stopped read the next row, so only the buffer's own ends need guards."""
        if wraps := self._wraps(op.at):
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
