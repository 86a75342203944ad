"""The choices of how a kernel goes through memory: its tiles, what it asks for early, and what bypasses the caches."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple, Protocol

from ndfuse._backends.cpu.access import CACHE_LINE
from ndfuse._backends.cpu.prefetch import Prefetch
from ndfuse._backends.cpu.staging import TRANSPOSE_TILE
from ndfuse._backends.cpu.tuning import Tuning
from ndfuse._compiler.ir import Op
from ndfuse._compiler.loops import turns
from ndfuse._core.dtypes import DType
from ndfuse._core.varying import is_multiple, typical
from ndfuse._ir.index import Axis, Index, Quotient, Step

TILE_WORK = 1 << 17  # less is not worth handing to another thread
MAX_TILES = 256
STREAMING_FROM = 1 << 25  # bytes read and written; results would then only push other data out of the caches
MIN_STREAMED = 1 << 22  # bytes of one result
LONG_ROW_BYTES = 1 << 13  # such rows may share a line, though a line that is streamed in part is slow
CONFLICTING_STRIDE = 256  # bytes; lines a multiple of this apart compete for a few cache sets
MIN_TILED_ROW = 9  # fewer lines stay in one set of a cache
SHARED_BYTES, MIN_SHARING_ROWS = 1 << 14, 32  # of an operand that all the rows of a tile read
MAX_STAGED = 2  # tiles, which are in scratch memory
FAR_ROW_BYTES = 1024
MIN_PREFETCHED_ROW, MAX_PREFETCHED_BLOCK = 1 << 9, 1 << 17  # bytes
MIN_LONG_READ, SPREAD_FROM = 1 << 22, 3 << 23  # bytes of one buffer, and of all
MIN_COLD_READ = 1 << 17  # bytes of one buffer that is known not to be in cache


def _conflicts(index: Index, dtype: DType, axis: Axis) -> bool:
    stride = typical(index.coefficient(axis)) * dtype.itemsize
    return bool(stride) and not stride % CONFLICTING_STRIDE


class Tiling(Hashable, Protocol):
    """A rule for a kernel's tiles, which is applied to the lengths of each program that uses the plan."""

    def sizes(self, extents: Sequence[int]) -> list[int]:
        """The size of a tile along each parallel loop."""


