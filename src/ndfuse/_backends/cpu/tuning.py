"""Choices that only affect speed: the vector axes and their widths, blocks of reductions, and tiles for threads.

None that affects the order of a sum depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache
from math import prod

from ndfuse._backends.accumulate import BLOCK, is_float_sum
from ndfuse._backends.cpu.access import CACHE_LINE, MAX_SHUFFLED_STRIDE
from ndfuse._backends.cpu.emit import Stage
from ndfuse._backends.cpu.prefetch import Prefetch
from ndfuse._backends.cpu.staging import TRANSPOSE_TILE
from ndfuse._backends.cpu.target import Target
from ndfuse._compiler.ir import Kernel, Op, axes_of, free_axes, looked_up
from ndfuse._compiler.loops import turns
from ndfuse._compiler.repack import is_free_to_repack, may_repack
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._graph.index import Axis, Index, Quotient, Step

# Work is counted in simple instructions on one element.
TILE_WORK = 1 << 17  # less is not worth handing to another thread
MAX_TILES = 256
FOLD_COST = 30  # of turning a vector of partial results into one
LOOP_COST = 16  # of entering a vector loop, and of its masked tail
STREAMING_FROM = 1 << 24  # bytes; a larger result would only push other data out of the caches
CONFLICTING_STRIDE = 256  # bytes; lines a multiple of this apart compete for a few cache sets
MIN_TILED_ROW = 9  # fewer lines stay in one set of a cache
MAX_STAGED = 2  # tiles, which are on the stack
FAR_ROW_BYTES = 1024
MIN_PREFETCHED_ROW, MAX_PREFETCHED_BLOCK = 1 << 9, 1 << 17  # bytes
MIN_LONG_READ, SPREAD_FROM = 1 << 22, 3 << 23  # bytes of one buffer, and of all
MAX_PLAIN_LANE = 10  # terms; with more, folding the lanes would leave a larger error than NumPy's
REDUCTION_BLOCK = 1 << 14
ENOUGH_RESULTS = 64  # to occupy the threads without splitting a reduction
COLUMN_BLOCK_BYTES = 1 << 15
MIN_COLUMN_BLOCK = 16
MAX_UNMASKED_COST = 100  # of a loop's body, which is then compiled three times
MAX_BORDER_SHARE = 0.25
MAX_REMEMBERED = 64


def _cost(op: Op) -> int:
    return op.primitive.cost if op.primitive else 2 if op.kind == "load" else 1 if op.kind == "position" else 0


def _share_that_holds(guard: Index) -> float:
    """Of a guard's turns, as if the operand of its step took each of its values equally often."""
    match guard.terms:
        case ((Step(operand), sign),):
            low, high = operand.bounds()
            return guard.constant + sign * (high + 1) / (high + 1 - low)
    return 0.5


def _conflicts(index: Index, dtype: DType, axis: Axis) -> bool:
    stride = index.coefficient(axis) * dtype.itemsize
    return bool(stride) and not stride % CONFLICTING_STRIDE


