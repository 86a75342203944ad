"""Plans that serve a whole family of programs, so that a new length or offset is not planned again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ndfuse._compiler.tasks import Plan, Task
from ndfuse._core.loading import LazyModule
from ndfuse._core.varying import Trace, by_attributes, typical, varies
from ndfuse._ir.families import Member, with_numbers
from ndfuse._ir.primitives.indirect import SCATTER, UPDATE
from ndfuse._ir.primitives.sources import INPUT
from ndfuse._ir.program import Program

if TYPE_CHECKING:
    from ndfuse._backends.base import Backend, Launch
    from ndfuse._runtime import planning
else:
    planning = LazyModule("ndfuse._runtime.planning")

Numbers = tuple[int, ...]

PATTERN_FROM = 3  # different members; two sizes are common in programs whose lengths never change
MAX_SAMPLES = 6
MAX_PATTERNS = 8  # of one family
MAX_RATIO = 4  # between two extents for which one tuning will do
# The elements that a kernel gets through, for each instruction, in the time that planning and compiling again take.
# A pattern that was tuned for other sizes may lose all of that time, and one for like sizes a small part of it.
WORK_PER_PATTERN = 1 << 20
WORK_PER_OWN_PLAN = 1 << 23


class Precedent:
    """The commands that were last made in full from a pattern, each with the slice of its tasks, and for what work."""

    def __init__(self) -> None:
        self.groups: list[tuple[Any, slice]] = []
        self.work = 0


class Fitted(NamedTuple):
    """A pattern with the numbers of one program. `work` is about the elements that it computes.

    The tasks of its `plan` lack their kernels, which only a description of the plan reads.
    """

    plan: Plan
    launches: list[Launch | None]
    work: int
    extents: Sequence[int]  # those that vary
    parameters: Sequence[tuple[Any, ...]]  # of each task's library call
    precedent: Precedent
    with_kernels: Callable[[], Plan]


class Pattern(NamedTuple):
    replay: Callable[[Numbers, int], Any]
    extents: Sequence[int]  # for which it was tuned

    def fit(self, numbers: Numbers) -> Fitted | None:
        parts = self.replay(numbers, 0)
        return None if parts is None else Fitted._make((*parts, partial(self.replay, numbers, 1)))

    def suits(self, fitted: Fitted) -> bool:
        return all(map(_are_alike, self.extents, fitted.extents))


def _are_alike(first: int, second: int) -> bool:
    return first <= MAX_RATIO * second and second <= MAX_RATIO * first


def make_pattern(backend: Backend, program: Program, samples: Sequence[Numbers]) -> Pattern:
    """The first sample is the program's own numbers, and the others show which of those vary, and which go together."""
    trace = Trace(samples)
    program = with_numbers(program, trace.numbers)
    plan, launches = planning.planned(backend, program)
    extents = tuple(dict.fromkeys(n for instruction in program for n in instruction.shape if varies(n)))
    records: list[type] = [Task, *(type(launch) for launch in launches if launch)]
    bare = plan.without_kernels()
    parameters = [() if task.call is None else program[task.call].params for task in plan.tasks]
    results = [(bare, launches, _work(program), extents, parameters, Precedent()), plan]
    replay = trace.finish(results, dict.fromkeys(records, by_attributes))
    return Pattern(replay, tuple(map(typical, extents)))


def _work(program: Program) -> int:
    """An input, or the base of a write, may be far larger than the part that is used."""
    shapes = Counter(x.shape for x in program if x.primitive not in (INPUT, UPDATE, SCATTER))
    return sum(count * prod(shape) for shape, count in shapes.items())


def runs_per_own_plan(program: Program, work: int) -> int:
    """How often a program must run from a pattern to pay for a plan of its own."""
    return WORK_PER_OWN_PLAN * len(program) // max(work, 1)


class Family:
    """What is known of the programs that differ only in their numbers. Threads may use one at once."""

    def __init__(self) -> None:
        self.samples: list[Numbers] = []
        self.patterns: list[Pattern] = []
        self._unsuited_work = 0

    def notice(self, numbers: Numbers) -> None:
        if len(self.samples) < PATTERN_FROM and numbers not in self.samples:
            self.samples.append(numbers)

    def fit(self, member: Member) -> Fitted | None:
        """A pattern that was tuned for very different sizes serves until its work would have paid for another."""
        unsuited = None
        for pattern in self.patterns:
            if fitted := pattern.fit(member.numbers):
                if pattern.suits(fitted):
                    return fitted
                unsuited = unsuited or fitted
        if unsuited:
            self._unsuited_work += unsuited.work
        return unsuited if self._unsuited_work < WORK_PER_PATTERN * len(member.example) else None

    def add_pattern(self, backend: Backend, member: Member) -> Fitted | None:
        """None if the program should have a plan of its own."""
        program, numbers = member.program, member.numbers
        if len(self.samples) < PATTERN_FROM or not runs_per_own_plan(program, _work(program)):
            return None
        # A program that no pattern fits shows something new, which later patterns should allow for too.
        self.samples = samples = [numbers, *(sample for sample in self.samples if sample != numbers)][:MAX_SAMPLES]
        pattern = make_pattern(backend, program, samples[:])
        self.patterns, self._unsuited_work = [pattern, *self.patterns][:MAX_PATTERNS], 0
        return pattern.fit(numbers)
