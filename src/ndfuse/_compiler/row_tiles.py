"""Chains around a wide and shallow matrix product, such as scores or distances, that later kernels take row by row.

A *wide* buffer has the product's size. It is never stored if every kernel that touches it can work on a tile of its
rows. Kernels that must wait for other work, as those of a backward pass do, form a second chain, which computes the
wide values again. A product over the rows adds up the tiles' shares.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from heapq import heapify, heappop, heappush
from math import prod
from typing import NamedTuple

from ndfuse._compiler.chains import Chain, Stage, Strip, by_rows, counter, placed
from ndfuse._compiler.hidden_columns import skip_hidden_columns
from ndfuse._compiler.ir import Kernel, Op, Store, axes_of, looked_up, pruned, renumbered
from ndfuse._compiler.loops import shifted
from ndfuse._compiler.memory import chain_task, kernel_task
from ndfuse._compiler.repack import LINE
from ndfuse._compiler.tasks import Task
from ndfuse._core.dtypes import HALF
from ndfuse._ir.index import Index, combine, of
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.arithmetic import ADD

MIN_WIDE_BYTES = 1 << 22  # where columns are skipped
# Otherwise tiles gain only once a wide buffer outgrows the caches, and a second chain must pay for its product too.
MIN_UNSKIPPED_BYTES = {1: 1 << 24, 2: 1 << 27}  # by the number of chains, of which there are no more
MIN_SIDE = 128
MAX_DEPTH = 256  # of a product in a chain, which packs its other operand again for each tile
HEIGHTS = 258, 192, 144, 96  # the first is a product's own tile
LOW_HEIGHTS, HUGE_BYTES = (72, 48, 24, 12, 6), 1 << 28  # such tiles are slow, and only for saving much memory
HEIGHT_GRAIN = 6  # a product's rows in registers
MIN_DIAGONAL_TILES = 3  # of one matrix, since a diagonal wastes half a tile's height in each row
MIN_TILES = 4  # fewer would leave threads idle
MIN_JOBS = 8  # that threads can take where tiles add to totals; each more part of a matrix needs totals of its own


class _Space(NamedTuple):
    matrices: int
    rows: int
    columns: int

    def has_room_for(self, depth: float) -> bool:
        """Whether a product's operands are small beside a wide buffer."""
        return depth <= MAX_DEPTH and 2 * depth * (self.rows + self.columns) <= self.rows * self.columns


def tile_rows(tasks: list[Task], specs: list[Spec], kept: Collection[int], room: int) -> list[Task]:
    """The tasks, with chains in place of some. `room` is the bytes of scratch memory for a tile."""
    tried: set[int] = set()
    for task in tuple(tasks):
        if (space := _space_of(task, specs)) and tried.isdisjoint(task.writes):
            family = _Family(tasks, specs, kept, space, task)
            tried.update(family.wide)
            count = len(specs)
            if family.wide and (tiled := family.tiled(room)):
                tasks = tiled
                tried.update(k for member in family.stages for k in family.tasks[member].writes)
            else:
                del specs[count:]
    return tasks


def _space_of(task: Task, specs: Sequence[Spec]) -> _Space | None:
    if not (task.kernel and (product := task.kernel.product())):
        return None
    space = _Space(*(loop.axis.extent for loop in task.kernel.loops))
    is_large = min(space[1:]) >= MIN_SIDE and prod(space) * product.dtype.itemsize >= MIN_WIDE_BYTES
    return space if is_large and space.has_room_for(product.loops[0].axis.extent) else None


def _indexes(kernel: Kernel, buffer: int) -> list[Index]:
    loads = [op.at for op in kernel.ops if op.kind == "load" and op.detail == buffer]
    return loads + [store.at for store in kernel.stores if store.buffer == buffer]


