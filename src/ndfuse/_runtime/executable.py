"""A plan that is ready to run on one back end, and the cache from programs to such plans."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import TYPE_CHECKING, Any

from ndfuse._compiler.tasks import Plan, Task
from ndfuse._core.loading import LazyModule
from ndfuse._core.memo import Memo
from ndfuse._ir.families import Member, as_member
from ndfuse._ir.primitives.sources import CONSTANT, INPUT
from ndfuse._ir.program import Program
from ndfuse._runtime import profile, stored_plans
from ndfuse._runtime.backends import HOST, kernel_code
from ndfuse._runtime.commands import Command, DeviceLaunch, HostLaunches, LibraryCall, Measured, Step
from ndfuse._runtime.patterns import MAX_RATIO, Family, Fitted, runs_per_own_plan

if TYPE_CHECKING:
    from ndfuse._backends.base import Backend, Launch
    from ndfuse._runtime import captured, planning
    from ndfuse._runtime.captured import CapturedLaunches
else:
    captured, planning = LazyModule("ndfuse._runtime.captured"), LazyModule("ndfuse._runtime.planning")

MAX_PLANS = 512
FOR_EVER = sys.maxsize  # runs
# A native call holds its inputs and its results from start to end, and an interrupt waits for it. These bound both,
# and are far past the point at which the Python between two calls matters.
MAX_COMMAND_BYTES = 1 << 23  # of new buffers that are needed at once
MAX_COMMAND_WORK = 1 << 30  # simple instructions: some tens of milliseconds
MAX_GRAPH_BYTES = 1 << 28  # kernels that fill so much take far longer than their launches


class Executable:
    """A plan as a list of commands. On the CPU, the tasks from `together_from` on all run, or none of them does.

    If the plan is `fitted` from a pattern, then after `runs_left` more runs the program has paid for one of its own.
    Such a plan lacks its kernels, and so does one that `is_stored`. One with an `entry` is stored when it first runs.
    """

    def __init__(
        self,
        backend: Backend,
        member: Member,
        plan: Plan,
        launches: list[Launch | None],
        fitted: Fitted | None = None,
        *,
        is_stored: bool = False,
        entry: str | None = None,
    ) -> None:
        self.backend, self.member, self.plan, self.launches = backend, member, plan, launches
        self._fitted, self._is_stored, self._entry = fitted, is_stored, entry
        self.runs_left = FOR_EVER if fitted is None else runs_per_own_plan(member.example, fitted.work)
        self.together_from = len(self.plan.tasks)
        self.commands: list[Command] | None = None
        self._measured: list[Command] | None = None

    @property
    def program(self) -> Program:
        return self.member.program

    @cached_property
    def inputs(self) -> list[int]:
        return [k for k, instruction in enumerate(self.program) if instruction.primitive is INPUT]

    @cached_property
    def constants(self) -> list[int]:
        return [k for k, instruction in enumerate(self.program) if instruction.primitive is CONSTANT]

    def with_kernels(self) -> Executable:
        if self._is_stored:
            return Executable(self.backend, self.member, *planning.planned(self.backend, self.program))
        if self._fitted:
            return Executable(self.backend, self.member, self._fitted.with_kernels(), self.launches)
        return self

    def with_tail(self, together_from: int) -> Executable:
        """The same plan, with commands of its own. No library call may be among the tasks that go together."""
        other = copy(self.with_kernels() if self._fitted else self)
        other.together_from, other.commands = together_from, None
        return other

    def reject(self) -> None:
        """Store a plan that was only read, and is not going to run. A later process will want to read it too."""
        if self._entry and not self._is_stored and self.commands is None:
            stored_plans.write(self._entry, self.plan, [])

    def steps(self) -> list[Step]:
        """This compiles the kernels."""
        sources = [source for x in self.launches if x for source in (x.source, *(part for _, part in x.parts))]
        found = kernel_code.together(self.backend, sources)
        return [
            Step(task, x, found[x.source], tuple((k, found[part]) for k, part in x.parts))
            if x
            else self._step_without_kernel(task)
            for task, x in zip(self.plan.tasks, self.launches, strict=True)
        ]

    def _step_without_kernel(self, task: Task) -> Step:
        if task.call is not None and self.backend is not HOST:
            device: Any = self.backend
            if launch := device.library_launch(self.program, task, self.plan.specs):
                return Step(replace(task, call=None), launch, None, ())
        return Step(task, None, None, ())

    def prepare(self) -> list[Command]:
        """Plans from one pattern share the grouping of their tasks, unless it would be far too coarse."""
        if self.commands is not None:
            return self.commands
        if len(self.launches) < len(self.plan.tasks):  # it was stored as rejected
            self.launches = self.with_kernels().launches
        fitted = self._fitted
        if fitted and fitted.work <= MAX_RATIO * fitted.precedent.work and (groups := fitted.precedent.groups):
            self.commands = [self._like(fitted, *group) for group in groups]
            return self.commands
        steps = list(self._grouped(self.steps()))
        self.commands = commands = list(map(self.command_for, steps))
        if self._entry:
            stored_plans.write(self._entry, self.plan, self.launches)
        if fitted:
            spans = starmap(slice, pairwise(accumulate(map(len, steps), initial=0)))
            fitted.precedent.groups, fitted.precedent.work = list(zip(commands, spans, strict=True)), fitted.work
        return commands

    def _like(self, fitted: Fitted, command: Command, tasks: slice) -> Command:
        if isinstance(command, HostLaunches):
            launches: list[Any] = list(filter(None, self.launches[tasks]))
            return command.resized(self.plan.specs, launches)
        task, params = self.plan.tasks[tasks.start], fitted.parameters[tasks.start]
        return LibraryCall(self.backend, self.member.example, self.plan, task, params)

    def command_for(self, steps: Sequence[Step]) -> Command:
        if steps[0].task.call is not None:
            return LibraryCall(self.backend, self.program, self.plan, steps[0].task)
        if self.backend is HOST:
            return HostLaunches(self.plan, steps)
        if len(steps) > 1 or (steps[0].launch and steps[0].launch.is_loop):
            return captured.CapturedLaunches(self.backend, self.plan, steps)
        return DeviceLaunch(self.backend, self.plan, *steps)

    def as_one_graph(self) -> CapturedLaunches | None:
        """All of the plan as one command on CUDA, whatever its size, if every task can be captured."""
        steps = self.steps()
        return captured.CapturedLaunches(self.backend, self.plan, steps) if all(map(self._may_join, steps)) else None

    def _may_join(self, step: Step) -> bool:
        """Whether it can be one of several in a native call, or in a CUDA graph."""
        return step.task.call is None and (self.backend is HOST or bool(step.launch and step.launch.can_be_captured))

    def _grouped(self, steps: Sequence[Step]) -> Iterator[list[Step]]:
        group: list[Step] = []
        live: dict[int, int] = {}  # the size of each buffer that the group has made and still needs
        is_host, work = self.backend is HOST, 0
        for turn, step in enumerate(steps):
            reuses = step.task.reuses
            made = {k: live.get(reuses[k], 0) if k in reuses else self.plan.specs[k].nbytes for k in step.task.writes}
            nbytes = sum(live.values()) + sum(size for k, size in made.items() if k not in reuses)
            more_work = step.launch.work if is_host and step.launch else 0
            work += more_work
            is_full = nbytes > (MAX_COMMAND_BYTES if is_host else MAX_GRAPH_BYTES) or work > MAX_COMMAND_WORK
            is_apart = not self._may_join(step) or (is_full and turn <= self.together_from)
            if group and (is_apart or not self._may_join(group[0])):
                yield group
                group, live, work = [], {}, more_work
                made = {k: size for k, size in made.items() if k not in reuses}
            group.append(step)
            live = {k: size for k, size in (live | made).items() if k not in step.task.releases}
        if group:
            yield group

    def execute(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        """Run the tasks from the inputs' buffers and the constants' values. Several threads may do so at once.

        The results are added to `buffers`, and the empty list `finished` gets an item for each task that has ended.
        After an exception, `buffers` has what those tasks wrote and later ones read. Other entries mean nothing.
        """
        self.runs_left -= 1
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
            full = self.with_kernels()
            pairs = zip(full.steps(), full.plan.tasks, strict=True)
            self._measured = [Measured(full.command_for([x]), self.program, full.plan, task) for x, task in pairs]
        try:
            for command in self._measured:
                command.run(buffers, numbers, finished)
        except BaseException:
            if len(finished) > self.together_from:
                for command in self._measured[len(finished) :]:
                    command.run(buffers, numbers, finished)
            raise


def _stored_or_planned(backend: Backend, member: Member) -> Executable:
    entry = stored_plans.entry_name(member.program) if backend is HOST else None
    if entry and (stored := stored_plans.read(entry)):
        return Executable(backend, member, *stored, is_stored=True, entry=None if stored[1] else entry)
    return Executable(backend, member, *planning.planned(backend, member.program), entry=entry)


class PlanCache:
    """From a program to its executable: one of its own, or else one that a pattern of its family gives.

    What is cheap to make again has caches apart, so that programs that never repeat push out no plan.
    """

    def __init__(self) -> None:
        self.cache_clear()

    def cache_clear(self) -> None:
        self._own, self._fitted, self._with_patterns, self._only_seen = (Memo(MAX_PLANS // 2) for _ in range(4))
        self._used_once, self.plans_made = Memo(MAX_PLANS // 2), 0
        HOST.forget_choices()

    def __call__(self, backend: Backend, program: Program) -> Executable:
        member = as_member(program)
        return self.ready(backend, member) or self.planned(backend, member)

    def planned(self, backend: Backend, member: Member) -> Executable:
        """The executable of a program that has none `ready`."""
        if backend is HOST:
            family = self._family(member.family)
            if fitted := family.add_pattern(backend, member):
                self.plans_made += 1
                self._with_patterns.put(member.family, family)
                return self._from_pattern(family, member, fitted)
        return self.own(backend, member)

    def ready(self, backend: Backend, member: Member) -> Executable | None:
        """The executable, unless it needs a plan that earlier runs have not paid for."""
        executable: Executable | None = self._own.get((backend, member.family, member.numbers))
        if executable or backend is not HOST:
            return executable
        family = self._family(member.family)
        if not (executable := self._fitted.get((family, member.numbers))):
            family.notice(member.numbers)
            if not (fitted := family.fit(member)):
                return None
            executable = self._from_pattern(family, member, fitted)
        return executable if executable.runs_left > 0 else self.own(backend, member)

    def own(self, backend: Backend, member: Member) -> Executable:
        """An executable that is tuned for this program's own sizes."""
        key = backend, member.family, member.numbers
        executable: Executable | None = self._own.get(key)
        if executable is None:
            self._own.put(key, executable := _stored_or_planned(backend, member))
            self.plans_made += 1
        return executable

    def _family(self, key: Hashable) -> Family:
        family: Family | None = self._with_patterns.get(key) or self._only_seen.get(key)
        if family is None:
            self._only_seen.put(key, family := Family())
        return family

    def _from_pattern(self, family: Family, member: Member, fitted: Fitted) -> Executable:
        """It is kept from its second use on. Lengths that never return would only give the garbage collector work."""
        key = family, member.numbers
        executable, name = Executable(HOST, member, fitted.plan, fitted.launches, fitted), hash(key)
        if self._used_once.get(name):
            executable.runs_left -= 1
            self._fitted.put(key, executable)
        self._used_once.put(name, True)
        return executable


executable_for = PlanCache()


def own_executable(backend: Backend, program: Program) -> Executable:
    return executable_for.own(backend, as_member(program))
