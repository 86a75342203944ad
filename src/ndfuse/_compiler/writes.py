"""Runs of partial writes that one kernel can make together, as when `out[i] = ...` fills an array part by part."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.varying import typical
from ndfuse._ir.primitives.indirect import UPDATE
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import ALIAS, INPUT
from ndfuse._ir.program import READ, Instruction, Program

MAX_RUN = 16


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


def planes_at_once(program: Program) -> Program:
    """Make one run of the writes that replace every interleaved plane of an array, as `x[..., k] = f(x[..., k])` do.

    Each would pass over all the array's cache lines, only because the next value is read from its result.
    """
    steps = list(program)
    readers = defaultdict(list)
    for position, instruction in enumerate(program):
        for k in instruction.inputs:
            readers[k].append(position)
    done: set[int] = set()
    for last in reversed(range(len(steps))):
        chain = [] if last in done else _writes_to_every_plane(steps, last)
        regions = [steps[k].params[0] for k in chain]
        reads = [k for write in chain[:-1] for k in readers[write] if k not in chain]
        if reads and all(steps[k].primitive is VIEW and steps[k].params[0] in regions for k in reads):
            _keep_inputs(steps, last)
            _read_past_writes(steps, chain, reads)
            done.update(chain)
    return tuple(steps)


def _writes_to_every_plane(steps: Sequence[Instruction], last: int) -> list[int]:
    """The writes up to `last`, first to last, if there are such. Those to one plane follow each other."""
    if steps[last].primitive is not UPDATE:
        return []
    first = steps[last].params[0]
    shape, strides, _ = first
    if MAX_RUN * typical(first.size) < typical(steps[last].size):
        return []
    if not all(abs(step) > 1 for n, step in zip(shape, strides, strict=True) if n > 1) or first.may_overlap:
        return []
    chain, planes, base = [last], [first], steps[last].inputs[0]
    while steps[base].primitive is UPDATE and not steps[base].demand:
        region = steps[base].params[0]
        if region != planes[-1]:
            if len(planes) == MAX_RUN or region[:2] != first[:2] or not all(_apart(region, x) for x in planes):
                break
            planes.append(region)
        chain.append(base)
        base = steps[base].inputs[0]
    return chain[::-1] if len(planes) * first.size == steps[last].size else []


def _keep_inputs(steps: list[Instruction], last: int) -> None:
    """A node that stays pending still reads through the writes, so nothing that they come from may be overwritten."""
    sources = {last}
    for position in reversed(range(last + 1)):
        if position in sources:
            sources.update(steps[position].inputs)
            if steps[position].primitive is INPUT:
                steps[position] = steps[position]._replace(demand=steps[position].demand | READ)


def _read_past_writes(steps: list[Instruction], chain: Sequence[int], reads: Sequence[int]) -> None:
    """Point each read at the value that was written to its plane, or at the first base. Every value stays the same."""
    base = previous = steps[chain[0]].inputs[0]
    values: dict[Layout, int] = {}
    for write, later in zip_longest(chain, chain[1:]):
        (region,), (_, value) = steps[write].params, steps[write].inputs
        values[region] = value
        for k in reads:
            if steps[k].inputs == (write,):
                (plane,) = steps[k].params
                source, layout = (values[plane], contiguous(plane.shape)) if plane in values else (base, plane)
                steps[k] = steps[k]._replace(inputs=(source,), params=(layout,))
        if later is not None and steps[later].params == (region,):  # it is overwritten, and nothing reads it
            steps[write] = steps[write]._replace(primitive=ALIAS, inputs=(base,), params=())
        else:
            steps[write], previous = steps[write]._replace(inputs=(previous, value)), write


def _apart(first: Layout, second: Layout) -> bool:
    """For regions of one shape and one set of strides, neither of which overlaps itself."""
    axes = [(abs(stride), n) for n, stride in zip(first.shape, first.strides, strict=True) if n > 1]
    return not _is_a_step(second.offset - first.offset, sorted(axes, key=lambda axis: -typical(axis[0])))


def _is_a_step(distance: int, axes: Sequence[tuple[int, int]]) -> bool:
    """Whether two elements of a region are so far apart. Each stride is longer than all the later axes reach."""
    if not (axes and distance):
        return not distance
    (stride, n), inner = axes[0], axes[1:]
    reach, nearest = sum(step * (m - 1) for step, m in inner), abs(distance) // stride
    rests = (abs(distance) - k * stride for k in (nearest, nearest + 1) if k < n)
    return any(abs(rest) <= reach and _is_a_step(rest, inner) for rest in rests)
