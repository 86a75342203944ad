"""From a generic kernel to LLVM IR.

The function is `kernel(bounds, numbers, arguments, scratch)`: the start and stop of each parallel loop for one tile,
the kernel's numbers, its buffers followed by its scalars, eight bytes each, and the thread's scratch memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any, NamedTuple

from ndfuse._backends.cpu.access import Memory, Place
from ndfuse._backends.cpu.accumulate import accumulator_for, fold
from ndfuse._backends.cpu.llvm import Function, Module, Variable
from ndfuse._backends.cpu.periodic import Tables
from ndfuse._backends.cpu.prefetch import Prefetch, prefetch
from ndfuse._backends.cpu.product import ProductTile, choice_of_product
from ndfuse._backends.cpu.row_blocks import RowBlock, TransposedRows
from ndfuse._backends.cpu.scope import Scope, steps_along
from ndfuse._backends.cpu.staging import StagedTile
from ndfuse._backends.cpu.target import NativeSource, link
from ndfuse._backends.placement import batches
from ndfuse._backends.storage import literal, rounded
from ndfuse._compiler.ir import Kernel, Loop, Op, axes_of, free_axes, needed, store_operands
from ndfuse._core import dtypes
from ndfuse._core.dtypes import FLOAT64, INT64, UINT8, DType
from ndfuse._ir.builder import Value
from ndfuse._ir.index import ZERO, Axis, Index, of
from ndfuse._ir.primitives.arithmetic import MULTIPLY
from ndfuse._ir.primitives.conversion import CAST

LANE_BLOCK = 8  # terms that a lane of a compensated sum adds plainly: half of what NumPy's pairwise sum does
MIN_WEIGHTS = 4  # fewer are not worth compiling a loop twice
ROW_BYTES = 1 << 16  # of scratch memory


class Stage(NamedTuple):
    """A vector loop runs its stages in turn, each for as long as its lanes fit. A masked stage takes all the rest."""

    lanes: int
    masked: bool = False


@dataclass(frozen=True)
class KernelSource(NativeSource):
    kernel: Kernel
    numbers: int
    vectors: tuple[tuple[Axis, tuple[Stage, ...]], ...]  # no operation depends on two of these axes
    streaming: bool
    prefetched: tuple[tuple[int, Prefetch], ...]  # by the position of a load
    stores_prefetch: Prefetch | None
    staged: tuple[tuple[int, int], ...]  # loads that read a `StagedTile`, with the number of its outer loop
    blocks: tuple[RowBlock, ...]  # the first column and the width of each are the last of the numbers
    # Operations, with what their guards give away from the borders. A vector loop's first stage runs only there.
    interior: tuple[tuple[int, bool], ...]
    walks_down: bool = False  # whether a tile runs its last two loops the other way round

    def text(self) -> str:
        return _Emitter(self).module_text()

    def load(self, binary: bytes) -> Any:
        return link(binary, "kernel")


def passed_as(dtype: DType) -> DType:
    """How a scalar travels in its eight bytes."""
    return FLOAT64 if dtypes.is_floating(dtype) else UINT8 if dtype.kind == "b" else dtype


class _Nest(NamedTuple):
    """Work for the inside of some loops."""

    roots: list[int]
    body: Callable[[Scope], None]
    end_block: Callable[[Scope], None] | None = None  # runs after every few turns of the innermost loop
    indexes: tuple[Index, ...] = ()  # that the body uses


class _Emitter:
    def __init__(self, source: KernelSource) -> None:
        self.source, self.kernel, self.ops = source, source.kernel, source.kernel.ops
        self.free = free_axes(self.ops)
        self.stages, self.prefetched = dict(source.vectors), dict(source.prefetched)
        self.tiles: dict[int, StagedTile] = {}
        self.rows: dict[tuple[bool, int], TransposedRows] = {}  # by a block's members, while its loop is open
        self.periodic = {k: op for k, op in enumerate(self.ops) if op.period != ZERO}
        self.selections: dict[int, tuple[int, Value]] = {}  # products that a loop takes as a term and a mask
        self.carries: dict[int, Variable] = {}
        self.f = f = Function(Module(), "void @kernel(ptr %bounds, ptr %numbers, ptr %arguments, ptr noalias %scratch)")
        count = len(self.kernel.reads() | {store.buffer for store in self.kernel.stores})
        self.buffers = [f.assign(f"load ptr, ptr {self._word('%arguments', k)}, align 1") for k in range(count)]
        self.bounds = {
            loop.axis: [f.read(self._word("%bounds", 2 * k + end), INT64) for end in (0, 1)]
            for k, loop in enumerate(self.kernel.loops)
        }
        self.overlapping = {axis: self._stores_over_no_input() for axis in self.stages if self._may_overlap(axis)}

    def _word(self, array: str, k: int) -> str:
        return self.f.element(array, INT64, self.f.integer(k))

    def module_text(self) -> str:
        f, stores = self.f, self.kernel.stores
        scope = Scope(f, [f.read(self._word("%numbers", k), INT64) for k in range(self.source.numbers)])
        loops = self.kernel.loops
        loops = (*loops[:-2], loops[-1], loops[-2]) if self.source.walks_down else loops
        self._nest(loops, _Nest(store_operands(stores), self._stores, None, tuple(s.at for s in stores)), scope)
        if self.source.streaming:
            f.line(f.call("void", "llvm.x86.sse.sfence"))
        return str(f.module)

    # Loops

    def _nest(self, loops: Sequence[Loop], nest: _Nest, scope: Scope) -> None:
        if len(loops) == 2 and (product := self.kernel.product()):
            self.product = ProductTile(self.kernel, product, self.buffers, self.bounds, scope)
            choice = choice_of_product(self.kernel)
            with self.f.when(scope.values[choice[0]] == choice[1]) if choice else nullcontext():
                self.product.multiply()
        for k, across in self.source.staged:
            if loops == self.kernel.loops[across:]:
                bounds = {axis: self.bounds[axis] for axis, _ in loops}
                self.tiles[k] = StagedTile(self.ops[k], self.buffers[self.ops[k].detail], bounds, scope)
        self._compute(nest.roots, scope)
        if not loops:
            nest.body(scope)
            return
        f, (axis, stops) = self.f, loops[0]
        start, stop = self.bounds.get(axis) or (f.integer(0), reduce(f.min, map(scope.index, stops)))
        if axis == self.kernel.carried_axis():
            for k, op in enumerate(self.ops):
                if op.kind == "scan":
                    self.carries[k] = Variable(f, f.widen(literal(f, 0, op.dtype), self._lanes(k, scope)))
        if self._has_periods(axis):
            lanes = self.stages.get(axis, [Stage(1)])[0].lanes
            self.tables = Tables(self.periodic, axis, lanes, scope, self._operation)
        ops = [self.ops[k] for k in needed(self.ops, nest.roots, scope.values) if k not in self.periodic]
        indexes = [*(index for op in ops for index in op.indexes()), *nest.indexes]
        scope.settle(indexes)
        if self.source.walks_down and len(loops) == 1:
            self._walk_down(loops, nest, scope, ops, indexes)
            return
        if axis not in self.stages:
            self._turns(loops, nest, scope, start, stop, Stage(1))
            return
        weighted = self._weighted_terms(axis, scope)
        weights = [f.cast(scope.values[weight], INT64) for _, weight in weighted.values()]
        are_bits = f.pinned((reduce(or_, weights) & -2) == 0) if weights else None
        # A vector loop is cut where its guards and wraps change, so that borders and interior each run without them.
        with scope.segments(steps_along(indexes, axis, scope), axis, start, stop) as (segment, first, stop):
            segment.settle(indexes)
            for op in ops:
                if axes_of(op.guards).difference(scope.atoms) <= {axis}:
                    segment.test(op.guards)
            reached, stages = Variable(f, first), self.stages[axis]
            run = partial(self._stage, loops, nest, segment, first, stop, reached)
            # A border of an element or two goes straight to the last stage.
            has_borders = segment is not scope and len(stages) > 1
            with f.when(stop - first >= stages[-2].lanes) if has_borders else nullcontext():
                if are_bits is not None:  # the widest stage has a second form for weights that are all 0 or 1
                    self.selections = {k: (term, -scope.values[weight]) for k, (term, weight) in weighted.items()}
                    run(0, are_bits)
                    self.selections = {}
                for number in range(len(stages) - 1):
                    run(number)
            run(len(stages) - 1)

    def _walk_down(self, loops: Sequence[Loop], nest: _Nest, scope: Scope, ops: list[Op], indexes: list[Index]) -> None:
        """The innermost loop takes one vector of each row. With whole vectors it has a second form for the interior."""
        f, axis = self.f, loops[0].axis
        with scope.segments(steps_along(indexes, axis, scope), axis, *self.bounds[axis]) as (segment, first, stop):
            segment.settle(indexes)
            for op in ops:
                segment.test(op.guards)
            if self.source.interior and scope.mask is None:
                inside = segment.inner()
                end = f.select(self._assume_interior(inside), stop, first)
                self._turns(loops, nest, inside, first, end, Stage(1))
                first = end
            self._turns(loops, nest, segment, first, stop, Stage(1))

    def _stage(
        self,
        loops: Sequence[Loop],
        nest: _Nest,
        segment: Scope,
        first: Value,
        stop: Value,
        reached: Variable,
        number: int,
        condition: Value | None = None,
    ) -> None:
        """Take one stage's share of a segment, from the place that the earlier stages have `reached`."""
        f, axis, start = self.f, loops[0].axis, reached.get()
        stages, staged = self.stages[axis], segment.inner()
        lanes, masked = stages[number]
        staged.vector, staged.lanes, staged.mask = axis, lanes, None
        rest = (stop - start) & (lanes - 1)
        end, last = stop if masked else stop - rest, None
        if axis in self.overlapping and number + 1 < len(stages):
            # One more turn, drawn back to end with the row, is quicker than several narrow ones.
            pays, last = rest > min(lanes // 2, 2 * stages[number + 1].lanes - 1), stop - lanes
            end = f.select(self.overlapping[axis] & pays & (first <= last), stop, end)
        # Not for a reduction, since a sum's accuracy counts on every stage taking its share.
        if not number and axis in self.bounds and not self.source.walks_down:
            end = f.select(self._assume_interior(staged), end, start)
        if condition is not None:
            end = f.select(condition, end, start)
        self._turns(loops, nest, staged, start, end, stages[number], last)
        reached.set(end)

    def _weighted_terms(self, axis: Axis, scope: Scope) -> dict[int, tuple[int, int]]:
        """Each product of a vector and an element of an array of weights, if there are several and they are slow.

        Bytes and 64-bit integers take half a dozen instructions to multiply.
        """
        if axis not in self.bounds or self.source.blocks:
            return {}
        found = {
            k: (term, weight)
            for k, op in enumerate(self.ops)
            if op.kind == "apply" and op.primitive is MULTIPLY and op.dtype.kind in "iu" and op.dtype.itemsize in (1, 8)
            for term, weight in (op.args, op.args[::-1])
            if axis in self.free[term] and weight in scope.values and self.ops[weight].kind != "scalar"
        }
        return found if len(found) >= MIN_WEIGHTS else {}

    def _may_overlap(self, axis: Axis) -> bool:
        """Whether the axis runs along rows of narrow elements, whose tails are long, and a turn can start anywhere."""
        source, loops = self.source, self.kernel.loops
        has_rows = len(loops) > 1 and axis == loops[-1].axis and not self.kernel.ordered
        is_narrow = not any(source.target.masks(self.ops[store.value].dtype) for store in self.kernel.results())
        return has_rows and is_narrow and not (source.streaming or source.blocks or self.periodic)

    def _stores_over_no_input(self) -> Value:
        """If so, a turn that runs again stores the same values. A result that takes over an input has its address."""
        f, apart = self.f, self.f.constant(True, dtypes.BOOL)
        read = dict.fromkeys((op.detail, op.dtype) for op in self.ops if op.kind == "load")
        for result, dtype in dict.fromkeys((s.buffer, self.ops[s.value].dtype) for s in self.kernel.stores):
            for buffer in (buffer for buffer, other in read if other == dtype):
                apart &= f.value(dtypes.BOOL, 1, f"icmp ne ptr {self.buffers[result]}, {self.buffers[buffer]}")
        return f.pinned(apart)

    def _has_periods(self, axis: Axis) -> bool:
        return bool(self.periodic) and axis == self.kernel.loops[-1].axis

    def _assume_interior(self, scope: Scope) -> Value:
        """Take the tests that a scope has made to give what they do away from the borders. Gives whether they do."""
        f, holds = self.f, self.f.constant(True, dtypes.BOOL)
        for guards, usual in {self.ops[k].guards: usual for k, usual in self.source.interior}.items():
            if (test := scope.tests.get(guards)) is not None and test.lanes == 1:
                holds &= test if usual else ~test
                scope.tests[guards] = known = f.constant(usual, dtypes.BOOL)
                same = Op("test", dtypes.BOOL, guards=guards)  # which an outer loop may have computed already
                scope.values |= {k: known for k, op in enumerate(self.ops) if op == same}
        return holds

    def _turns(
        self,
        loops: Sequence[Loop],
        nest: _Nest,
        scope: Scope,
        start: Value,
        stop: Value,
        stage: Stage,
        last: Value | None = None,
    ) -> None:
        """A turn that would start after `last` starts there."""
        f, has_periods = self.f, self._has_periods(loops[0].axis)
        is_hidden = loops[0].axis in self.stages or (self.source.walks_down and len(loops) == 1)

        def run(start: Value, end: Value) -> None:
            if has_periods:
                self.tables.begin_loop(start, stage.lanes)
            with f.count(start, end, stage.lanes) as counter:
                inner = scope.inner()
                counter = counter if last is None else f.min(counter, last)
                inner.atoms[loops[0].axis] = f.opaque(counter) if is_hidden else counter
                if stage.masked:
                    left = f.cast(f.min(stop - counter, stage.lanes), dtypes.INT32)
                    inner.mask = f.lane_numbers(stage.lanes, dtypes.INT32) < left
                with self._transposed_rows(loops[0].axis, stage, inner):
                    self._nest(loops[1:], nest, inner)
                if has_periods:
                    self.tables.end_turn()

        if nest.end_block is None or len(loops) > 1:
            run(start, stop)
        else:
            with f.count(start, stop, LANE_BLOCK * stage.lanes) as block:
                run(block, f.min(block + LANE_BLOCK * stage.lanes, stop))
                nest.end_block(scope)

    @contextmanager
    def _transposed_rows(self, axis: Axis, stage: Stage, scope: Scope) -> Iterator[None]:
        """Within, the members of blocks use scratch memory, if this is the widest stage of the parallel vector loop."""
        blocks = self.source.blocks
        if not blocks or axis not in self.bounds or stage not in self.stages.get(axis, ())[:1]:
            yield
            return
        numbers = scope.numbers[-2 * len(blocks) :]
        opened = [
            TransposedRows(block, self.kernel, self.buffers, numbers[2 * k : 2 * k + 2], scope, self.source.target)
            for k, block in enumerate(blocks)
        ]
        self.rows = {(rows.block.is_stored, k): rows for rows in opened for k in rows.block.members}
        for rows in opened:
            if not rows.block.is_stored:
                rows.fill()
        yield
        for rows in opened:
            if rows.block.is_stored:
                rows.flush()
        self.rows = {}

    # Operations

    def _lanes(self, position: int, scope: Scope) -> int:
        return scope.lanes if scope.vector in self.free[position] else 1

    def _compute(self, roots: list[int], scope: Scope) -> None:
        """Emit all that the roots need and that the enclosing loops determine."""
        for batch in batches(self.ops, self.free, roots, scope.atoms, scope.values):
            if self.ops[batch[0]].kind == "reduce":
                self._reduce(batch, scope)
            elif batch[0] in self.periodic:
                scope.values[batch[0]] = self.tables.read(batch[0], self._lanes(batch[0], scope))
            else:
                scope.values[batch[0]] = self.f.pinned(self._operation(batch[0], scope))

    def _operation(self, position: int, scope: Scope) -> Value:
        f, op = self.f, self.ops[position]
        match op.kind:
            case "scalar":
                raw = f.read(self._word("%arguments", len(self.buffers) + op.detail), passed_as(op.dtype))
                return f.cast(raw, dtypes.compute_dtype(op.dtype))
            case "literal":
                return literal(f, op.detail, op.dtype)
            case "position":
                return scope.index(op.at)
            case "test":
                test = scope.test(op.guards)
                return f.constant(True, dtypes.BOOL) if test is None else test
            case "load" if position in self.tiles:
                return self.tiles[position].read(scope)
            case "load" if rows := self.rows.get((False, position)):
                return rows.memory.load(rows.place(op.at, scope), scope.test(op.guards))
            case "load":
                memory = Memory(f, self.buffers[op.detail], op.dtype, scope.lanes, scope.mask)
                if position in self.prefetched:
                    prefetch(self.prefetched[position], memory, op.at, self.kernel.loops, scope)
                return memory.load(scope.place(op.at), scope.test(op.guards))
            case "product":
                return self.product.read(scope)
            case "recall":
                return self._kept_row(op.dtype, scope).load(self._kept_place(op.at, scope), None)
            case "scan":
                carry, x = self.carries[position], scope.values[op.args[0]]
                total = f.choose(scope.index(op.at) == 0, x, self._apply(op, [carry.get(), x], op.dtype))
                carry.set(total)
                return total
            case "apply" if position in self.selections:
                term, mask = self.selections[position]
                return scope.values[term] & mask
            case _:
                return self._apply(op, [scope.values[k] for k in op.args], self.ops[op.args[0]].dtype, *op.detail)

    def _kept_row(self, dtype: DType, scope: Scope) -> Memory:
        """It has room to spare, so lanes past the end of the row need no mask."""
        return Memory(self.f, self._scratch, dtype, scope.lanes, None)

    def _kept_place(self, column: Index, scope: Scope) -> Place:
        """If each lane has a row of its own, their elements alternate."""
        place = scope.place(column)
        return place if scope.vector in axes_of([column]) else Place(place.first * scope.lanes, int(scope.lanes > 1))

    @cached_property
    def _scratch(self) -> str:
        return self.f.scratch(ROW_BYTES + 1024)

    def _apply(self, op: Op, args: list[Value], first_dtype: DType, *params: Any) -> Value:
        assert op.primitive is not None
        f = self.f
        f.lanes, target = max(x.lanes for x in args), self.source.target
        is_truncation = op.primitive is CAST and op.dtype == INT64 and args[0].dtype.kind == "f"
        if is_truncation and f.lanes > 1 and target.is_x86 and not target.has("avx512dq"):
            return self._truncated(args[0])
        return rounded(f, op.primitive.rule(first_dtype)(f, *args, *params), op.dtype)

    def _truncated(self, x: Value) -> Value:
        """Floats as int64. Only AVX-512 converts whole vectors to those, so go through int32 where they all fit."""
        f, narrow = self.f, self.f.cast(x, dtypes.INT32)
        result = Variable(f, f.cast(narrow, INT64))
        with f.when(f.any_lane(~(f.abs(x) < 2.0**31)), rare=True):
            result.set(f.cast(x, INT64))
        return result.get()

    def _reduce(self, positions: list[int], scope: Scope) -> None:
        ops = [self.ops[k] for k in positions]
        loops = ops[0].loops
        stages = next((self.stages[loop.axis] for loop in loops if loop.axis in self.stages), ())
        widths = sorted({stage.lanes for stage in stages}, reverse=True)
        lanes = self._lanes(positions[0], scope)
        accumulators = {width: [accumulator_for(self.f, op, width) for op in ops] for width in widths or [lanes]}

        def body(inner: Scope) -> None:
            for op, accumulator in zip(ops, accumulators[inner.lanes if stages else lanes], strict=True):
                x, mask = inner.values[op.args[0]], inner.mask if stages else None
                accumulator.add(x if mask is None else self.f.choose(mask, x, accumulator.identity))
                for kept in op.args[1:]:
                    place = self._kept_place(of(loops[0].axis), inner)
                    self._kept_row(self.ops[kept].dtype, inner).store(place, inner.values[kept])

        def end_block(inner: Scope) -> None:
            for accumulator in accumulators[inner.lanes if stages else lanes]:
                accumulator.end_block()

        self._nest(
            loops, _Nest([op.args[0] for op in ops], body, end_block if any(op.detail for op in ops) else None), scope
        )
        for k, position in enumerate(positions):
            scope.values[position] = fold(self.f, [row[k] for row in accumulators.values()], lanes)

    def _raise_flag(self, flag: str, value: Value, mask: Value | None) -> None:
        """Threads that raise one flag all store the same byte. Only the first need take its cache line."""
        f = self.f
        with f.when(f.any_lane(value if mask is None else value & mask), rare=True), f.when(f.read(flag, UINT8) == 0):
            f.write(flag, f.constant(1, UINT8))

    def _stores(self, scope: Scope) -> None:
        for number, (buffer, index, position, combiner) in enumerate(self.kernel.stores):
            if rows := self.rows.get((True, number)):
                rows.memory.store(rows.place(index, scope), scope.values[position])
                continue
            value, dtype, place = scope.values[position], self.ops[position].dtype, scope.place(index)
            if combiner is not None and not self.kernel.ordered:
                self._raise_flag(self.f.element(self.buffers[buffer], dtype, place.first), value, scope.mask)
                continue
            is_fixed = isinstance(place.stride, int) and not place.stride and place.first.lanes == value.lanes == 1
            if is_fixed and combiner is None and scope.lanes > 1:  # every lane would store the same
                Memory(self.f, self.buffers[buffer], dtype, 1, None).store(place, value)
                continue
            memory = Memory(self.f, self.buffers[buffer], dtype, scope.lanes, scope.mask)
            if self.source.stores_prefetch:
                prefetch(self.source.stores_prefetch, memory, index, self.kernel.loops, scope)
            if combiner is not None:
                value = self._apply(Op("apply", dtype, primitive=combiner), [memory.load(place, None), value], dtype)
            memory.store(place, value, streaming=self.source.streaming * self.source.target.vector_bytes)
