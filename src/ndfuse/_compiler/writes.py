"""Runs of partial writes that one kernel can make together, as when `out[i] = ...` fills an array part by part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from ndfuse._core.layout import Layout
from ndfuse._ir.index import ZERO, Axis, are_apart, of, ravel
from ndfuse._ir.primitives.indirect import UPDATE
from ndfuse._ir.program import Program

MAX_RUN = 12


class WriteRun(NamedTuple):
    positions: tuple[int, ...]  # first to last
    base: int | None  # the value that they start from, unless they leave nothing of it


def write_run(program: Program, last: int, readers: Counter[int], stored: Collection[int]) -> WriteRun:
    """The write at `last`, and those before it to other regions of its shape, whose results nothing else reads."""
    run, regions = [last], [program[last].params[0]]
    base = program[last].inputs[0]
    if program[last].primitive is not UPDATE or regions[0].may_overlap:
        return WriteRun((last,), base)
    while len(run) < MAX_RUN and program[base].primitive is UPDATE and readers[base] == 1 and base not in stored:
        region = program[base].params[0]
        if program[base].demand or region[:2] != regions[0][:2] or not all(_apart(region, other) for other in regions):
            break
        run.append(base)
        regions.append(region)
        base = program[base].inputs[0]
    return WriteRun(tuple(reversed(run)), None if len(run) * regions[0].size == program[last].size else base)


def _apart(first: Layout, second: Layout) -> bool:
    counters = tuple(of(Axis(k, n)) if n > 1 else ZERO for k, n in enumerate(first.shape))
    return are_apart(*(ravel(counters, region.strides, region.offset) for region in (first, second)))