class _Family:
    """The tasks that wide buffers join to a product. Tasks are named by their place in the list."""

    def __init__(self, tasks: list[Task], specs: list[Spec], kept: Collection[int], space: _Space, seed: Task) -> None:
        self.tasks, self.specs, self.kept, self.space = tasks, specs, kept, space
        self.makers = {k: turn for turn, task in enumerate(tasks) for k in task.writes}
        self.readers: dict[int, list[int]] = defaultdict(list)
        for turn, task in enumerate(tasks):
            for k in task.reads:
                self.readers[k].append(turn)
        self.stages: dict[int, Stage] = {}
        self.wide: set[int] = set()
        waiting = list(seed.writes)
        while waiting:
            if (k := waiting.pop()) not in self.wide and (found := self._stages_around(k)):
                self.wide.add(k)
                self.stages.update(found)
                waiting += [other for turn in found for other in (*tasks[turn].reads, *tasks[turn].writes)]

    def _stages_around(self, buffer: int) -> dict[int, Stage] | None:
        """The stages of all the tasks that touch a buffer, if it is wide."""
        if buffer in self.kept or buffer not in self.makers or prod(self.specs[buffer].shape) != prod(self.space):
            return None
        if self.specs[buffer].dtype.kind == "b" and self.space.matrices == 1:  # a mask, which is read before a chain
            return None
        found = {}
        for turn in (self.makers[buffer], *self.readers[buffer]):
            options = [self.stages[turn]] if turn in self.stages else self._forms(self.tasks[turn])
            if not (stage := next((x for x in options if self._is_local(x, buffer)), None)):
                return None
            found[turn] = stage
        return found

    def _forms(self, task: Task) -> Iterator[Stage]:
        kernel, (matrices, rows, columns) = task.kernel, self.space
        if not kernel or task.base is not None or kernel.ordered or kernel.carried_axis():
            return
        if not (product := kernel.product()):
            yield from filter(None, [by_rows(kernel, matrices, rows)])
            return
        matrix, *axes = (loop.axis for loop in (*kernel.loops, *product.loops))
        if matrix.extent == matrices and self.space.has_room_for(prod(x.extent for x in axes) / (rows * columns)):
            stages = (Stage(kernel, matrix, axis) for axis in axes if axis.extent == rows)
            yield from (stage for stage in stages if not stage.adds_up or _can_add_up(stage, product))

    def _within_row(self, stage: Stage, buffer: int, at: Index) -> Index | None:
        """The place in the buffer's row, if an access stays within the row that the stage is at."""
        matrices, rows, _ = self.space
        width, rest = divmod(prod(self.specs[buffer].shape), matrices * rows)
        place = combine([(at, 1), (counter(stage.matrix), -rows * width), (of(stage.row), -width)])
        if rest or looked_up(place) or not axes_of([place]).isdisjoint([stage.matrix, stage.row]):
            return None
        low, high = place.bounds()
        return place if low >= 0 and high < width else None

    def _is_local(self, stage: Stage, buffer: int) -> bool:
        return all(self._within_row(stage, buffer, at) is not None for at in _indexes(stage.kernel, buffer))

    def _phases(self) -> dict[int, int]:
        """For each stage, how often its inputs have had to wait for all the tiles of an earlier one.

        Light tasks between two stages, such as the reciprocal of a row's sum, become stages too.
        """
        phases: dict[int, int] = {}
        levels: dict[int, int] = {}  # of the buffers that come from the family
        for turn, task in enumerate(self.tasks):
            sources, stage = [k for k in task.reads if k in levels], self.stages.get(turn)
            if not (stage or sources):
                continue
            level = max((levels[k] for k in sources), default=0)
            latest = [k for k in sources if levels[k] == level]
            makers = [self.stages.get(self.makers[k]) for k in latest]
            is_ready = all(x and not x.adds_up and self._is_local(x, k) for x, k in zip(makers, latest, strict=True))
            if not stage and is_ready and task.kernel and not task.kernel.product():
                stage = next(self._forms(task), None)
            is_ready = is_ready and all(stage and self._is_local(stage, k) for k in latest)
            if stage and (is_ready or turn in self.stages):
                level += not is_ready
                self.stages[turn], phases[turn] = stage, level
            levels.update(dict.fromkeys(task.writes, level))
        return phases

    def _members(self) -> dict[int, dict[int, Stage]]:
        """The stages of each chain, under the place of its first task with a result that is not wide."""
        ends = [turn for turn in sorted(self.stages) if not self.wide.issuperset(self.tasks[turn].writes)]
        phases, chains = self._phases(), {}
        for phase in sorted({phases[turn] for turn in ends}):
            own = [turn for turn in ends if phases[turn] == phase]
            wanted = {k for turn in own for k in self.tasks[turn].writes if k not in self.wide}
            stages = {}
            for turn in sorted(self.stages, reverse=True):
                stage, is_own = self.stages[turn], phases[turn] == phase
                needed = wanted.intersection(self.tasks[turn].writes, *([] if is_own else [self.wide]))
                if needed:
                    needed.update(k for k in self.tasks[turn].writes if is_own and k not in self.wide)
                    stores = tuple(store for store in stage.kernel.stores if store.buffer in needed)
                    stages[turn] = stage._replace(kernel=pruned(stage.kernel._replace(stores=stores)))
                    wanted |= stages[turn].kernel.reads()
            chains[own[0]] = dict(reversed(stages.items()))
        return chains

    def tiled(self, room: int) -> list[Task] | None:
        chains = self._members()
        if len(chains) not in MIN_UNSKIPPED_BYTES:
            return None
        used = {turn for stages in chains.values() for turn in stages}
        ranked = [(turn, task) for turn, task in enumerate(self.tasks) if turn not in used]
        for rank, stages in chains.items():
            others = (x for other, members in chains.items() if other != rank for x in members.values())
            outside = set(self.kept).union(*(x.kernel.reads() for x in others), *(task.reads for _, task in ranked))
            least = MIN_UNSKIPPED_BYTES[len(chains)]
            if not (tasks := self._chain_tasks(list(stages.values()), outside - self.wide, room, least)):
                return None
            ranked += [(rank, task) for task in tasks]
        return in_dependency_order(ranked)

    def _chain_tasks(self, stages: list[Stage], outside: set[int], room: int, least: int) -> list[Task] | None:
        """A chain, with the tasks that prepare for it and those that finish its totals. None if it would not pay."""
        specs, (matrices, rows, columns) = self.specs, self.space
        inner = [k for stage in stages if not stage.adds_up for k in stage.writes() if k not in outside]
        inner = [k for k in inner if all(self._is_local(stage, k) for stage in stages)]
        pitches = {k: _pitch(prod(specs[k].shape) // (matrices * rows), specs[k].dtype.itemsize) for k in inner}
        stages = [self._on_strips(stage, pitches) for stage in stages]
        strips = {k: Strip(pitch * specs[k].dtype.itemsize) for k, pitch in pitches.items()}
        chain, before = Chain(tuple(stages), matrices, rows, 0, 0, strips, {}), list[Kernel]()
        chain, before = skip_hidden_columns(chain, columns, self.wide, specs) or (chain, before)
        nbytes = max(specs[k].nbytes for k in self.wide)
        if not chain.skipping and nbytes < least:
            return None
        fewest = MIN_DIAGONAL_TILES if chain.skipping and chain.skipping.strides[1] else 1
        for most in HEIGHTS + LOW_HEIGHTS * (nbytes >= HUGE_BYTES):
            tiles = max(-(-rows // most), fewest)
            height = -(-rows // (tiles * HEIGHT_GRAIN)) * HEIGHT_GRAIN
            strips, size = placed(chain.in_order(), chain.strips, height)
            if size + height <= room:
                break
        else:
            return None
        if chain.skipping:
            strips[chain.skipping.flags] = Strip(1, offset=size)
        parts = -(-rows // height)
        if matrices * parts < MIN_TILES:
            return None
        if any(stage.adds_up for stage in stages):
            parts = min(parts, -(-MIN_JOBS // matrices))
        stages, totals, after = [], {}, []
        for stage in chain.stages:
            if stage.adds_up:
                kernel, finish = _split_total(stage.kernel, parts, specs)
                stage = stage._replace(kernel=kernel)
                totals[kernel.stores[0].buffer] = specs[kernel.stores[0].buffer].nbytes // (matrices * parts)
                after += finish
            stages.append(stage)
        chain = chain._replace(stages=tuple(stages), height=height, parts=parts, strips=strips, totals=totals)
        return [*map(kernel_task, before), chain_task(chain), *map(kernel_task, after)]

    def _on_strips(self, stage: Stage, pitches: dict[int, int]) -> Stage:
        """A strip has a pitch of its own."""
        row = combine([(counter(stage.matrix), self.space.rows), (of(stage.row), 1)])

        def moved(buffer: int, at: Index) -> Index:
            place = self._within_row(stage, buffer, at) if buffer in pitches else None
            return at if place is None else combine([(row, pitches[buffer]), (place, 1)])

        kernel = stage.kernel
        ops = tuple(op._replace(at=moved(op.detail, op.at)) if op.kind == "load" else op for op in kernel.ops)
        stores = tuple(store._replace(at=moved(store.buffer, store.at)) for store in kernel.stores)
        return stage._replace(kernel=kernel._replace(ops=ops, stores=stores))


def _pitch(width: int, itemsize: int) -> int:
    """Long rows are an odd number of cache lines apart, so that a column's do not compete for a few sets."""
    lines = -(-width * itemsize // LINE)
    return (lines | 1) * LINE // itemsize if lines > 4 else width


def _can_add_up(stage: Stage, product: Op) -> bool:
    """A tile's terms are reached by moving each operand's address, so they must be evenly spaced.

    A total of half floats would be rounded for each tile.
    """
    left, right = (stage.kernel.ops[k] for k in product.args)
    others = (of(atom) for load in (left, right) for atom, _ in load.at.terms if atom != stage.row)
    return left.detail != right.detail and product.dtype not in HALF and stage.row not in axes_of(others)


def _split_total(kernel: Kernel, parts: int, specs: list[Spec]) -> tuple[Kernel, list[Kernel]]:
    """A kernel that adds a product to one part's total, and one that does any other work on the sum of the parts."""
    (position,) = (k for k, op in enumerate(kernel.ops) if op.kind == "product")
    product, (matrix, row, column) = kernel.ops[position], (loop.axis for loop in kernel.loops)
    size, dtype = row.extent * column.extent, product.dtype
    cell = combine([(of(row), column.extent), (of(column), 1)])
    first, total = combine([(counter(matrix), parts * size), (cell, 1)]), kernel.stores[0].buffer
    is_result = parts == 1 and kernel.stores == (Store(total, first, position),)
    if not is_result:
        total = len(specs)
        specs.append(Spec((matrix.extent * parts * size,), dtype))

    so_far = Op("load", dtype, detail=total, at=cell)
    ops = *(kernel.ops[k] for k in product.args), product._replace(args=(0, 1)), so_far
    adding = Kernel(kernel.loops, (*ops, Op("apply", dtype, (3, 2), ADD, ())), (Store(total, cell, 4),))
    if is_result:
        return adding, []

    front = [so_far._replace(at=first)]
    for part in range(1, parts):
        front += so_far._replace(at=first.plus(part * size)), Op("apply", dtype, (len(front) - 1, len(front)), ADD, ())
    rest = shifted(kernel, front)
    moved = {k: k for k in range(len(rest.ops))} | {len(front) + position: len(front) - 1}
    return adding, [pruned(renumbered(rest, moved))]


def in_dependency_order(ranked: list[tuple[int, Task]]) -> list[Task]:
    """The tasks by rank, as far as their dependencies allow."""
    makers = {k: number for number, (_, task) in enumerate(ranked) for k in task.writes}
    waiting = [{makers[k] for k in task.reads if k in makers} for _, task in ranked]
    readers = defaultdict(list)
    for number, earlier in enumerate(waiting):
        for maker in earlier:
            readers[maker].append(number)
    ready = [(rank, number) for number, (rank, _) in enumerate(ranked) if not waiting[number]]
    heapify(ready)
    ordered = []
    while ready:
        _, number = heappop(ready)
        ordered.append(ranked[number][1])
        for reader in readers[number]:
            waiting[reader].remove(number)
            if not waiting[reader]:
                heappush(ready, (ranked[reader][0], reader))
    assert len(ordered) == len(ranked), "a chain waits for its own results"
    return ordered
