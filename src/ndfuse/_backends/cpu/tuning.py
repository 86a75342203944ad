"""The choices of a kernel's vector axes and their widths, and of blocks of reductions.

They set the order of a sum, so none depends on the number of threads.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from math import prod

from ndfuse._backends.accumulate import BLOCK, is_float_sum
from ndfuse._backends.cpu.access import MAX_SHUFFLED_STRIDE
from ndfuse._backends.cpu.emit import Stage
from ndfuse._backends.cpu.row_blocks import RowBlock, row_blocks
from ndfuse._backends.cpu.target import Target
from ndfuse._compiler.ir import Kernel, Loop, Op, axes_of, free_axes
from ndfuse._compiler.loops import turns
from ndfuse._compiler.repack import is_free_to_repack, may_repack
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._core.varying import typical, varies
from ndfuse._ir.index import ZERO, Axis, Index, Lookup, Quotient, Step, of

# Work is counted in simple instructions on one element.
FOLD_COST = 30  # of turning a vector of partial results into one
LOOP_COST = 16  # of entering a vector loop, and of its masked tail
SEGMENTS_COST = 80  # the same, for a row that is cut into segments
BORDER_COST = 250  # of the segments of one row, with their scalar turns
MAX_PLAIN_LANE = 10  # terms; with more, folding the lanes would leave a larger error than NumPy's
REDUCTION_BLOCK = 1 << 14
ENOUGH_RESULTS = 64  # to occupy the threads without splitting a reduction
COLUMN_BLOCK_BYTES = 1 << 15
MIN_COLUMN_BLOCK = 16
MAX_UNMASKED_COST = 100  # of a loop's body, which is then compiled three times
MIN_CHAIN_SHARE = 0.45
MAX_BORDER_SHARE = 0.25
MANY_ROWS = 1024  # beside which those that are left over from the last block do not count
RARE = 16  # accesses that run so much less often than the others do not limit the registers
TRANSPOSE_COST = 4.5  # of each piece of a row in a block
MIN_SHARED_LOADS, MAX_WALKED_ROW, MIN_WALKED_ROWS = 8, 1024, 8  # for a tile to walk down its rows


def cost_of(op: Op) -> int:
    return op.primitive.cost if op.primitive else 2 if op.kind == "load" else 1 if op.kind == "position" else 0


def _share_that_holds(guard: Index) -> float:
    """Of a guard's turns, as if the operand of its step took each of its values equally often."""
    match guard.terms:
        case ((Step(operand), sign),):
            low, high = operand.bounds()
            return guard.constant + sign * (high + 1) / (high + 1 - low)
    return 0.5