class Tuning:
    stores_prefetch: Prefetch | None = None

    def __init__(self, kernel: Kernel, target: Target, vector_axes: Sequence[Axis] | None = None) -> None:
        self.kernel, self.target = kernel, target
        self.free = free_axes(kernel.ops)
        self.parallel = [loop.axis for loop in kernel.loops]
        self.turns = {axis: prod(a.extent for a in self.parallel[: k + 1]) for k, axis in enumerate(self.parallel)}
        for position in reversed(range(len(kernel.ops))):  # outer reductions come later in the list
            outside = self._runs(self.free[position])
            for axis, _ in kernel.ops[position].loops:
                outside *= axis.extent
                self.turns.setdefault(axis, outside)
        # Every access to memory: its dtype, the axes that it depends on, its index and its guards.
        self.accesses: list[tuple[DType, frozenset[Axis], Index, tuple[Index, ...]]] = [
            (op.dtype, free, op.at, op.guards)
            for op, free in zip(kernel.ops, self.free, strict=True)
            if op.kind == "load"
        ]
        self.accesses += [(kernel.ops[s.value].dtype, frozenset(self.parallel), s.at, ()) for s in kernel.stores]
        self._repackable = {
            k: op.at for k, op in enumerate(kernel.ops) if is_free_to_repack(op, self._runs(self.free[k]))
        }
        self._stride = cache(self._find_stride)
        self._given_axes = vector_axes

    @cached_property
    def vector_axes(self) -> Sequence[Axis]:
        if self._given_axes is not None:
            return self._given_axes
        # The steps of a loop differ only in the names of their buffers and scalars.
        ops = tuple(op._replace(detail=None) if op.kind in ("load", "scalar") else op for op in self.kernel.ops)
        stores = tuple(store._replace(buffer=0) for store in self.kernel.stores)
        return _best_axes(self.kernel._replace(ops=ops, stores=stores), self.target)

    def _runs(self, axes: frozenset[Axis]) -> int:
        return max((self.turns.get(axis, 1) for axis in axes), default=1)

    def _varying(self, axis: Axis) -> list[tuple[Op, frozenset[Axis]]]:
        return [(op, free) for op, free in zip(self.kernel.ops, self.free, strict=True) if axis in free]

    # Vectors

    def _native_lanes(self, axis: Axis) -> int:
        """As many as fit for the widest dtype. A little work on positions does not count, and takes two registers."""
        ops = [op for op, _ in self._varying(axis)]
        others = [op for op in ops if op.dtype not in (dtypes.INT64, dtypes.UINT64)]
        used = [op.dtype for op in ops] + [dtype for dtype, free, *_ in self.accesses if axis in free]
        if 2 * sum(map(_cost, others)) > sum(map(_cost, ops)):
            used = [dtypes.INT32 if dtype.kind in "iu" and dtype.itemsize == 8 else dtype for dtype in used]
        widest = max((dtypes.compute_dtype(dtypes.real_dtype(dtype)).itemsize for dtype in used), default=8)
        return self.target.vector_bytes // widest

    def _find_stride(self, axis: Axis, index: Index, guards: tuple[Index, ...]) -> int | None:
        """The distance between an access's lanes, or None if they are not evenly spaced within a segment."""
        if any(axis in self.free[k] for k in looked_up(index)):
            return None
        for atom in (atom for part in (index, *guards) for atom in part.atoms()):
            if isinstance(atom, Step | Quotient):
                axes = axes_of([atom.operand])
                if axis in axes and self._runs(axes) > self.turns[axis]:
                    return None
        return index.coefficient(axis)

    def _gain(self, axis: Axis) -> float:
        """The work saved by giving this axis to the vector lanes."""
        lanes = self._native_lanes(axis)
        share = -(-axis.extent // lanes) / axis.extent  # vector instructions for each scalar one
        gain = sum(_cost(op) * self._runs(free) for op, free in self._varying(axis) if op.kind != "load") * (1 - share)
        for _, free, index, guards in self.accesses:
            if axis in free:
                stride = 1 if index in self._repackable.values() else self._stride(axis, index, guards)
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
        return gain - LOOP_COST * self.turns[axis] / axis.extent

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

        options = [completed([axis]) for axis in reversed(parallel)] + [completed([])]
        return max(options, key=lambda axes: sum(gains[axis] for axis in axes))

    def stages(self, axis: Axis) -> tuple[Stage, ...]:
        """Several registers at once hide the latency of light work. Heavy work would only spill and compile slowly."""
        lanes, cost = self._native_lanes(axis), sum(_cost(op) for op, _ in self._varying(axis))
        accesses = [
            (dtype, self._stride(axis, index, guards)) for dtype, free, index, guards in self.accesses if axis in free
        ]
        whole_vectors = all(stride is not None and abs(stride) <= MAX_SHUFFLED_STRIDE for _, stride in accesses)
        serial = not accesses and cost <= 200  # generated values, in long chains with few constants to keep
        registers = 1 if not whole_vectors or cost > 400 else 4 if (cost <= 16 or serial) and lanes <= 16 else 2
        main = Stage(lanes * registers)
        # Without mask registers, a masked turn costs far more than a border of one element.
        if self.target.vector_bytes < 64 and cost <= MAX_UNMASKED_COST and self._has_borders(axis):
            return tuple(map(Stage, dict.fromkeys([main.lanes, min(lanes, 8), 1])))
        if all(self.target.masks(dtypes.real_dtype(dtype)) and stride in (-1, 0, 1) for dtype, stride in accesses):
            return main, Stage(lanes, masked=True)
        return (main, Stage(8), Stage(1)) if main.lanes > 16 else (main, Stage(1))

    def _has_borders(self, axis: Axis) -> bool:
        """Whether the axis runs along rows that are cut into segments."""
        atoms = (atom for index in self.kernel.indexes() for atom in index.atoms())
        is_row = len(self.parallel) > 1 and axis == self.parallel[-1]
        return is_row and any(isinstance(atom, Step) and axis in axes_of([atom.operand]) for atom in atoms)

    def interior(self) -> tuple[tuple[int, bool], ...]:
        """If borders are thin, each guarded operation with whether its guards hold elsewhere."""
        ops = self.kernel.ops
        shares = {guard: _share_that_holds(guard) for op in ops for guard in op.guards}
        if sum(min(share, 1 - share) for share in shares.values()) > MAX_BORDER_SHARE:
            return ()
        return tuple((k, all(shares[guard] > 0.5 for guard in op.guards)) for k, op in enumerate(ops) if op.guards)

    def loads_to_repack(self) -> list[tuple[int, Axis]]:
        """Loads that the choice of vector axes took to be dense, or that fetch single elements again and again."""
        return [
            (k, axis)
            for k, op in enumerate(self.kernel.ops)
            if may_repack(op, self._runs(self.free[k]))
            for axis in self.vector_axes
            if abs(op.at.coefficient(axis)) > (1 if k in self._repackable else MAX_SHUFFLED_STRIDE)
        ]

    def short_strides(self) -> frozenset[tuple[Axis, int]]:
        """The strides that are worth compiling in, since shuffles can then replace loads of single elements."""
        found = ((axis, index.coefficient(axis)) for axis in self.vector_axes for *_, index, _ in self.accesses)
        return frozenset(pair for pair in found if abs(pair[1]) <= MAX_SHUFFLED_STRIDE)

    @cached_property
    def staged(self) -> tuple[tuple[int, int], ...]:
        """The transposed loads that are to read a copy of their tile, as `KernelSource` has them."""
        across = self._transposed_axis()
        if across is None or self.kernel.product() or list(self.vector_axes) != self.parallel[-1:]:
            return ()
        found = (
            k
            for k, op in enumerate(self.kernel.ops)
            if op.kind == "load" and not op.guards and all(atom in self.parallel for atom, _ in op.at.terms)
            if op.at.coefficient(self.parallel[across]) == 1 and _conflicts(op.at, op.dtype, self.parallel[-1])
        )
        return tuple((k, across) for k in found)[:MAX_STAGED]

    def prefetched(self) -> tuple[tuple[int, Prefetch], ...]:
        """The loads that the processor cannot see coming, or does not keep up with."""
        loads = {k: op for k, op in enumerate(self.kernel.ops) if op.kind == "load"}
        if (across := self._transposed_axis()) is not None:
            tiled = (k for k, op in loads.items() if all(op.at.coefficient(self.parallel[n]) for n in (across, -1)))
            return tuple((k, Prefetch("turn", across)) for k in tiled)
        dense = {
            k: axis
            for k, op in loads.items()
            for axis in self.vector_axes
            if axis in self.free[k] and self._stride(axis, op.at, op.guards) == 1
        }
        ways = {k: way for k, axis in dense.items() if (way := self._way_ahead(loads[k], axis))}
        return tuple((ways or dict.fromkeys(self._long_reads(dense), Prefetch("spread"))).items())

    def _long_reads(self, dense: Iterable[int]) -> list[int]:
        """A load of each buffer that is read from end to end, if those outgrow the caches and little is written."""
        ops, reads = self.kernel.ops, {}
        for k in dense:
            low, high = ops[k].at.bounds()
            elements = prod(axis.extent for axis in self.free[k])
            if high - low < 2 * elements and (high - low) * ops[k].dtype.itemsize >= MIN_LONG_READ:
                reads[ops[k].detail] = k, (high - low) * ops[k].dtype.itemsize
        total = sum(nbytes for _, nbytes in reads.values())
        written = turns(self.kernel.loops) * sum(ops[store.value].dtype.itemsize for store in self.kernel.stores)
        return [k for k, _ in reads.values()] if total >= max(SPREAD_FROM, 8 * written) else []

    def _way_ahead(self, load: Op, axis: Axis) -> Prefetch | None:
        steps = {atom: abs(n) * load.dtype.itemsize for atom, n in load.at.terms if isinstance(atom, Axis)}
        down = [step for atom, step in steps.items() if self.turns[atom] > self.turns[axis]]
        around = [k for k, outer in enumerate(self.parallel) if outer in steps and self.turns[outer] < self.turns[axis]]
        block = steps[self.parallel[around[-1]]] if around else 0
        if not down:  # a row that takes several passes leaves memory idle during all but the first
            takes_passes = len(self.vector_axes) > 1 and MIN_PREFETCHED_ROW <= block <= MAX_PREFETCHED_BLOCK
            return Prefetch("turn", around[-1]) if takes_passes else None
        # The load walks down many rows before it steps along them.
        if min(down) < FAR_ROW_BYTES and max(down) < block <= MAX_PREFETCHED_BLOCK:
            return Prefetch("turn", around[-1])
        return Prefetch("along") if max(down) >= FAR_ROW_BYTES else None

    def streams(self) -> bool:
        """Whether to store around the caches: the results are large, and each vector of them is aligned."""
        kernel = self.kernel
        width = min(kernel.ops[store.value].dtype.itemsize for store in kernel.stores)
        if turns(kernel.loops) * width < STREAMING_FROM or self.parallel[-1] not in self.vector_axes:
            return False
        stepped = any(isinstance(atom, Step | Quotient) for index in kernel.indexes() for atom in index.atoms())
        lanes = self.stages(self.parallel[-1])[0].lanes
        inner = self.parallel[-1]
        jumps = [n for _, at, *_ in kernel.stores for n in (at.constant, *(f for axis, f in at.terms if axis != inner))]
        aligned = all(store.at.coefficient(inner) == 1 for store in kernel.stores) and not any(n % lanes for n in jumps)
        return self.target.is_x86 and aligned and not stepped and lanes * width >= 32

    # Reductions

    def compensated(self) -> Kernel:
        """The kernel with compensation in each float sum that gives a lane more than one block."""

        def marked(op: Op) -> Op:
            if not is_float_sum(op):
                return op
            most = MAX_PLAIN_LANE if any(axis in self.vector_axes for axis, _ in op.loops) else BLOCK
            return op._replace(detail=len(self.turns) == 1 or prod(self._terms(axis) for axis, _ in op.loops) > most)

        return self.kernel._replace(ops=tuple(map(marked, self.kernel.ops)))

    def _terms(self, axis: Axis) -> int:
        """The most turns of a reduction's loop that one lane of one stage takes."""
        most, rest = 1, axis.extent
        for lanes, masked in self.stages(axis) if axis in self.vector_axes else [Stage(1)]:
            most, rest = max(most, -(-rest // lanes) if masked else rest // lanes), rest % lanes
        return most

    def block_size(self, reduction: int) -> int | None:
        op = self.kernel.ops[reduction]
        outer, results = op.loops[0].axis, turns(self.kernel.loops)
        inner = turns(op.loops) // outer.extent
        streams = [(dtype, index) for dtype, free, index, _ in self.accesses if free.issuperset(self.parallel)]
        spans = (high - low for low, high in (index.bounds() for _, index in streams if index.coefficient(outer)))
        row = max((abs(index.coefficient(outer)) * dtype.itemsize for dtype, index in streams), default=0)
        if len(op.loops[0].stops) > 1:  # it is a block already
            return None
        if not set(self.vector_axes).isdisjoint(self.parallel) and row * outer.extent > 8 * COLUMN_BLOCK_BYTES:
            # Each vector of results walks down the rows, so take no more rows than stay in cache for the next.
            block = max(COLUMN_BLOCK_BYTES // row, MIN_COLUMN_BLOCK // inner, 1)
            if results * outer.extent // block > max(spans):  # the rows are windows, which stay in cache anyway
                return None
        elif results < ENOUGH_RESULTS:
            block = max(REDUCTION_BLOCK // inner, 1)
        else:
            return None
        return block if outer.extent >= 2 * block else None

    # Threads

    def tiles(self) -> list[int]:
        """The size of a tile along each parallel loop."""
        kernel, sizes = self.kernel, [axis.extent for axis in self.parallel]
        work = sum(_cost(op) * self._runs(free) for op, free in zip(kernel.ops, self.free, strict=True))
        work += 2 * turns(kernel.loops) * len(kernel.stores)
        wanted = 1 if kernel.ordered else min(work // TILE_WORK, MAX_TILES)
        # Cutting a loop that lies inside a reduction's result would compute that result in every tile.
        shared = self._shared_results()
        for k, axis in enumerate(self.parallel):
            if (
                wanted <= 1
                or axis == kernel.carried_axis()
                or any(free and self._runs(free) < self.turns[axis] for free in shared)
            ):
                break
            grain = self.stages(axis)[0].lanes if axis in self.vector_axes else 1
            sizes[k] = -(-axis.extent // (wanted * grain)) * grain
            wanted //= -(-axis.extent // sizes[k])
        if (across := self._transposed_axis()) is not None:
            conflicts = sum(_conflicts(index, dtype, self.parallel[-1]) for dtype, _, index, _ in self.accesses)
            rows, columns = TRANSPOSE_TILE
            sizes[across:] = rows, *[1] * len(sizes[across + 2 :]), rows if conflicts > len(self.staged) else columns
        return sizes

    def _shared_results(self) -> list[frozenset[Axis]]:
        """The axes of each reduction that is inside no other."""
        pairs = zip(self.kernel.ops, self.free, strict=True)
        return [free for op, free in pairs if op.loops and free <= set(self.parallel)]

    def _transposed_axis(self) -> int | None:
        """If the inner loop takes a new cache line in each turn, an outer one that is dense. Tiles keep those lines."""
        if len(self.parallel) < 2 or self.kernel.ordered or self.kernel.carried_axis() or self._shared_results():
            return None
        for dtype, _, index, _ in self.accesses if self.parallel[-1].extent >= MIN_TILED_ROW else ():
            dense = [k for k, axis in enumerate(self.parallel[:-1]) if abs(index.coefficient(axis)) == 1]
            if dense and abs(index.coefficient(self.parallel[-1])) * dtype.itemsize >= CACHE_LINE:
                return dense[0]
        return None


@lru_cache(maxsize=MAX_REMEMBERED)
def _best_axes(kernel: Kernel, target: Target) -> Sequence[Axis]:
    return tuple(Tuning(kernel, target).choose_vector_axes())
