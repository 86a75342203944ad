"""From a kernel to the work of a GPU: choose a schedule, and make the kernel generic."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ndfuse._backends.gpu.c import Unit
from ndfuse._backends.gpu.emit import Emitter, Lanes
from ndfuse._backends.gpu.product import PATCH, ProductTiles
from ndfuse._backends.gpu.scatter import COLLECTED, AtomicSum, LastWriter, OrderedFold
from ndfuse._backends.gpu.schedules import TILE, Schedule, Teams, TeamScan, Threads, Tiles
from ndfuse._backends.gpu.sorted_scatter import CHUNK, DIGIT_BITS, DIGITS, SortedFold
from ndfuse._backends.gpu.target import Target
from ndfuse._backends.gpu.tuning import BUSY, Tuning
from ndfuse._backends.gpu.work import Pass, Signature, Work
from ndfuse._compiler.generic import generalized
from ndfuse._compiler.ir import Kernel, Loop, Op
from ndfuse._compiler.loops import turns
from ndfuse._core import dtypes
from ndfuse._core.dtypes import INT32, INT64, DType
from ndfuse._ir.index import Axis, Index, Lookup, of
from ndfuse._ir.primitives.arithmetic import ADD, MULTIPLY
from ndfuse._ir.primitives.reduction import IDENTITIES

MAX_BLOCKS = 1 << 16  # for a loop that strides over the grid
MAX_SHORT_TURNS = 1 << 30  # leaves room for a counter to pass its stop
SERIAL_SCATTER = 16  # turns that are not worth three passes
SORTED_SCATTER = 8192  # turns from which one thread looking through them all would take longer than a sort
COPIED_ELEMENTS = 1 << 17  # in all the copies of a scatter's target, which stay in the second cache
MAX_SORTING_BLOCKS = 256  # each of which reads the counts of all
ORDERED_SCAN = 4096  # float sums and products up to this length round as NumPy's do
ORDERED_SCAN_TURNS = 1 << 16  # of all the rows; in a larger scan, a thread for each row leaves the device idle
SHORT_SCAN = 64  # turns, which a team would hardly take sooner
SCAN_LANES = 4
MAX_CHUNKS = 512


@dataclass(frozen=True)
class KernelCode:
    """The last `settings` of the numbers belong to the schedule. The `extents` of some short loops are in the code."""

    kernel: Kernel
    schedule: Schedule
    lanes: tuple[tuple[Axis, Lanes], ...]
    signature: Signature
    settings: int
    extents: tuple[tuple[Axis, int], ...]

    @property
    def entries(self) -> tuple[str, ...]:
        return self.schedule.entries

    def text(self, target: Target) -> str:
        unit, count = Unit(target, self.signature), self.signature.numbers
        for entry in self.entries:
            with unit.entry(entry) as f:
                settings = [f.number(k) for k in range(count - self.settings, count)]
                self.schedule.write(entry, Emitter(f, self.kernel, dict(self.lanes), dict(self.extents), settings))
        return str(unit)


class _Choice(NamedTuple):
    schedule: Schedule
    blocks: tuple[int, ...]  # for each entry point, which does not run if it has none
    lanes: dict[Axis, Lanes]
    team_rows: frozenset[Axis] | None = None
    settings: tuple[int, ...] = ()
    scratch: tuple[tuple[int, DType], ...] = ()
    order: tuple[str, ...] = ()  # of the passes, if that is not each entry point once


def lowered(kernel: Kernel, target: Target, *, in_place: bool) -> Work:
    tuning = Tuning(kernel, target)
    choice = _choose(tuning)
    generic = generalized(tuning.compensated(choice.team_rows))
    ops, stores, numbers = generic.kernel.ops, generic.kernel.stores, (*generic.numbers, *choice.settings)
    buffers = {op.detail: op.dtype for op in ops if op.kind == "load"} | {s.buffer: ops[s.value].dtype for s in stores}
    signature = Signature(
        buffers=tuple(buffers[k] for k in range(len(buffers))),
        written=frozenset(store.buffer for store in stores),
        scratch=tuple(dtype for _, dtype in choice.scratch),
        scalars=tuple({op.detail: op.dtype for op in ops if op.kind == "scalar"}.values()),
        numbers=max(len(numbers), 1),
        index_dtype=_index_dtype(kernel, numbers),
        may_alias=in_place,
    )
    lanes, shared = dict(choice.lanes), [] if choice.team_rows is None else tuning.shared_nests(choice.team_rows)
    for nest in dict.fromkeys(op.loops for op in kernel.ops if op.kind == "reduce"):
        lanes |= tuning.shared_lanes(nest) if nest in shared else tuning.packs(nest[-1])
    generic_lanes = tuple(sorted((generic.axes[axis], x) for axis, x in lanes.items()))
    extents = tuple(sorted((generic.axes[axis], axis.extent) for axis in tuning.short_axes(shared)))
    code = KernelCode(generic.kernel, choice.schedule, generic_lanes, signature, len(choice.settings), extents)
    blocks = dict(zip(code.entries, choice.blocks, strict=True))
    passes = tuple(Pass(entry, blocks[entry]) for entry in choice.order or code.entries if blocks[entry])
    return Work(code, passes, numbers or (0,), generic.buffers, generic.scalars, tuple(n for n, _ in choice.scratch))


def _choose(tuning: Tuning) -> _Choice:
    kernel = tuning.kernel
    if product := kernel.product():
        return _product(tuning, product)
    return _scatter(tuning) if kernel.ordered else _scan(tuning) if kernel.carried_axis() else _parallel(tuning)


def _without_lookups(index: Index) -> Index:
    return Index(index.constant, tuple(term for term in index.terms if not isinstance(term[0], Lookup)))


def _index_dtype(kernel: Kernel, numbers: tuple[int, ...]) -> DType:
    """int32, if it holds every counter and every partial sum of an index."""
    parts = (_without_lookups(part) for index in kernel.indexes() for part in index.parts())
    sums = [abs(p.constant) + sum(abs(n) * max(map(abs, of(atom).bounds())) for atom, n in p.terms) for p in parts]
    is_short = max(map(turns, kernel.nests())) <= MAX_SHORT_TURNS and max([*sums, *map(abs, numbers)]) < 2**31
    return INT32 if is_short else INT64


def _threads(tuning: Tuning, rows: frozenset[Axis]) -> _Choice:
    places, shared, last = _rows_of(tuning, rows)
    lanes = tuning.shared_lanes(shared) if rows == tuning.parallel else tuning.packs(last[0])
    count = prod(-(-axis.extent // lanes.get(axis, Lanes(1)).turns) for axis, _ in shared)
    return _Choice(Threads(places), (_grid(count, tuning.target),), lanes)


def _grid(count: int, target: Target) -> int:
    return min(-(-count // target.threads), MAX_BLOCKS)


def _rows_of(tuning: Tuning, rows: frozenset[Axis]) -> tuple[tuple[int, ...], tuple[Loop, ...], tuple[Loop, ...]]:
    """The places of the rows' loops, those loops, and the loop that then runs innermost, if there is any."""
    loops = tuning.kernel.loops
    places = tuple(k for k, loop in enumerate(loops) if loop.axis in rows)
    inner = tuple(loop for loop in loops if loop.axis not in rows)
    return places, tuple(loops[k] for k in places), (inner or loops)[-1:]