class Tuning:
    def __init__(self, kernel: Kernel, target: Target, vector_axes: Sequence[Axis] | None = None) -> None:
        self.kernel, self.target = kernel, target
        self.free = free_axes(kernel.ops)
        self.parallel = [loop.axis for loop in kernel.loops]
        # How often the body of each loop runs: in any program that uses the plan, and in the one that is being planned.
        self._exact_turns: dict[Axis, int] = {}
        self.turns: dict[Axis, int] = {}
        self._count_turns(kernel.loops, frozenset())
        for op, free in zip(reversed(kernel.ops), reversed(self.free), strict=True):  # outer reductions come later
            if op.loops:
                self._count_turns(op.loops, free)
        self.loads = {k: op for k, op in enumerate(kernel.ops) if op.kind == "load" and op.period == ZERO}
        # Every access to memory: its dtype, the axes that it depends on, its index and its guards.
        self.accesses: list[tuple[DType, frozenset[Axis], Index, tuple[Index, ...]]] = [
            (op.dtype, self.free[k], op.at, op.guards) for k, op in self.loads.items()
        ]
        self.accesses += [(kernel.ops[s.value].dtype, frozenset(self.parallel), s.at, ()) for s in kernel.results()]
        self._repackable = {k: op.at for k, op in self.loads.items() if is_free_to_repack(op, self._runs(self.free[k]))}
        self._blocks_along: dict[Axis, dict[RowBlock, range]] = {}
        self._stages: dict[Axis, tuple[Stage, ...]] = {}
        self._given_axes = vector_axes

    def _count_turns(self, loops: tuple[Loop, ...], around: frozenset[Axis]) -> None:
        count = self._exact_runs(around)
        for axis, _ in loops:
            count *= axis.extent
            self.turns[axis] = typical(self._exact_turns.setdefault(axis, count))

    @cached_property
    def vector_axes(self) -> Sequence[Axis]:
        if self._given_axes is not None:
            return self._given_axes
        if len(self.turns) == 1:
            return self.choose_vector_axes()
        # The cost of blocks was fitted with all loads taken to be from one buffer, and all stores to another.
        ops = tuple(op._replace(detail=None) if op.kind == "load" else op for op in self.kernel.ops)
        stores = tuple(store._replace(buffer=0) for store in self.kernel.stores)
        return Tuning(self.kernel._replace(ops=ops, stores=stores), self.target).choose_vector_axes()

    @cached_property
    def blocks(self) -> dict[RowBlock, range]:
        return {block: columns for axis in self.vector_axes for block, columns in self._blocks(axis).items()}

    def _blocks(self, axis: Axis) -> dict[RowBlock, range]:
        if axis not in self._blocks_along:
            self._blocks_along[axis] = row_blocks(self.kernel, axis)
        return self._blocks_along[axis]

    def _transposed(self, axis: Axis) -> set[Index]:
        """The indexes of the accesses that blocks of rows would make dense."""
        ops, stores = self.kernel.ops, self.kernel.stores
        return {(stores if block.is_stored else ops)[k].at for block in self._blocks(axis) for k in block.members}

    def _runs(self, axes: frozenset[Axis]) -> int:
        most = 1
        for axis in axes:
            if (turns := self.turns.get(axis, 1)) > most:
                most = turns
        return most

    def _exact_runs(self, axes: frozenset[Axis]) -> int:
        counted = (count for axis, count in self._exact_turns.items() if axis in axes)
        return max(counted, key=typical, default=1)

    @cached_property
    def work(self) -> int:
        costs: Counter[frozenset[Axis]] = Counter()
        for op, free in zip(self.kernel.ops, self.free, strict=True):
            costs[free] += cost_of(op)
        return sum(cost * self._exact_runs(free) for free, cost in costs.items())

    def _varying(self, axis: Axis) -> list[tuple[Op, frozenset[Axis]]]:
        return [(op, free) for op, free in zip(self.kernel.ops, self.free, strict=True) if axis in free]

    # Vectors

    def _native_lanes(self, axis: Axis) -> int:
        """As many as fit for the widest dtype. A little work on positions does not count, and takes two registers."""
        ops = [op for op, _ in self._varying(axis)]
        used = {op.dtype for op in ops} | {dtype for dtype, free, _, _ in self.accesses if axis in free}
        wide = used & {dtypes.INT64, dtypes.UINT64}
        if wide and 2 * sum(cost_of(op) for op in ops if op.dtype not in wide) > sum(map(cost_of, ops)):
            used = used - wide | {dtypes.INT32}
        widest = max((dtypes.compute_dtype(dtypes.real_dtype(dtype)).itemsize for dtype in used), default=8)
        return self.target.vector_bytes // widest

    def _stride(self, axis: Axis, index: Index, guards: tuple[Index, ...]) -> int | None:
        """The distance between an access's lanes, or None if they are not evenly spaced within a segment."""
        for part in (index, *guards):
            for atom, _ in part.terms:
                if type(atom) is Lookup and axis in self.free[atom.position]:
                    return None
                if isinstance(atom, (Step, Quotient)):
                    axes = axes_of([atom.operand])
                    if axis in axes and self._runs(axes) > self.turns[axis]:
                        return None
        return typical(index.coefficient(axis))

    def _gain(self, axis: Axis) -> float:
        """The work saved by giving this axis to the vector lanes."""
        lanes, extent = self._native_lanes(axis), typical(axis.extent)
        copied = set(self._repackable.values())
        strides = (self._stride(axis, at, guards) for _, _, at, guards in self.accesses if at not in copied)
        whole, rest = divmod(extent, lanes)
        tail = bool(rest) if all(stride in (-1, 0, 1) for stride in strides) else rest  # masked, or scalar
        share = (whole + tail) / extent  # vector instructions for each scalar one
        gain = sum(cost_of(op) * self._runs(free) for op, free in self._varying(axis) if op.kind != "load") * (
            1 - share
        )
        for block, row in self._blocks(axis).items():
            if block.is_stored or not self._repackable.keys() >= set(block.members):  # else a copy could do as well
                gain -= TRANSPOSE_COST * (1 if block.is_interleaved else len(row) / block.piece) * self.turns[axis]
        dense = self._transposed(axis) | copied
        for _, free, index, guards in self.accesses:
            if axis in free:
                stride = 1 if index in dense else self._stride(axis, index, guards)
                apart = (
                    3 * lanes
                    if stride is None
                    else 2 * lanes
                    if abs(stride) > MAX_SHUFFLED_STRIDE
                    else 2 * abs(stride) - 1
                )
                gain += (2 - max(apart, 1) * share - (apart > 2 * MAX_SHUFFLED_STRIDE)) * self._runs(free)
        folded = {loop.axis for op, _ in self._varying(axis) for loop in op.loops}
        shared = (free for _, free, *_ in self.accesses if axis not in free and not folded.isdisjoint(free))
        gain += 2 * sum(map(self._runs, shared)) * (1 - share)  # one load then serves all the lanes
        for op, free in zip(self.kernel.ops, self.free, strict=True):
            if any(loop.axis == axis for loop in op.loops):
                gain += (self.turns[axis] * (1 - share)) - FOLD_COST * self._runs(free)
            elif op.loops and axis in free:
                gain += self._runs(frozenset(loop.axis for loop in op.loops)) * (1 - share)
        return gain - (SEGMENTS_COST if self._has_borders(axis) else LOOP_COST) * self.turns[axis] / extent

    def choose_vector_axes(self) -> list[Axis]:
        kernel = self.kernel
        # All lanes run the same inner loops, so an axis that bounds one cannot be spread over them.
        bounding = axes_of(stop for op in kernel.ops for loop in op.loops for stop in loop.stops)
        unfit = {*bounding, kernel.carried_axis()}
        parallel = [axis for axis in self.parallel if axis not in unfit]
        if kernel.ordered:  # only neighbouring turns, and only if they are sure to write different elements
            parallel = [axis for axis in parallel[-1:] if self._stride(axis, kernel.stores[0].at, ())]
        reduced = [axis for axis in self.turns if axis not in self.parallel]
        if len(self.turns) == 1:  # not a matter of cost, so that every length gets the same kernel
            return parallel + reduced
        gains = {axis: self._gain(axis) for axis in parallel + reduced}
        together = [
            frozenset(loop.axis for loop in op.loops) | free for op, free in zip(kernel.ops, self.free, strict=True)
        ]

        def completed(chosen: list[Axis]) -> list[Axis]:
            for axis in sorted(reduced, key=lambda axis: -gains[axis]):
                if gains[axis] > 0 and not any(axis in axes and not axes.isdisjoint(chosen) for axes in together):
                    chosen.append(axis)
            return chosen

        if any(op.period != ZERO for op in kernel.ops):
            return completed(parallel[-1:])
        options = [completed([axis]) for axis in reversed(parallel)] + [completed([])]
        return max(options, key=lambda axes: sum(gains[axis] for axis in axes))

    @cached_property
    def walks_down(self) -> bool:
        """Whether a tile takes a vector of each short row in turn, so that what the rows share stays in registers.

        The filters of a depthwise convolution are such values.
        """
        kernel = self.kernel
        if len(self.parallel) < 2 or kernel.ordered or kernel.carried_axis() or not self._gains_from_walking_down():
            return False
        *_, row, column = self.parallel
        if list(self.vector_axes) != [column] or self.blocks or any(op.period != ZERO for op in kernel.ops):
            return False
        is_dense = all(
            self._stride(column, at, guards) in (0, 1) for _, free, at, guards in self.accesses if row in free
        )
        atoms = (atom for index in kernel.indexes() for atom in index.atoms())
        is_flat = not any(type(x) is not Axis and column in axes_of([of(x)]) for x in atoms)
        return is_dense and is_flat and all(dtypes.is_floating(dtype) for dtype, *_ in self.accesses)

    def _gains_from_walking_down(self) -> bool:
        *_, row, column = self.parallel
        shared = sum(column in self.free[k] and row not in self.free[k] for k in self.loads)
        is_tall = typical(column.extent) <= MAX_WALKED_ROW and typical(row.extent) >= MIN_WALKED_ROWS
        return is_tall and shared >= MIN_SHARED_LOADS and len(self.kernel.nests()) == 1

    def stages(self, axis: Axis) -> tuple[Stage, ...]:
        if axis not in self._stages:
            self._stages[axis] = self._choose_stages(axis)
        return self._stages[axis]

    def _choose_stages(self, axis: Axis) -> tuple[Stage, ...]:
        """Several registers at once hide latency. Work with breadth of its own would only spill and compile slowly."""
        lanes, cost = self._native_lanes(axis), sum(cost_of(op) for op, _ in self._varying(axis))
        varying = [access for access in self.accesses if axis in access[1]]
        accesses = [(dtype, at, self._stride(axis, at, guards)) for dtype, _, at, guards in varying]
        most = max((self._runs(free) for _, free, *_ in varying), default=0)
        dense = self._transposed(axis).union(at for _, free, at, _ in varying if RARE * self._runs(free) <= most)
        whole_vectors = all(at in dense or (n is not None and abs(n) <= MAX_SHUFFLED_STRIDE) for _, at, n in accesses)
        serial = not accesses and cost <= 200  # generated values, in long chains with few constants to keep
        waits = cost <= 16 or serial or self.walks_down or self._longest_chain(axis) >= MIN_CHAIN_SHARE * cost
        registers = 1 if not whole_vectors or cost > 400 else 4 if waits and lanes <= 16 else 2
        if any(dtype.kind == "c" for dtype, *_ in accesses):  # each value takes two registers
            registers = max(registers // 2, 1)
        while len(self.turns) > 1 and registers > 1 and lanes * registers > typical(axis.extent):
            registers //= 2
        main = Stage(lanes * registers)
        # Without mask registers, a masked turn costs far more than a border of one element.
        if self.target.vector_bytes < 64 and cost <= MAX_UNMASKED_COST and self._has_borders(axis):
            return tuple(map(Stage, dict.fromkeys([main.lanes, min(lanes, 8), 1])))
        if all(self.target.masks(dtypes.real_dtype(dtype)) and stride in (-1, 0, 1) for dtype, _, stride in accesses):
            has_loops = any(op.loops for op, _ in self._varying(axis))
            # A whole turn and a tail would each wait for their sums.
            if has_loops and lanes < typical(axis.extent) < 2 * lanes:
                return Stage(2 * lanes), Stage(2 * lanes, masked=True)
            # Some processors take forty cycles for a masked store.
            if not varies(axis.extent) and len(self.turns) > 1 and 2 * axis.extent == lanes > 2:
                return Stage(axis.extent), Stage(1)
            return main, Stage(lanes, masked=True)
        return (main, Stage(8), Stage(1)) if main.lanes > 16 else (main, Stage(1))

    def _longest_chain(self, axis: Axis) -> int:
        """The cost of the operations of one turn that must wait for each other, but for simple ones on integers."""
        chains: list[int] = []
        for op, free in zip(self.kernel.ops, self.free, strict=True):
            wait = cost_of(op) if cost_of(op) > 1 or dtypes.is_inexact(op.dtype) else 0
            chains.append(max((chains[k] for k in op.args), default=0) + wait if axis in free else 0)
        return max(chains)

    def _has_borders(self, axis: Axis) -> bool:
        """Whether the axis runs along rows that are cut into segments."""
        if len(self.parallel) < 2 or axis != self.parallel[-1]:
            return False
        atoms = (atom for index in self.kernel.indexes() for atom in index.atoms())
        return any(type(atom) is Step and axis in axes_of([atom.operand]) for atom in atoms)

    def interior(self) -> tuple[tuple[int, bool], ...]:
        """If borders are thin, each guarded operation with whether its guards hold elsewhere."""
        guarded = {k: op.guards for k, op in enumerate(self.kernel.ops) if op.guards and op.period == ZERO}
        shares = {guard: _share_that_holds(guard) for guards in guarded.values() for guard in guards}
        if sum(min(share, 1 - share) for share in shares.values()) > MAX_BORDER_SHARE and not self.walks_down:
            return ()
        return tuple((k, all(shares[guard] > 0.5 for guard in guards)) for k, guards in guarded.items())

    def loads_to_repack(self) -> list[tuple[int, Axis]]:
        """Loads that the choice of vector axes took to be dense, or that fetch single elements again and again.

        Blocks that transpose each row once are better than a copy.
        """
        return [
            (k, axis)
            for k, op in self.loads.items()
            if may_repack(op, self._runs(self.free[k]))
            for axis in self.vector_axes
            if abs(typical(op.at.coefficient(axis))) > (1 if k in self._repackable else MAX_SHUFFLED_STRIDE)
            if not (self.turns[axis] == typical(axis.extent) >= MANY_ROWS and op.at in self._transposed(axis))
        ]

    def gain_of_joined_rows(self) -> float:
        row, width = self.parallel[-1], typical(self.parallel[-1].extent)
        cost = BORDER_COST if self._has_borders(row) else LOOP_COST * bool(width % self.stages(row)[0].lanes)
        return 0 if self.walks_down else cost * self._native_lanes(row) / width

    def short_strides(self) -> frozenset[tuple[Axis, int]]:
        """The strides that are worth compiling in, since shuffles can then replace loads of single elements."""
        found = ((axis, index.coefficient(axis)) for axis in self.vector_axes for *_, index, _ in self.accesses)
        return frozenset(pair for pair in found if not varies(pair[1]) and abs(pair[1]) <= MAX_SHUFFLED_STRIDE)

    # Reductions

    def compensated(self) -> Kernel:
        """The kernel with compensation in each float sum that may give a lane more than one block."""

        def marked(op: Op) -> Op:
            if not is_float_sum(op):
                return op
            most = MAX_PLAIN_LANE if any(axis in self.vector_axes for axis, _ in op.loops) else BLOCK
            any_length = len(self.turns) == 1 or any(varies(axis.extent) for axis, _ in op.loops)
            return op._replace(detail=any_length or prod(self._terms(axis) for axis, _ in op.loops) > most)

        return self.kernel._replace(ops=tuple(map(marked, self.kernel.ops)))

    def _terms(self, axis: Axis) -> int:
        """The most turns of a reduction's loop that one lane of one stage takes."""
        most, rest = 1, axis.extent
        for lanes, masked in self.stages(axis) if axis in self.vector_axes else [Stage(1)]:
            most, rest = max(most, -(-rest // lanes) if masked else rest // lanes), rest % lanes
        return most

    def block_size(self, reduction: int) -> int | None:
        op = self.kernel.ops[reduction]
        outer, results = op.loops[0].axis, typical(turns(self.kernel.loops))
        extent, inner = typical(outer.extent), typical(turns(op.loops[1:]))
        streams = [(dtype, index) for dtype, free, index, _ in self.accesses if free.issuperset(self.parallel)]
        spans = (
            typical(high - low) for low, high in (index.bounds() for _, index in streams if index.coefficient(outer))
        )
        row = max((abs(typical(index.coefficient(outer))) * dtype.itemsize for dtype, index in streams), default=0)
        if len(op.loops[0].stops) > 1:  # it is a block already
            return None
        if not set(self.vector_axes).isdisjoint(self.parallel) and row * extent > 8 * COLUMN_BLOCK_BYTES:
            # Each vector of results walks down the rows, so take no more rows than stay in cache for the next.
            block = max(COLUMN_BLOCK_BYTES // row, MIN_COLUMN_BLOCK // inner, 1)
            if results * extent // block > max(spans):  # the rows are windows, which stay in cache anyway
                return None
        elif results < ENOUGH_RESULTS:
            deepest = max((self._runs(free) for free in self.free if outer in free), default=0)
            block = max(REDUCTION_BLOCK // max(deepest // self.turns[outer], inner), 1)
        else:
            return None
        return block if extent >= 2 * block else None
