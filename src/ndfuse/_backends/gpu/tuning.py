"""The shape of the work: which loops go to threads, the size of teams, packs, tiles, and blocks of reductions.

The choices depend on the kernel and on the threads in a block, and never on how many blocks a device runs at once,
so results repeat bit for bit.
"""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._backends.accumulate import BLOCK, is_float_sum
from ndfuse._backends.gpu.c import PACK_BYTES
from ndfuse._backends.gpu.emit import Lanes, is_dense
from ndfuse._backends.gpu.product import PATCH, Tile
from ndfuse._backends.gpu.schedules import TILE
from ndfuse._backends.gpu.target import Target
from ndfuse._backends.gpu.team import TeamShape
from ndfuse._compiler.ir import Kernel, Loop, Op, free_axes, looked_up
from ndfuse._compiler.loops import turns
from ndfuse._core.dtypes import compute_dtype
from ndfuse._ir.index import ONE, ZERO, Axis, Index, Lookup

BUSY = 1 << 17  # threads that fill a large device
WARP = 32  # threads whose accesses are served together
USUAL_SHARE = 16  # turns for each member of a team
LEAST_SHARE = 4  # the same, where the device would otherwise be idle
SPLIT_SHARE = 128  # the same, above which a second launch pays
WAVES = 2
MAX_LANES = 8
SINGLE_LANES = 4  # where accesses are not packed
MAX_LOADS_UNDER_WAY = 48  # of one thread, each of which takes a register or two
LARGE = 1 << 20  # turns, from which a kernel gets code that serves fewer sizes
MAX_PACKED_COST = 480  # of all the lanes, whose code is repeated
MAX_SLAB = 16  # terms of a product
SLAB_BYTES = 64  # of one line in a slab
STAGING_COST = 16  # of bringing an element into shared memory, in multiplications
LEAST_PART = 256  # terms of a product that repay storing their sum


def _cost(ops: Sequence[Op]) -> int:
    return sum(op.primitive.cost for op in ops if op.primitive)