def _parallel(tuning: Tuning) -> _Choice:
    loops = tuning.kernel.loops
    if transposition := tuning.transposition():
        square = transposition[0], len(loops) - 1
        tiles = prod(-(-axis.extent // (TILE if k in square else 1)) for k, (axis, _) in enumerate(loops))
        return _Choice(Tiles(*transposition), (tiles,), {})
    rows = tuning.rows()
    team = tuning.row_team(rows)
    if team.size == 1:
        return _threads(tuning, rows)
    places, shared, _ = _rows_of(tuning, rows)
    lanes = tuning.shared_lanes(tuple(loop for loop in loops if loop.axis not in rows))
    return _Choice(
        Teams(places, team.spacing == 1), (team.blocks(turns(shared), tuning.target.threads),), lanes, rows, team
    )


def _product(tuning: Tuning, product: Op) -> _Choice:
    batch, row, column = (axis for axis, _ in tuning.kernel.loops)
    tile = tuning.product_tile(product)
    tiles = batch.extent * tile.to_cover(row.extent, column.extent)
    length = tuning.product_part(product, tile, tiles)
    parts, results = -(-turns(product.loops) // length), turns(tuning.kernel.loops)
    settings = (length, *(int(tuning.runs_deep(product, side)) for side in (0, 1)))
    if parts == 1:
        return _Choice(ProductTiles(tile, is_split=False), (tiles,), {column: Lanes(PATCH)}, settings=settings)
    blocks, sums = (
        (tiles * parts, _grid(results, tuning.target)),
        (parts * results, dtypes.compute_dtype(product.dtype)),
    )
    return _Choice(ProductTiles(tile, is_split=True), blocks, {}, settings=settings, scratch=(sums,))


def _scan(tuning: Tuning) -> _Choice:
    kernel, threads = tuning.kernel, tuning.target.threads
    rows, last, op = kernel.loops[:-1], kernel.loops[-1], kernel.ops[kernel.stores[0].value]
    axes, extent, count, team = (
        tuning.parallel - {last.axis},
        last.axis.extent,
        turns(rows),
        tuning.team(rows, [(last,)]),
    )
    rounds = op.primitive in (ADD, MULTIPLY) and dtypes.is_inexact(op.dtype)
    suits_one_thread = count * extent <= ORDERED_SCAN_TURNS or count >= BUSY or extent <= SHORT_SCAN
    is_ordered = rounds and extent <= ORDERED_SCAN and suits_one_thread
    if team.size == 1 or op.primitive not in IDENTITIES or is_ordered:
        return _threads(tuning, axes)
    step = team.size * SCAN_LANES
    wanted = min(-(-BUSY // (count * team.size)), MAX_CHUNKS, -(-extent // (4 * step)))
    length = -(-extent // (wanted * step)) * step
    chunks = -(-extent // length)
    blocks = team.blocks(count * (chunks - 1), threads), team.blocks(count * chunks, threads)
    return _Choice(
        TeamScan(), blocks, {last.axis: Lanes(SCAN_LANES)}, axes, (*team, length), ((count * chunks, op.dtype),)
    )


def _scatter(tuning: Tuning) -> _Choice:
    kernel, target = tuning.kernel, tuning.target
    (store,), count = kernel.stores, turns(kernel.loops)
    dtype, blocks = kernel.ops[store.value].dtype, _grid(count, target)
    is_atomic = dtype.itemsize == 4 or (dtype.itemsize == 8 and target.has_long_atomics)
    if store.combiner is ADD and dtypes.is_integer(dtype) and is_atomic:
        return _atomic_sum(count, store.at.bounds()[1] + 1, dtype, target)
    if not SERIAL_SCATTER < count <= MAX_SHORT_TURNS:
        return _Choice(Threads(()), (1,), {})
    elements = (store.at.bounds()[1] + 1, INT32)
    if store.combiner is None:
        return _Choice(LastWriter(), (blocks,) * 3, {}, scratch=(elements,))
    if count >= SORTED_SCATTER:
        return _sorted_scatter(count, elements[0], dtype, store.combiner in IDENTITIES, target)
    return _Choice(OrderedFold(), (blocks,) * 3, {}, scratch=(elements, (count, INT32)))


def _atomic_sum(count: int, elements: int, dtype: DType, target: Target) -> _Choice:
    copies = min(COPIED_ELEMENTS, count // 8) // (elements * COLLECTED) * COLLECTED
    if not copies or count < SORTED_SCATTER:
        return _Choice(AtomicSum(has_copies=False), (_grid(count, target),), {})
    blocks = tuple(_grid(n, target) for n in (copies * elements, count, copies // COLLECTED * elements))
    return _Choice(AtomicSum(True), blocks, {}, settings=(copies, elements), scratch=((copies * elements, dtype),))


def _sorted_scatter(count: int, elements: int, dtype: DType, is_associative: bool, target: Target) -> _Choice:
    rounds, chunks = -(-(elements - 1).bit_length() // DIGIT_BITS), count // CHUNK
    each, sorting = _grid(count, target), min(_grid(-(-count // DIGITS), target), MAX_SORTING_BLOCKS)
    blocks = each, sorting, sorting, _grid(chunks, target) if is_associative else 0, each
    lists = (2 * count, INT32 if elements <= 2**31 else INT64), (2 * count, INT32)
    scratch = *lists, (sorting * DIGITS, INT32), (2, INT32), (max(chunks, 1), dtype)
    order = "aim", *("count", "move") * rounds, "chunks", "fold"
    return _Choice(SortedFold(is_associative), blocks, {}, settings=(rounds,), scratch=scratch, order=order)
