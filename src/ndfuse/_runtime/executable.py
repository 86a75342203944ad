"""A plan that is ready to run on one back end, and the cache from programs to such plans."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from time import perf_counter
from typing import Any, cast

from ndfuse._backends.base import Backend, Launch
from ndfuse._compiler.memory import Task
from ndfuse._compiler.plan import make_plan
from ndfuse._compiler.summary import bytes_moved, label
from ndfuse._core.dtypes import HostArray
from ndfuse._core.mode import silently
from ndfuse._ir.node import Buffer, Node
from ndfuse._ir.primitive import Library
from ndfuse._ir.primitives.sources import CONSTANT, INPUT, PART
from ndfuse._ir.program import Program
from ndfuse._runtime import profile
from ndfuse._runtime.backends import allocate, kernel_code
from ndfuse._runtime.reference import owned

MAX_PLANS = 512


class Executable:
    def __init__(self, backend: Backend, program: Program) -> None:
        self.backend, self.program = backend, program
        self.plan = make_plan(program, backend)
        self.inputs = [k for k, instruction in enumerate(program) if instruction.primitive is INPUT]
        self.constants = [k for k, instruction in enumerate(program) if instruction.primitive is CONSTANT]
        self.launches: list[Launch | None] = [
            backend.prepare(task.kernel, in_place=bool(task.reuses)) if task.kernel else None
            for task in self.plan.tasks
        ]

    @cached_property
    def steps(self) -> list[tuple[Task, Launch | None, Any]]:
        """Each task, with its launch and that launch's code, which is compiled on first use."""
        codes = [launch and kernel_code(self.backend, launch.source) for launch in self.launches]
        return list(zip(self.plan.tasks, self.launches, codes, strict=True))

    def run(self, nodes: Sequence[Node]) -> None:
        """Compute the plan for these nodes, and settle those that it keeps.

        If anything interrupts it, every finished value is settled, since the inputs of some may be overwritten.
        """
        buffers: dict[int, Any] = {k: nodes[k].data for k in self.inputs}
        finished: list[None] = []
        try:
            self.execute(buffers, {k: nodes[k].params[0] for k in self.constants}, finished)
            self._settle(nodes, buffers, self.plan.tasks)
        except BaseException:
            self._settle(nodes, buffers, self.plan.tasks[: len(finished)])
            raise

    def execute(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        """Run the tasks from the inputs' buffers and the constants' values, while holding `EVALUATING`.

        The results are added to `buffers`, and `finished` gets an item for each task that has ended.
        """
        for task, launch, code in self.steps:
            start = perf_counter()
            if task.call is not None:
                buffers.update(zip(task.writes, self._library_buffers(task, buffers), strict=True))
                finished.append(None)
            else:
                for k in task.writes:
                    reused = task.reuses.get(k)
                    buffers[k] = allocate(self.backend, *self.plan.specs[k]) if reused is None else buffers[reused]
                if launch is None:
                    finished.append(None)
                    continue
                bound = launch.bind(code, [buffers[k] for k in launch.buffers], [numbers[k] for k in launch.scalars])
                finished.extend(map(operator.call, (bound,)))  # no interrupt can come between the two
            if profile.ACTIVE:
                profile.record_launch(label(self.program, task), perf_counter() - start, bytes_moved(self.plan, task))
            for k in task.releases:
                del buffers[k]

    def _library_buffers(self, task: Task, buffers: Mapping[int, Buffer]) -> list[Buffer]:
        """What a task without a kernel writes: from the back end's own form of the call, or else from the host."""
        assert task.call is not None
        program, call = self.program, self.program[task.call]
        operands = [(buffers[k], view) for k, view in task.operands]
        results = self.backend.call_library(cast(Library, call.primitive), operands, call.params)
        if results is None:
            return list(map(self.backend.adopt, self.call_library(task, *[buffers[k].host for k, _ in task.operands])))
        written = [results[program[k].params[0] if program[k].primitive is PART else 0] for k in task.writes]
        for k, buffer in zip(task.writes, written, strict=True) if profile.ACTIVE else ():
            profile.record_allocation(buffer, program[k].nbytes)
        return written

    def call_library(self, task: Task, *bases: HostArray) -> list[HostArray]:
        """What a task without a kernel writes, each in memory of its own."""
        assert task.call is not None
        call = self.program[task.call]
        arrays = [x if view is None else view.over(x) for x, (_, view) in zip(bases, task.operands, strict=True)]
        results = silently(call.primitive.reference, *arrays, *call.params)
        for k in task.writes:
            instruction = self.program[k]
            result = results[instruction.params[0]] if instruction.primitive is PART else results
            arrays.append(owned(result, instruction.dtype, arrays).reshape(instruction.shape))
            if profile.ACTIVE:
                profile.record_allocation(arrays[-1], instruction.nbytes)
        return arrays[len(bases) :]

    def _settle(self, nodes: Sequence[Node], buffers: dict[int, Buffer], done: Sequence[Task]) -> None:
        overwritten = {k for task in done for k in task.reuses.values()}
        for task in done:
            for k in task.writes:
                if k in buffers and k < len(nodes) and k not in overwritten:
                    nodes[k].settle(buffers[k])
        for k in overwritten.intersection(self.inputs):
            nodes[k].primitive, nodes[k].data = INPUT, None  # so that a stray reader fails, and reads nothing wrong


@lru_cache(maxsize=MAX_PLANS)
def executable_for(backend: Backend, program: Program) -> Executable:
    return Executable(backend, program)
