"""The memory plan: when each buffer is released, and when a kernel may write over one of its inputs.

This is the only place that decides to write in place.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ndfuse._compiler.chains import Chain
from ndfuse._compiler.ir import Kernel, Op, Store, loop_over
from ndfuse._core.layout import Layout
from ndfuse._ir.index import Axis, are_apart, of
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.sources import INPUT
from ndfuse._ir.program import OUTSIDE, Program

MAX_STEPS_BACK = 8


@dataclass
class Task:
    """One launch or library call. Buffers are named by program position, and temporaries by higher numbers."""

    kernel: Kernel | None
    reads: set[int]
    writes: list[int]
    call: int | None = None  # the position of a library call
    operands: tuple[tuple[int, Layout | None], ...] = ()  # of that call
    base: int | None = None  # the value that a partial write starts from
    reuses: dict[int, int] = field(default_factory=dict)  # result: the buffer that it takes over
    releases: list[int] = field(default_factory=list)
    chain: Chain | None = None  # in place of a kernel
    is_cold: bool = False  # whether most of what it reads will have left the caches since the plan's last run


def kernel_task(kernel: Kernel, base: int | None = None) -> Task:
    """Flags count as read, since an earlier task has given them their memory."""
    writes = list(dict.fromkeys(store.buffer for store in kernel.results()))
    reads = kernel.reads().union(store.buffer for store in kernel.stores if store.buffer not in writes)
    return Task(kernel, reads if base is None else reads | {base}, writes, base=base)


def chain_task(chain: Chain) -> Task:
    return Task(None, chain.reads(), chain.writes(), chain=chain)


def may_overwrite(kernel: Kernel, result: int, buffer: int) -> bool:
    """Whether, with a result stored over `buffer`, no turn would read there what another turn has stored."""
    indexes = [op.at for op in kernel.ops if op.kind == "load" and op.detail == buffer]
    places = [store.at for store in kernel.stores if store.buffer == result]
    return all(
        (index in places and not kernel.ordered) or all(are_apart(index, at) for at in places) for index in indexes
    )


def _still_needed(program: Program, kept: Collection[int]) -> set[int]:
    """The values that the world outside can reach once the kept ones have let go of their inputs."""
    reachable = set(kept)
    read = {k for instruction in program for k in instruction.inputs}
    for position in reversed(range(len(program))):
        # An instruction that nothing reads was a repeat. Its node is still read, and still has its inputs.
        if program[position].demand & OUTSIDE or position not in read:
            reachable.add(position)
        if position in reachable and position not in kept:
            reachable.update(program[position].inputs)
    return reachable


def plan_memory(program: Program, tasks: Sequence[Task], specs: list[Spec], kept: Collection[int]) -> list[Task]:
    """Fill in what each task reuses and releases. A partial write that cannot reuse its base gets a copy first."""
    reachable = _still_needed(program, kept)
    last_reader = {buffer: task for task in tasks for buffer in task.reads}
    planned = []
    for task in tasks:
        task.releases = sorted(k for k in task.reads if last_reader[k] is task and k not in kept)
        given = (k for k in task.releases if k < len(program) and program[k].primitive is INPUT)
        free = sorted(set(task.releases).difference(k for k in given if k in reachable))
        if task.kernel and task.base is not None:
            (result,), source = task.writes, task.base
            if source not in free or not may_overwrite(task.kernel, result, source):
                source = len(specs)
                specs.append(specs[task.base])
                planned.append(kernel_task(_copy(task.base, source, program[task.base].size, specs[source])))
                task.releases.append(source)
            task.reuses[result] = source
        elif task.kernel:
            pairs = [(result, k) for result in task.writes for k in free if specs[k] == specs[result]]
            if len(pairs) > 1:  # an update keeps its own memory, so that a compiled function can do it in place
                steps = {result: _steps_back(program, result) for result in task.writes}
                pairs.sort(key=lambda pair: steps[pair[0]].get(pair[1], MAX_STEPS_BACK))
            for result, buffer in pairs:
                if result not in task.reuses and buffer in free and may_overwrite(task.kernel, result, buffer):
                    task.reuses[result] = buffer
                    free.remove(buffer)
        planned.append(task)
    return planned


def _steps_back(program: Program, result: int) -> dict[int, int]:
    """The values that are a few operations before a result, each with their number."""
    steps: dict[int, int] = {}
    latest = {result} if result < len(program) else set()
    for distance in range(MAX_STEPS_BACK):
        steps.update(dict.fromkeys(latest, distance))
        latest = {k for position in latest for k in program[position].inputs}.difference(steps)
    return steps


def _copy(source: int, target: int, size: int, spec: Spec) -> Kernel:
    axis = Axis(0, size)
    return Kernel(
        (loop_over(axis),), (Op("load", spec.dtype, detail=source, at=of(axis)),), (Store(target, of(axis), 0),)
    )
