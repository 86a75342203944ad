"""Chains of light kernels that read a few rows around their own, as the steps of a stencil loop do.

Neighbouring tiles both compute the rows between them, with the same operations, so no bit of a result changes.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ndfuse._compiler.chains import Chain, Stage, Strip, by_rows, counter, placed
from ndfuse._compiler.ir import Kernel, Op, Store, looked_up, loop_over
from ndfuse._compiler.memory import chain_task
from ndfuse._compiler.tasks import Task
from ndfuse._ir.index import Axis, Index, combine, of
from ndfuse._ir.primitive import Spec

MIN_BYTES = 1 << 24  # of a buffer; two smaller ones stay in the last cache from step to step
MIN_ROW = 128  # elements; shorter rows gain more from being joined
MAX_COST = 24  # simple instructions for each buffer that a kernel touches; with more, it does not wait for memory
MAX_STAGES = 10
ROWS_PER_HALO_ROW = 6  # of a tile, so that a twelfth of the work is done twice
STRIP_BYTES = 1 << 17  # where the halo allows so little, two strips stay in the second cache
MIN_TILES = 16


def tile_stencils(tasks: list[Task], specs: list[Spec], kept: Collection[int], room: int) -> list[Task]:
    """The tasks, with chains in place of some runs of them. `room` is the bytes of scratch memory for a tile."""
    stages = [_as_stage(task, specs) for task in tasks]
    last_reader = {k: turn for turn, task in enumerate(tasks) for k in task.reads}
    tiled, start = [], 0
    while start < len(tasks):
        run: list[Stage] = []
        best, length = tasks[start], 1
        specs_of_best: list[Spec] = []
        for stage in stages[start : start + MAX_STAGES]:
            if stage is None:
                break
            run.append(stage)
            written = (k for member in run for k in member.writes())
            inner = {k for k in written if k not in kept and last_reader.get(k, len(tasks)) < start + len(run)}
            added: list[Spec] = []
            if _gains(run, inner) and (chain := _chain(run, inner, specs, added, room)):
                best, length, specs_of_best = chain_task(chain), len(run), added
        tiled.append(best)
        specs += specs_of_best
        start += length
    return tiled


def _gains(run: Sequence[Stage], inner: Collection[int]) -> bool:
    """A chain's results cannot take over its inputs, so most of what it writes must stay inside, with no bystander."""
    written = {k for stage in run for k in stage.writes()}
    passed = written.intersection(k for stage in run for k in stage.kernel.reads())
    are_joined = not any(passed.isdisjoint([*stage.kernel.reads(), *stage.writes()]) for stage in run)
    return are_joined and 2 * len(inner) >= len(written)


def _as_stage(task: Task, specs: Sequence[Spec]) -> Stage | None:
    """The kernel, if it is light and streams through memory, with the first long axis of its result as its rows."""
    kernel = task.kernel
    if not kernel or task.base is not None or kernel.ordered or max(specs[k].nbytes for k in task.writes) < MIN_BYTES:
        return None
    if len(kernel.nests()) > 1 or kernel.carried_axis() or any(map(looked_up, kernel.indexes())):
        return None
    inner, cost = kernel.loops[-1].axis, sum(op.primitive.cost for op in kernel.ops if op.primitive)
    is_dense = all(abs(index.coefficient(inner)) <= 1 for index in kernel.indexes())
    if inner.extent < MIN_ROW or not is_dense or cost > MAX_COST * (len(task.reads) + len(task.writes)):
        return None
    if len(kernel.loops) > 1:
        return Stage(kernel, None, kernel.loops[0].axis)
    return by_rows(kernel, 1, next(n for n in specs[task.writes[0]].shape if n > 1))


def _rows_reached(stage: Stage, at: Index, width: int) -> tuple[int, int]:
    """The first and last row of a buffer that an access may touch, counted from the stage's own."""
    low, high = combine([(at, 1), (of(stage.row), -width)]).bounds()
    return low // width, high // width


def _chain(
    run: Sequence[Stage], inner: Collection[int], specs: Sequence[Spec], added: list[Spec], room: int
) -> Chain | None:
    """`inner` are the buffers that only the run reads. New ones are `added`, and numbered after the `specs`."""
    widths = {store.buffer: store.at.coefficient(stage.row) for stage in run for store in stage.kernel.stores}
    if min(widths.values()) < 1:
        return None
    halos: dict[int, tuple[int, int]] = {}  # the rows of each buffer that later stages read
    names: dict[int, int] = {}  # of their strips
    stages, strips, copies = list[Stage](), {}, []
    for stage in reversed(run):
        kernel = stage.kernel
        if any(_rows_reached(stage, x.at, widths[x.buffer]) != (0, 0) for x in kernel.stores):
            return None
        before, after = halo = _hull(*(halos.get(k, (0, 0)) for k in stage.writes()))
        for k in stage.writes():
            if k in inner or halo != (0, 0):
                names[k] = k if k in inner else len(specs) + len(added)
                strips[names[k]] = Strip(widths[k] * specs[k].dtype.itemsize, halo)
            if names.get(k, k) != k:  # a row of a result is stored by one thread alone
                added.append(specs[k])
                copies.append(len(stages))
                stages.append(_copy(names[k], k, stage.row.extent, widths[k], specs[k]))
        stages.append(stage._replace(halo=halo))
        for load in (op for op in kernel.ops if op.kind == "load" and op.detail in widths):
            first, last = _rows_reached(stage, load.at, widths[load.detail])
            halos[load.detail] = _hull(halos.get(load.detail, (0, 0)), (before + first, after + last))
    stages = [stage if k in copies else _renamed(stage, names) for k, stage in enumerate(stages)][::-1]
    rows, (before, after) = max(stage.row.extent for stage in stages), _hull(*halos.values())
    height = max(ROWS_PER_HALO_ROW * (after - before), STRIP_BYTES // max(x.row_bytes for x in strips.values()), 1)
    strips, size = placed(stages, strips, height, slides=True)
    if size > room or height * MIN_TILES > rows:
        return None
    return Chain(tuple(stages), 1, rows, height, -(-rows // height), strips, {})


def _copy(source: int, target: int, rows: int, width: int, spec: Spec) -> Stage:
    row, column = Axis(0, rows), Axis(1, width)
    at, loops = combine([(of(row), width), (counter(column), 1)]), (row, column)[: 1 + (width > 1)]
    load = Op("load", spec.dtype, detail=source, at=at)
    return Stage(Kernel(tuple(map(loop_over, loops)), (load,), (Store(target, at, 0),)), None, row)


def _renamed(stage: Stage, names: Mapping[int, int]) -> Stage:
    kernel = stage.kernel
    ops = tuple(op._replace(detail=names.get(op.detail, op.detail)) if op.kind == "load" else op for op in kernel.ops)
    stores = tuple(store._replace(buffer=names.get(store.buffer, store.buffer)) for store in kernel.stores)
    return stage._replace(kernel=kernel._replace(ops=ops, stores=stores))


def _hull(*halos: tuple[int, int]) -> tuple[int, int]:
    return min(0, *(before for before, _ in halos)), max(0, *(after for _, after in halos))
