"""Chains that multiply a large matrix by vectors from both sides, as `(a @ x - y) @ a` does, and read it only once.

Such products wait for memory. A tile of rows is still in cache when the second comes to it, which adds up the tiles'
shares. The vectors are small beside the matrix, and are stored whole.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ndfuse._compiler.chains import Chain, Stage
from ndfuse._compiler.ir import Kernel, Op, Store, pruned
from ndfuse._compiler.loops import split_reduction
from ndfuse._compiler.memory import chain_task, kernel_task
from ndfuse._compiler.row_tiles import in_dependency_order
from ndfuse._compiler.tasks import Task
from ndfuse._core.dtypes import FLOAT32, FLOAT64
from ndfuse._ir.index import of
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.arithmetic import ADD

MIN_MATRIX_BYTES = 1 << 25  # a smaller matrix is still in the last cache when a second product starts
TILE_BYTES = 1 << 19
MIN_HEIGHT = 8  # with fewer rows, adding to the total would be much of a tile's work
MIN_ROW_BYTES, MAX_ROW_BYTES = 1 << 7, 1 << 18
PARTS = 16  # that threads can take, each with a total of its own


class _Matrix(NamedTuple):
    buffer: int
    rows: int
    row_bytes: int


def _matrix_of(task: Task) -> tuple[_Matrix, Stage] | None:
    """For the product of a vector and a large matrix with dense rows. The stage counts those rows."""
    kernel = task.kernel
    sums = [op for op in kernel.ops if op.loops] if kernel and task.base is None and not kernel.ordered else []
    if not kernel or len(sums) != 1 or len(kernel.loops) != 1 or len(sums[0].loops) != 1 or len(kernel.stores) != 1:
        return None
    (total,), loads = sums, [op for op in kernel.ops if op.kind == "load"]
    is_plain_sum = total.kind == "reduce" and total.primitive is ADD and not total.detail
    if not is_plain_sum or total.dtype not in (FLOAT32, FLOAT64) or len(loads) != len(kernel.reads()):
        return None
    axes = kernel.loops[0].axis, total.loops[0].axis
    if any(op.guards or any(atom not in axes for atom, _ in op.at.terms) for op in loads):
        return None
    for load, (row, column) in product(loads, (axes, axes[::-1])):
        row_bytes = column.extent * load.dtype.itemsize
        is_large = MIN_ROW_BYTES <= row_bytes <= MAX_ROW_BYTES and row.extent * row_bytes >= MIN_MATRIX_BYTES
        if is_large and load.at.coefficient(column) == 1 and load.at.coefficient(row) >= column.extent:
            return _Matrix(load.detail, row.extent, row_bytes), Stage(kernel, None, row)
    return None


def _ancestors(tasks: Sequence[Task]) -> list[set[int]]:
    """For each task, the turns of those that it waits for, and its own."""
    makers: dict[int, set[int]] = {}
    found = []
    for turn, task in enumerate(tasks):
        found.append({turn}.union(*(makers.get(k, ()) for k in task.reads)))
        makers.update(dict.fromkeys(task.writes, found[-1]))
    return found


def _elementwise_stage(task: Task, rows: int) -> Stage | None:
    kernel = task.kernel
    if not kernel or task.base is not None or kernel.ordered or kernel.carried_axis() or len(kernel.nests()) > 1:
        return None
    return Stage(kernel, None, kernel.loops[0].axis) if [x.axis.extent for x in kernel.loops] == [rows] else None


def _keep_to_their_rows(stages: Sequence[Stage]) -> bool:
    """Whether each stage needs only the tile's own elements of what the others store."""
    stores = [(x.row, store) for x in stages if not x.adds_up for store in x.kernel.stores]
    made = {store.buffer for _, store in stores}
    loads = [(x.row, op) for x in stages for op in x.kernel.ops if op.kind == "load" and op.detail in made]
    return all(store.at == of(row) for row, store in stores) and all(load.at == of(row) for row, load in loads)


def _chained(stages: Mapping[int, Stage], matrix: _Matrix, specs: list[Spec]) -> list[Task]:
    """The chain, and the task that adds up its parts. The last stage is the product down the columns."""
    *first, last = stages.values()
    kernel, total = last.kernel, len(specs)
    (position,) = (k for k, op in enumerate(kernel.ops) if op.loops)
    partial, finish = split_reduction(kernel, position, -(-matrix.rows // PARTS), total)
    parts, (column, _), dtype = partial.loops[0].axis.extent, kernel.loops[0], kernel.ops[position].dtype
    specs.append(Spec((parts * column.extent,), dtype))
    count = len(kernel.ops)
    adding = Op("load", dtype, detail=total, at=of(column)), Op("apply", dtype, (count, position), ADD, ())
    kernel = pruned(Kernel(kernel.loops, kernel.ops + adding, (Store(total, of(column), count + 1),)))
    height, totals = max(TILE_BYTES // matrix.row_bytes, MIN_HEIGHT), {total: column.extent * dtype.itemsize}
    chain = Chain((*first, last._replace(kernel=kernel)), 1, matrix.rows, height, parts, {}, totals)
    return [chain_task(chain), kernel_task(finish)]


def tile_matrices(tasks: list[Task], specs: list[Spec]) -> list[Task]:
    """The tasks, with a chain in place of each such pair of products and of the work between them."""
    found = {turn: x for turn, task in enumerate(tasks) if (x := _matrix_of(task))}
    ancestors = _ancestors(tasks) if len(found) > 1 else []
    for (first, (matrix, along)), (last, (other, down)) in product(found.items(), repeat=2):
        if along.adds_up or not down.adds_up or matrix != other or last in ancestors[first]:
            continue
        between = [turn for turn in sorted(ancestors[last] - {first, last}) if first in ancestors[turn]]
        middle = {turn: stage for turn in between if (stage := _elementwise_stage(tasks[turn], matrix.rows))}
        stages = {first: along, **middle, last: down}
        if len(middle) == len(between) and _keep_to_their_rows(list(stages.values())):
            ranked = [(turn, task) for turn, task in enumerate(tasks) if turn not in stages]
            ranked += [(min(stages), task) for task in _chained(stages, matrix, specs)]
            return tile_matrices(in_dependency_order(ranked), specs)
    return tasks