class Tuning:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.free = free_axes(kernel.ops)
        self.ops = list(zip(kernel.ops, self.free, strict=True))
        self.parallel = frozenset(loop.axis for loop in kernel.loops)
        self.is_large = turns(kernel.loops) * max([turns(op.loops) for op in kernel.ops], default=1) >= LARGE

    # Rows and teams

    def _loops(self, axes: frozenset[Axis]) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.kernel.loops if loop.axis in axes)

    def shared_nests(self, rows: frozenset[Axis]) -> list[tuple[Loop, ...]]:
        return [op.loops for op, free in self.ops if op.loops and free <= rows]

    def rows(self) -> frozenset[Axis]:
        """The axes to share out. With fewer of them, a reduction that does not depend on the rest is not repeated."""
        options = [free for op, free in self.ops if op.loops and free <= self.parallel]

        def time(rows: frozenset[Axis]) -> float:
            count, everything = turns(self._loops(rows)), turns(self.kernel.loops)
            work = sum(turns(op.loops) * (count if free <= rows else everything) for op, free in self.ops if op.loops)
            return (work + everything) / min(count * self.row_team(rows).size, BUSY)

        return min([self.parallel, *options], key=time)

    def row_team(self, rows: frozenset[Axis]) -> TeamShape:
        nests = self.shared_nests(rows)
        return self.team(self._loops(rows), [*nests, self._loops(self.parallel - rows)]) if nests else TeamShape(1)

    def team(self, rows: tuple[Loop, ...], nests: Sequence[tuple[Loop, ...]]) -> TeamShape:
        """Neighbouring threads are in one team, or in neighbouring teams, whichever reads neighbouring memory."""
        count, length, threads = turns(rows), max(map(turns, nests)), self.target.threads
        is_across = bool(rows) and sum(self._leaning(rows[-1].axis, nest[-1].axis) for nest in nests if nest) > 0
        largest = max(threads // min(WARP, 1 << (count - 1).bit_length()), 1) if is_across else threads
        size = 1
        while size < largest and length > size * (
            LEAST_SHARE if count * size < BUSY else length if is_across else USUAL_SHARE
        ):
            size *= 2
        return TeamShape(size, threads // size if is_across else 1)

    def _leaning(self, row: Axis, within: Axis) -> int:
        """The loads that are denser from row to row than within a row, less those that are the other way."""
        strides = [(abs(op.at.coefficient(row)), abs(op.at.coefficient(within))) for op in self._loads()]
        return sum(1 if across <= along else -1 for across, along in strides if across and along)

    def _loads(self) -> list[Op]:
        return [op for op in self.kernel.ops if op.kind == "load"]

    # Packs and tiles

    def packs(self, loop: Loop) -> dict[Axis, Lanes]:
        """A last loop has them only where every access is dense, and aligned unless a lookup moves it."""
        axis, ops, varying = loop.axis, self.kernel.ops, self._varying(loop.axis)
        accesses = [(op.dtype, op.at) for op in varying if op.kind == "load"]
        accesses += [(ops[store.value].dtype, store.at) for store in self.kernel.stores if axis in self.parallel]
        if not accesses or any(op.loops or op.guards for op in varying):
            return {}
        lanes = min(PACK_BYTES // max(dtype.itemsize for dtype, _ in accesses), MAX_LANES)

        def fits(index: Index) -> bool:
            offsets = [factor for atom, factor in index.terms if atom != axis and not isinstance(atom, Lookup)]
            return is_dense(index, axis, self.free) and not any(n % lanes for n in (index.constant, *offsets))

        while lanes > 1 and not (lanes * _cost(varying) <= MAX_PACKED_COST and all(fits(x) for _, x in accesses)):
            lanes //= 2
        if lanes == 1 or (axis.extent < lanes and len(self.parallel) > 1):
            return {}
        steps = [n for _, index in accesses for atom, n in index.terms if isinstance(atom, Lookup)]
        steps += [n for stop in loop.stops for n in (stop.constant, *(factor for _, factor in stop.terms))]
        return {axis: Lanes(lanes, "whole pack" if self.is_large and not any(n % lanes for n in steps) else "pack")}

    def shared_lanes(self, loops: Sequence[Loop]) -> dict[Axis, Lanes]:
        """For a nest that threads share. In a large kernel, one load at a time would leave memory idle."""
        if not loops:
            return {}
        packs, last = self.packs(loops[-1]), loops[-1].axis
        # Near rows of a stencil share what they load, and what depends on the column is computed once.
        axis = next((x.axis for x in reversed(loops[:-1]) if x.axis.extent >= 4 * SINGLE_LANES), last)
        varying, lanes = self._varying(axis), SINGLE_LANES
        loads = [op for op in varying if op.kind == "load"]
        while lanes > 1 and (lanes * _cost(varying) > MAX_PACKED_COST or lanes * len(loads) > MAX_LOADS_UNDER_WAY):
            lanes //= 2
        packed = packs[last].turns if packs else 1
        is_wide = packed * max([op.dtype.itemsize for op in loads], default=0) >= PACK_BYTES
        if (
            not self.is_large
            or is_wide
            or lanes <= packed
            or axis.extent < 4 * lanes
            or any(op.loops for op in varying)
        ):
            return packs
        return {axis: Lanes(lanes, "near" if axis != last and last.extent >= WARP else "far")}

    def _varying(self, axis: Axis) -> list[Op]:
        return [op for op, free in self.ops if axis in free]

    def transposition(self) -> tuple[int, tuple[int, ...]] | None:
        """An outer loop along which some loads are dense while the last loop strides, and those loads."""
        loops = self.kernel.loops
        if len(loops) < 2 or loops[-1].axis.extent < TILE // 2 or any(op.loops for op in self.kernel.ops):
            return None
        for place, (axis, _) in enumerate(loops[:-1]):
            staged, room = [], self.target.shared_bytes
            for k, op in enumerate(self.kernel.ops):
                strides = abs(op.at.coefficient(axis)), abs(op.at.coefficient(loops[-1].axis))
                if op.kind == "load" and not looked_up(op.at) and strides[0] == 1 and strides[1] >= TILE // 2:
                    room -= TILE * (TILE + 1) * op.dtype.itemsize
                    staged += [k] if room > 0 else []
            if staged and axis.extent >= TILE // 2:
                return place, tuple(staged)
        return None

    # Products

    def product_tile(self, product: Op) -> Tile:
        """The shape that costs least, with what it wastes beyond the edges of the result."""
        batches, rows, columns = (axis.extent for axis, _ in self.kernel.loops)
        threads, itemsize = self.target.threads, compute_dtype(product.dtype).itemsize
        slab, square = min(MAX_SLAB, SLAB_BYTES // itemsize, threads), 1 << threads.bit_length() // 2
        widths = [n for n in (square, square // 2, square * 2, square // 4, square * 4) if 0 < n <= threads]
        tiles = [Tile((threads // n, n), (PATCH, PATCH), slab) for n in widths]
        tall = tiles[0]._replace(patch=(2 * PATCH, PATCH))
        if itemsize <= 4 and 2 * batches * tall.to_cover(rows, columns) * threads >= BUSY:
            tiles.append(tall)

        def cost(tile: Tile) -> int:
            height, width = tile.lines(0), tile.lines(1)
            return tile.to_cover(rows, columns) * (height * width + STAGING_COST * (height + width))

        room = self.target.shared_bytes // (slab * itemsize)
        return min((tile for tile in tiles if tile.pitch(0) + tile.pitch(1) <= room), key=cost)

    def product_part(self, product: Op, tile: Tile, tiles: int) -> int:
        """The terms that one block sums: all of them, unless the tiles are too few for the device."""
        depth = turns(product.loops)
        parts = max(min(BUSY // (2 * tiles * self.target.threads), depth // LEAST_PART), 1)
        return -(-depth // (parts * tile.slab)) * tile.slab

    def runs_deep(self, product: Op, side: int) -> bool:
        """Whether an operand's first two terms are nearer in memory than its first two lines."""
        at, term = self.kernel.ops[product.args[side]].at, product.loops[0].axis

        def place(moved: Axis | None) -> int:
            return at.substitute({axis: ONE if axis == moved else ZERO for axis in (*self.parallel, term)}).constant

        return abs(place(term) - place(None)) < abs(place(self.kernel.loops[1 + side].axis) - place(None))

    # Reductions

    def compensated(self, shared_by: frozenset[Axis] | None) -> Kernel:
        """The kernel with compensation in each float sum that is long, or that the teams of these rows share."""

        def marked(op: Op, free: frozenset[Axis]) -> Op:
            is_shared = shared_by is not None and free <= shared_by
            return op._replace(detail=is_shared or turns(op.loops) > BLOCK) if is_float_sum(op) else op

        return self.kernel._replace(ops=tuple(marked(op, free) for op, free in self.ops))

    def block_size(self, reduction: int) -> int | None:
        loops, results = self.kernel.ops[reduction].loops, turns(self.kernel.loops)
        (outer, stops), size = loops[0], self.team(self.kernel.loops, [loops]).size
        if len(stops) > 1 or results * size >= BUSY or turns(loops) <= size * SPLIT_SHARE:  # two stops: a block
            return None
        parts = min(-(-WAVES * BUSY // (results * size)), turns(loops) // (size * USUAL_SHARE))
        grain = 1 if len(loops) > 1 else WARP  # so that blocks stay aligned
        block = -(-outer.extent // (parts * grain)) * grain
        return block if block < outer.extent else None
