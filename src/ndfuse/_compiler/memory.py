"""The memory plan: when each buffer is released, and when a kernel may write over one of its inputs.

This is the only place that decides to write in place.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import gcd

from ndfuse._compiler.ir import Kernel, Op, Store, loop_over
from ndfuse._core.layout import Layout
from ndfuse._graph.index import Axis, Index, of
from ndfuse._graph.primitive import Spec
from ndfuse._graph.primitives.sources import INPUT
from ndfuse._graph.program import OUTSIDE, Program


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


def kernel_task(kernel: Kernel, base: int | None = None) -> Task:
    reads = kernel.reads() if base is None else kernel.reads() | {base}
    return Task(kernel, reads, [store.buffer for store in kernel.stores], base=base)


def may_overwrite(kernel: Kernel, store: Store, buffer: int) -> bool:
    """Whether no turn of the kernel would read from `buffer` what another turn has stored there."""
    indexes = [op.at for op in kernel.ops if op.kind == "load" and op.detail == buffer]
    return all((index == store.at and not kernel.ordered) or _disjoint(index, store.at) for index in indexes)


def _disjoint(first: Index, second: Index) -> bool:
    (low, high), (other_low, other_high) = first.bounds(), second.bounds()
    period = gcd(*(factor for _, factor in first.terms + second.terms))
    return high < other_low or other_high < low or bool(period and (first.constant - second.constant) % period)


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
            (store,), source = task.kernel.stores, task.base
            if source not in free or not may_overwrite(task.kernel, store, source):
                source = len(specs)
                specs.append(specs[task.base])
                planned.append(kernel_task(_copy(task.base, source, program[task.base].size, specs[source])))
                task.releases.append(source)
            task.reuses[store.buffer] = source
        elif task.kernel:
            for store in task.kernel.stores:
                for buffer in free:
                    if specs[buffer] == specs[store.buffer] and may_overwrite(task.kernel, store, buffer):
                        task.reuses[store.buffer] = buffer
                        free.remove(buffer)
                        break
        planned.append(task)
    return planned


def _copy(source: int, target: int, size: int, spec: Spec) -> Kernel:
    axis = Axis(0, size)
    return Kernel(
        (loop_over(axis),), (Op("load", spec.dtype, detail=source, at=of(axis)),), (Store(target, of(axis), 0),)
    )
