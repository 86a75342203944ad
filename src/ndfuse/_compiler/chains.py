"""Chains: kernels that one thread runs one after another on a tile of rows, so that what passes between them is small.

The passes in `*_tiles.py` find them. The tiles follow from the shapes alone, and so do the results.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ndfuse._compiler.ir import Kernel, Loop, axes_of, free_axes, loop_over
from ndfuse._compiler.loops import turns, unused_number
from ndfuse._compiler.repack import LINE
from ndfuse._ir.index import ZERO, Atom, Axis, Index, combine, of, unravel

SLIDE_LINES = 4  # more than a row, or loads would wait for stores with the same place in a page


class Stage(NamedTuple):
    """A kernel of a chain. For each tile it runs on one matrix, and on the tile's rows and a `halo` around them.

    If `row` is the axis of a product's terms, the stage adds each tile's share to a total.
    """

    kernel: Kernel
    matrix: Axis | None
    row: Axis
    halo: tuple[int, int] = (0, 0)  # what is added to the tile's first row, and to its last
    columns: frozenset[Axis] = frozenset()  # the loops that stop where the tile's hidden columns begin

    @property
    def adds_up(self) -> bool:
        return all(loop.axis != self.row for loop in self.kernel.loops)

    def writes(self) -> list[int]:
        return list(dict.fromkeys(store.buffer for store in self.kernel.stores))


class Strip(NamedTuple):
    """The rows of a buffer that one tile needs, in the thread's scratch memory."""

    row_bytes: int
    halo: tuple[int, int] = (0, 0)
    offset: int = 0


class Skipping(NamedTuple):
    """A tile first runs on the columns that its rows see, and on at least one more, which stands for all the rest.

    It runs again on all its columns if the check then sets a flag. Stages that add up come after that.
    """

    columns: int
    seen: int  # a buffer of int32: for each row, the number of columns up to the last that it sees
    strides: tuple[int, int]  # of that buffer, for a matrix and for a row
    flags: int  # a strip with a bool for each row
    check: Stage


class Chain(NamedTuple):
    """A thread takes one part of one matrix at a time. Part `p` is the tiles `p`, `p + parts` and so on, in turn."""

    stages: tuple[Stage, ...]
    matrices: int
    rows: int
    height: int  # of a tile
    parts: int
    strips: Mapping[int, Strip]
    totals: Mapping[int, int]  # the buffers that stages add to, with the bytes that each part has to itself
    skipping: Skipping | None = None

    def in_order(self) -> list[Stage]:
        check = [self.skipping.check] if self.skipping else []
        return [*(x for x in self.stages if not x.adds_up), *check, *(x for x in self.stages if x.adds_up)]

    def writes(self) -> list[int]:
        return [k for stage in self.stages for k in stage.writes() if k not in self.strips]

    def reads(self) -> set[int]:
        read = {k for stage in self.in_order() for k in stage.kernel.reads()}
        return read.union([self.skipping.seen] if self.skipping else []).difference(self.strips, self.writes())


def placed(
    stages: Sequence[Stage], strips: Mapping[int, Strip], height: int, *, slides: bool = False
) -> tuple[dict[int, Strip], int]:
    """The strips with their offsets, and the bytes that they take.

    A stage stores over a strip that it has finished with, if it can, since those lines are in the cache. If the stages
    go through their rows strictly in order, a strip `slides`: it starts a row before the one that it replaces.
    """
    last_reader = {k: turn for turn, stage in enumerate(stages) for k in stage.kernel.reads()}
    taken: dict[int, tuple[int, int]] = {}
    found: dict[int, Strip] = {}
    size = 0
    for turn, stage in enumerate(stages):
        for k in (k for k in stage.writes() if k in strips):
            row_bytes, (before, after), _ = strips[k]
            slide = (-(-row_bytes // LINE) + SLIDE_LINES) * LINE if slides else 0
            ended = (x for x in taken if last_reader.get(x) == turn and strips[x].row_bytes == row_bytes)
            fitting = (x for x in ended if (_may_slide(stage, k, x) if slides else _may_overwrite(stage, k, x)))
            if (source := next(fitting, None)) is not None:
                taken[k], offset = taken.pop(source), found[source].offset - slide
            else:
                length, start = (-(-row_bytes * (height + after - before) // LINE) | 1) * LINE, 0
                headroom = slide * (len(stages) - 1 - turn)
                for first, stop in sorted(taken.values()):
                    start = stop if first < start + headroom + length else start
                taken[k], offset = (start, start + headroom + length), start + headroom
            found[k], size = strips[k]._replace(offset=offset), max(size, taken[k][1])
        taken = {k: span for k, span in taken.items() if last_reader.get(k, turn) > turn}
    return found, size


def _may_slide(stage: Stage, result: int, source: int) -> bool:
    """Whether the stage reads the source as fast as it stores the result, and so never goes back to a row."""
    kernel = stage.kernel
    (store, *_), loads = (x for x in kernel.stores if x.buffer == result), (x for x in kernel.ops if x.kind == "load")
    step, itemsize = store.at.coefficient(stage.row), kernel.ops[store.value].dtype.itemsize
    return all((x.at.coefficient(stage.row), x.dtype.itemsize) == (step, itemsize) for x in loads if x.detail == source)


def _may_overwrite(stage: Stage, result: int, source: int) -> bool:
    """Whether each row of the source is read in its own place, or folded before any of it is stored."""
    kernel, parallel = stage.kernel, {loop.axis for loop in stage.kernel.loops}
    free, per_row = free_axes(kernel.ops), {stage.matrix, stage.row}
    if kernel.product() or not all(axes <= per_row for op, axes in zip(kernel.ops, free, strict=True) if op.loops):
        return False
    store, *others = (x for x in kernel.stores if x.buffer == result)
    if others or not axes_of([store.at]) >= parallel - per_row:
        return False
    loads = ((op, free[k]) for k, op in enumerate(kernel.ops) if op.kind == "load" and op.detail == source)
    dtype = kernel.ops[store.value].dtype
    return all(op.dtype == dtype and (op.at == store.at or not axes <= parallel) for op, axes in loads)


def by_rows(kernel: Kernel, matrices: int, rows: int) -> Stage | None:
    """The same turns in the same order, counted by a matrix, a row and a column. Loops of one turn are left out."""
    columns, rest = divmod(turns(kernel.loops), matrices * rows)
    if rest:
        return None
    number = unused_number(kernel)
    matrix, row, column = axes = [Axis(number + k, n) for k, n in enumerate((matrices, rows, columns))]
    flat = combine(zip(map(counter, axes), (rows * columns, columns, 1), strict=True))
    old = [loop.axis for loop in kernel.loops]
    counters: dict[Atom, Index] = dict(zip(old, unravel(flat, tuple(axis.extent for axis in old)), strict=True))

    def renewed(nest: tuple[Loop, ...]) -> tuple[Loop, ...]:
        return tuple(loop_over(x) for x in (matrix, row, column) if x.extent > 1) if nest == kernel.loops else nest

    return Stage(kernel.mapped(lambda at: at.substitute(counters), renewed), matrix if matrices > 1 else None, row)


def counter(axis: Axis | None) -> Index:
    return of(axis) if axis and axis.extent > 1 else ZERO