class _SharedWork(NamedTuple):
    """Tiles that share out the work. Caches may set the `columns` of each, or all its `last` sizes."""

    work: int
    grains: tuple[int, ...]  # of the outer loops that may be cut
    columns: int | None
    last: tuple[int, ...]

    def sizes(self, extents: Sequence[int]) -> list[int]:
        sizes, wanted = list(extents), min(self.work // TILE_WORK, MAX_TILES)
        for k, grain in enumerate(self.grains):
            if wanted <= 1:
                break
            sizes[k] = -(-extents[k] // (wanted * grain)) * grain
            wanted //= -(-extents[k] // sizes[k])
        if self.columns:
            rows = max(sizes[-2] * sizes[-1] // self.columns, MIN_SHARING_ROWS)
            sizes[-2:] = min(rows, extents[-2]), self.columns
        sizes[len(sizes) - len(self.last) :] = self.last
        return sizes


class Traffic(Tuning):
    """All the choices for a launch. None of those that are added here can change a result."""

    stores_prefetch: Prefetch | None = None

    @cached_property
    def staged(self) -> tuple[tuple[int, int], ...]:
        """The transposed loads that are to read a copy of their tile, as `KernelSource` has them."""
        across = self._transposed_axis
        if across is None or self.kernel.product() or list(self.vector_axes) != self.parallel[-1:]:
            return ()
        found = (
            k
            for k, op in self.loads.items()
            if not op.guards and all(atom in self.parallel for atom, _ in op.at.terms)
            if op.at.coefficient(self.parallel[across]) == 1 and _conflicts(op.at, op.dtype, self.parallel[-1])
        )
        return tuple((k, across) for k in found)[:MAX_STAGED]

    def prefetched(self, is_cold: bool) -> tuple[tuple[int, Prefetch], ...]:
        """The loads that the processor cannot see coming, or does not keep up with."""
        loads = self.loads
        if (across := self._transposed_axis) is not None:
            tiled = (k for k, op in loads.items() if all(op.at.coefficient(self.parallel[n]) for n in (across, -1)))
            return tuple((k, Prefetch("turn", across)) for k in tiled)
        if self._columns_that_stay_in_cache or self.walks_down:
            return ()
        dense = {
            k: axis
            for k, op in loads.items()
            for axis in self.vector_axes
            if axis in self.free[k] and self._stride(axis, op.at, op.guards) == 1
        }
        ways = {k: way for k, axis in dense.items() if (way := self._way_ahead(loads[k], axis))}
        if ways or self.target.keeps_up_with_memory:
            return tuple(ways.items())
        return tuple((k, Prefetch("spread")) for k in self._long_reads(dense, is_cold))

    def _long_reads(self, dense: Iterable[int], is_cold: bool) -> list[int]:
        """A load of each buffer that is read from end to end, if those are not in cache and little is written."""
        least, total = (MIN_COLD_READ, 0) if is_cold else (MIN_LONG_READ, SPREAD_FROM)
        reads = {k: nbytes for k, nbytes in self._bytes_read(dense).items() if nbytes >= least}
        return list(reads) if sum(reads.values()) >= max(total, 8 * self._bytes_written()) else []

    def _bytes_read(self, loads: Iterable[int]) -> dict[int, int]:
        """For one load of each buffer, the size of the stretch that it reads, if it skips less than half of that."""
        ops = self.kernel.ops
        reads: dict[int, tuple[int, int]] = {}
        for k in loads:
            low, high = map(typical, ops[k].at.bounds())
            if high - low < 2 * prod(typical(axis.extent) for axis in self.free[k]):
                found = (high + 1 - low) * ops[k].dtype.itemsize, k
                reads[ops[k].detail] = max(reads.get(ops[k].detail, found), found)
        return {k: nbytes for nbytes, k in reads.values()}

    def _bytes_written(self) -> int:
        kernel = self.kernel
        return typical(turns(kernel.loops)) * sum(kernel.ops[store.value].dtype.itemsize for store in kernel.results())

    def _way_ahead(self, load: Op, axis: Axis) -> Prefetch | None:
        steps = {atom: abs(typical(n)) * load.dtype.itemsize for atom, n in load.at.terms if isinstance(atom, Axis)}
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
        """Whether to store around the caches: the kernel outgrows them, and each vector of results is aligned."""
        kernel = self.kernel
        width = min(kernel.ops[store.value].dtype.itemsize for store in kernel.results())
        if (
            typical(turns(kernel.loops)) * width < MIN_STREAMED
            or self.parallel[-1] not in self.vector_axes
            or self.walks_down
        ):
            return False
        if sum(self._bytes_read(self.loads).values()) + self._bytes_written() < STREAMING_FROM:
            return False
        inner = self.parallel[-1]
        lanes = self.stages(inner)[0].lanes
        stepped = any(isinstance(atom, Step | Quotient) for index in kernel.indexes() for atom in index.atoms())
        jumps = [
            n for _, at, *_ in kernel.results() for n in (at.constant, *(f for axis, f in at.terms if axis != inner))
        ]
        has_long_rows = typical(inner.extent) * width >= LONG_ROW_BYTES
        grain = min(lanes, self.target.vector_bytes // width) if has_long_rows else lanes
        dense = all(store.at.coefficient(inner) == 1 for store in kernel.results())
        aligned = dense and all(is_multiple(n, grain) for n in jumps)
        return self.target.is_x86 and aligned and not stepped and lanes * width >= 32

    # Threads

    @cached_property
    def grains(self) -> tuple[int, ...]:
        """For each of the outer loops that may be cut, the turns that must stay together."""
        kernel, grains, shared = self.kernel, [], self._shared_results()
        for axis in () if kernel.ordered else self.parallel:
            # Cutting a loop that lies inside a reduction's result would compute that result in every tile.
            if axis == kernel.carried_axis() or any(free and self._runs(free) < self.turns[axis] for free in shared):
                break
            grains.append(self.stages(axis)[0].lanes if axis in self.vector_axes else 1)
            if axis in self.vector_axes and self._stores_rows:
                break
        return tuple(grains)

    def tiling(self) -> Tiling:
        work = self.work + 2 * len(self.kernel.stores) * turns(self.kernel.loops)
        return _SharedWork(work, self.grains, self._columns_that_stay_in_cache, self._transposing_tile())

    def largest_tile(self) -> tuple[int, ...]:
        """The most turns of each parallel loop that one call may take."""
        last = self._transposing_tile()
        return *(axis.extent for axis in self.parallel[: len(self.parallel) - len(last)]), *last

    def _transposing_tile(self) -> tuple[int, ...]:
        if (across := self._transposed_axis) is None:
            return ()
        conflicts = sum(_conflicts(index, dtype, self.parallel[-1]) for dtype, _, index, _ in self.accesses)
        rows, columns = TRANSPOSE_TILE
        return rows, *[1] * len(self.parallel[across + 2 :]), rows if conflicts > len(self.staged) else columns

    @cached_property
    def _columns_that_stay_in_cache(self) -> int | None:
        """If each row of results folds the same large operand, as for pairwise distances, a tile takes a part of it."""
        if len(self.parallel) < 2 or set(self._shared_results()) != {frozenset(self.parallel)}:
            return None
        *_, row, column = self.parallel
        if row in self.vector_axes or not self._may_cut_rows or typical(self.work) < 2 * TILE_WORK:
            return None
        shared = ((dtype, free) for dtype, free, *_ in self.accesses if column in free and row not in free)
        folded = ((dtype, free.difference(self.parallel)) for dtype, free in shared)
        nbytes = sum(dtype.itemsize * prod(typical(axis.extent) for axis in terms) for dtype, terms in folded if terms)
        if nbytes * typical(column.extent) <= 2 * SHARED_BYTES:
            return None
        grain = self.stages(column)[0].lanes if column in self.vector_axes else 1
        return -(-SHARED_BYTES // (nbytes * grain)) * grain

    @cached_property
    def _may_cut_rows(self) -> bool:
        return not (self.kernel.ordered or self.kernel.carried_axis() or self._stores_rows)

    @cached_property
    def _stores_rows(self) -> bool:
        """Whether a block writes whole rows, so that no tile may cut them."""
        return any(block.is_stored for block in self.blocks)

    def _shared_results(self) -> list[frozenset[Axis]]:
        """The axes of each reduction that is inside no other."""
        pairs = zip(self.kernel.ops, self.free, strict=True)
        return [free for op, free in pairs if op.loops and free <= set(self.parallel)]

    @cached_property
    def _transposed_axis(self) -> int | None:
        """If the inner loop takes a new cache line in each turn, an outer one that is dense. Tiles keep those lines."""
        has_long_rows = len(self.parallel) > 1 and typical(self.parallel[-1].extent) >= MIN_TILED_ROW
        if not has_long_rows or not self._may_cut_rows or self._shared_results():
            return None
        for dtype, _, index, _ in self.accesses:
            dense = [k for k, axis in enumerate(self.parallel[:-1]) if index.coefficient(axis) in (1, -1)]
            if dense and abs(typical(index.coefficient(self.parallel[-1]))) * dtype.itemsize >= CACHE_LINE:
                return dense[0]
        return None
