"""A plan that is ready to run on one back end, and the cache from programs to such plans."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

from ndfuse._backends.base import Backend, Launch
from ndfuse._compiler.memory import Task
from ndfuse._compiler.plan import make_plan
from ndfuse._ir.node import Buffer, Node
from ndfuse._ir.primitives.sources import CONSTANT, INPUT
from ndfuse._ir.program import Program
from ndfuse._runtime import profile
from ndfuse._runtime.backends import HOST, kernel_code
from ndfuse._runtime.commands import Command, DeviceLaunch, HostLaunches, LibraryCall, Measured, Step

MAX_PLANS = 512
# A native call holds its inputs and its results from start to end, and an interrupt waits for it. These bound both,
# and are far past the point at which the Python between two calls matters.
MAX_COMMAND_BYTES = 1 << 23  # of new buffers
MAX_COMMAND_WORK = 1 << 27  # simple instructions: some tens of milliseconds


class Executable:
    """A plan as a list of commands. On the CPU, the tasks from `together_from` on all run, or none of them does."""

    def __init__(self, backend: Backend, program: Program) -> None:
        self.backend, self.program = backend, program
        self.plan = make_plan(program, backend)
        self.inputs = [k for k, instruction in enumerate(program) if instruction.primitive is INPUT]
        self.constants = [k for k, instruction in enumerate(program) if instruction.primitive is CONSTANT]
        self.launches: list[Launch | None] = [
            backend.prepare(task.kernel, in_place=bool(task.reuses)) if task.kernel else None
            for task in self.plan.tasks
        ]
        self.together_from = len(self.plan.tasks)
        self.commands: list[Command] | None = None
        self._measured: list[Command] | None = None

    def with_tail(self, together_from: int) -> Executable:
        """The same plan, with commands of its own. No library call may be among the tasks that go together."""
        other = copy(self)
        other.together_from, other.commands = together_from, None
        return other

    def steps(self) -> list[Step]:
        """This compiles the kernels."""
        found = kernel_code.together(self.backend, [launch.source for launch in self.launches if launch])
        codes = [launch and found[launch.source] for launch in self.launches]
        return list(map(Step, self.plan.tasks, self.launches, codes))

    def prepare(self) -> list[Command]:
        if self.commands is None:
            self.commands = list(map(self.command_for, self._grouped(self.steps())))
        return self.commands

    def command_for(self, steps: Sequence[Step]) -> Command:
        if steps[0].task.call is not None:
            return LibraryCall(self.backend, self.program, steps[0].task)
        return HostLaunches(self.plan, steps) if self.backend is HOST else DeviceLaunch(self.backend, self.plan, *steps)

    def _grouped(self, steps: Sequence[Step]) -> Iterator[list[Step]]:
        group: list[Step] = []
        nbytes = work = 0
        for turn, step in enumerate(steps):
            is_native = self.backend is HOST and step.task.call is None
            more_bytes = sum(self.plan.specs[k].nbytes for k in step.task.writes if k not in step.task.reuses)
            more_work = step.launch.work if is_native and step.launch else 0
            nbytes, work = nbytes + more_bytes, work + more_work
            is_full = nbytes > MAX_COMMAND_BYTES or work > MAX_COMMAND_WORK
            if group and (not is_native or group[0].task.call is not None or (is_full and turn <= self.together_from)):
                yield group
                group, nbytes, work = [], more_bytes, more_work
            group.append(step)
        if group:
            yield group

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
        """Run the tasks from the inputs' buffers and the constants' values. Several threads may do so at once.

        The results are added to `buffers`, and the empty list `finished` gets an item for each task that has ended.
        After an exception, `buffers` has what those tasks wrote and later ones read. Other entries mean nothing.
        """
        if profile.ACTIVE:
            self._execute_measured(buffers, numbers, finished)
            return
        commands = self.commands
        if commands is None:
            commands = self.prepare()
        for command in commands:
            command.run(buffers, numbers, finished)

    def _execute_measured(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        if self._measured is None:
            self._measured = [Measured(self.command_for([x]), self.program, self.plan, x.task) for x in self.steps()]
        try:
            for command in self._measured:
                command.run(buffers, numbers, finished)
        except BaseException:
            if len(finished) > self.together_from:
                for command in self._measured[len(finished) :]:
                    command.run(buffers, numbers, finished)
            raise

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
