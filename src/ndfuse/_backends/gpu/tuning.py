"""The shape of the work: which loops go to threads, the size of teams, packs, tiles, and blocks of reductions.

The choices depend on the kernel and on the threads in a block, and never on how many blocks a device runs at once,
so results repeat bit for bit.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ndfuse._backends.accumulate import BLOCK, is_float_sum
from ndfuse._backends.gpu.emit import Lanes, is_dense
from ndfuse._backends.gpu.product import PATCH, Tile
from ndfuse._backends.gpu.schedules import TILE
from ndfuse._backends.gpu.target import PACK_BYTES, Target
from ndfuse._backends.gpu.team import WARP, TeamShape
from ndfuse._compiler.ir import Kernel, Loop, Op, free_axes, looked_up, loop_over
from ndfuse._compiler.loops import turns
from ndfuse._core.dtypes import compute_dtype
from ndfuse._ir.index import ONE, ZERO, Axis, Index, Lookup

BUSY = 1 << 17  # threads that fill a large device
SECTOR = 8  # floats that the memory gives at once, at the least
LINE_BYTES = 128  # that the first cache gives at once
USUAL_SHARE = 16  # turns for each member of a team
LEAST_SHARE = 4  # the same, where the device would otherwise be idle
SPLIT_SHARE = 128  # the same, above which a second launch pays
MAX_LANES = 8
SINGLE_LANES = 4  # where accesses are not packed
MAX_LOADS_UNDER_WAY = 48  # of one thread, each of which takes a register or two
ENOUGH_BYTES = 12  # that a turn loads, from which far lanes gain nothing, since they share no work
LARGE = 1 << 20  # turns, from which a kernel gets code that serves fewer sizes
MAX_PACKED_COST = 480  # of all the lanes, whose code is repeated; a large kernel may have 3 times that
LONG_NEST = 512  # turns of a reduction, from which it takes long to wait for its loads one by one
SHORT_LOOP = 32  # turns, up to which a large kernel has its extent in the code
MAX_SLAB = 16  # terms of a product
SLAB_BYTES = 64  # of one line in a slab
STAGING_COST = 16  # of bringing an element into shared memory, in multiplications
LEAST_PART = 256  # terms of a product that repay storing their sum


def _cost(ops: Sequence[Op]) -> int:
    return sum(op.primitive.cost for op in ops if op.primitive)


def _lines_of_warp(load: Op, loops: Sequence[Loop]) -> int:
    """Those that it reads in the first turns of some loops, as far as its strides tell."""
    offsets = [0]
    for axis, _ in reversed(loops):
        step = load.at.coefficient(axis) * load.dtype.itemsize
        offsets = [k * step + x for k in range(min(axis.extent or 1, WARP)) for x in offsets][:WARP]
    return len({abs(offset) // LINE_BYTES for offset in offsets})


class Tuning:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.free = free_axes(kernel.ops)
        self.ops = list(zip(kernel.ops, self.free, strict=True))
        self.parallel = frozenset(loop.axis for loop in kernel.loops)
        self.is_large = turns(kernel.loops) * max([turns(op.loops) for op in kernel.ops], default=1) >= LARGE
        self._max_cost = MAX_PACKED_COST * (3 if self.is_large else 1)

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
        return (
            self._full_rows(self._loops(rows), [*nests, self._loops(self.parallel - rows)]) if nests else TeamShape(1)
        )

    def _full_rows(self, rows: tuple[Loop, ...], nests: Sequence[tuple[Loop, ...]]) -> TeamShape:
        """A block takes all the columns of a narrow table. Blocks that split a row would fetch its lines twice."""
        team, threads = self.team(rows, nests), self.target.threads
        width = rows[-1].axis.extent if team.spacing > 1 else 0
        is_long = max(map(turns, nests)) >= LEAST_SHARE * threads // max(width, 1)
        if self.is_large and is_long and 1 < width <= threads // 2 and width % WARP:
            return TeamShape(threads // width, width)
        return team

    def team(self, rows: tuple[Loop, ...], nests: Sequence[tuple[Loop, ...]]) -> TeamShape:
        """Neighbouring threads are in one team, or in neighbouring teams, whichever reads neighbouring memory."""
        count, length, threads = turns(rows), max(map(turns, nests)), self.target.threads
        is_across = bool(rows) and sum(self._leaning(rows, nest) for nest in nests if nest) > 0
        beside = WARP if count * length >= LARGE else SECTOR  # larger teams, where few blocks would have long work
        largest = max(threads // min(beside, 1 << (count - 1).bit_length()), 1) if is_across else threads
        share = length if is_across else USUAL_SHARE
        size = 1
        while size < largest and length > size * (LEAST_SHARE if count * size < BUSY else share):
            size *= 2
        return TeamShape(size, threads // size if is_across else 1)

    def _leaning(self, rows: tuple[Loop, ...], nest: tuple[Loop, ...]) -> int:
        """How many fewer lines a warp reads if its threads are in neighbouring rows, and not within one. A tie is 1."""
        axes = {loop.axis for loop in nest}
        loads = [op for op, free in self.ops if op.kind == "load" and not axes.isdisjoint(free)]
        gain = sum(_lines_of_warp(op, (*rows, *nest)) - _lines_of_warp(op, rows) for op in loads)
        return gain or int(any(op.at.coefficient(rows[-1].axis) for op in loads))

    def short_axes(self, shared: Collection[tuple[Loop, ...]]) -> list[Axis]:
        """Those of a large kernel's reductions that one thread takes whole, and that are best unrolled."""
        nests = [op.loops for op in self.kernel.ops if op.loops not in shared] if self.is_large else []
        loops = dict.fromkeys(loop for nest in nests for loop in nest if loop.axis.extent <= SHORT_LOOP)
        return [loop.axis for loop in loops if loop == loop_over(loop.axis)]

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

        while lanes > 1 and not (lanes * _cost(varying) <= self._max_cost and all(fits(x) for _, x in accesses)):
            lanes //= 2
        if lanes == 1 or (axis.extent < lanes and len(self.parallel) > 1):
            return {}
        steps = [n for _, index in accesses for atom, n in index.terms if isinstance(atom, Lookup)]
        steps += [n for stop in loop.stops for n in (stop.constant, *(factor for _, factor in stop.terms))]
        return {axis: Lanes(lanes, "whole pack" if self.is_large and not any(n % lanes for n in steps) else "pack")}

    def shared_lanes(self, loops: tuple[Loop, ...]) -> dict[Axis, Lanes]:
        """For a nest that threads share. In a large kernel, one load at a time would leave memory idle."""
        packs = self.packs(loops[-1]) if loops else {}
        if packs or not loops:
            return packs
        last = loops[-1].axis
        if not self.is_large and (last in self.parallel or turns(loops) < LONG_NEST):
            return {}
        # Near rows of a stencil share what they load, and what depends on the column is computed once.
        axis = next((x.axis for x in reversed(loops[:-1]) if x.axis.extent >= 4 * SINGLE_LANES), last)
        varying, lanes = self._varying(axis), SINGLE_LANES
        widths = [op.dtype.itemsize for op in varying if op.kind == "load"]
        while lanes > 1 and (lanes * _cost(varying) > self._max_cost or lanes * len(widths) > MAX_LOADS_UNDER_WAY):
            lanes //= 2
        if lanes == 1 or axis.extent < 4 * lanes or any(op.loops for op in varying):
            return {}
        if axis != last and last.extent >= WARP:
            return {axis: Lanes(lanes, "near")}
        return {} if self.is_large and sum(widths) >= ENOUGH_BYTES else {axis: Lanes(lanes, "far")}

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
        (outer, stops), size = loops[0], self._full_rows(self.kernel.loops, [loops]).size
        if len(stops) > 1 or results * size >= BUSY or turns(loops) <= size * SPLIT_SHARE:  # two stops: a block
            return None
        # The last wave of blocks is partial. More waves make that matter less, while each block has work enough.
        options = (2, USUAL_SHARE), (8, SPLIT_SHARE)
        parts = max(min(-(-waves * BUSY // (results * size)), turns(loops) // (size * n)) for waves, n in options)
        grain = 1 if len(loops) > 1 else WARP  # so that blocks stay aligned
        block = -(-outer.extent // (parts * grain)) * grain
        return block if block < outer.extent else None
