"""Loops as native code, for bodies made of kernels, and of other such loops and branches.

A body keeps the plan and the kernels that it has when Python runs it. A value is *spare* if its memory is the
driver's own and nothing will read it afterwards, so that whatever is given it may write there.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeAlias

from ndfuse._backends.cpu.driver import Driver, DriverWriter, Place, Team
from ndfuse._backends.cpu.launch import CpuLaunch
from ndfuse._backends.cpu.parts import InseparableError, count_parts
from ndfuse._compiler.tasks import Task
from ndfuse._core.dtypes import HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.settings import config
from ndfuse._ir.function import Function, Step
from ndfuse._ir.primitive import Primitive, Spec
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import ALIAS
from ndfuse._ir.program import Program
from ndfuse._runtime.backends import HOST, kernel_code
from ndfuse._runtime.executable import MAX_PLANS
from ndfuse._transforms.compile.segment import Segment
from ndfuse._transforms.control.bodies import dense, without_repeats

# It takes a `Writer`, the operands' places, the positions of the spare ones and the parameters, and gives the
# results in distinct places, which are spare operands or come from the writer.
NativeForm: TypeAlias = Callable[..., list[Place]]
NATIVE_FORMS: dict[Primitive, NativeForm] = {}
_load = partial(kernel_code, HOST)


class _NeedsPythonError(Exception):
    """The body calls a library, stores around the caches, or has a chain of kernels."""


class _Body(Segment):
    """A plan that may use its spare arguments for anything, since nobody sees them if it is interrupted."""

    def __init__(self, function: Function, spare: Collection[int]) -> None:
        super().__init__(without_repeats(function), frozenset(), tuple((k, k) for k in spare))

    def _overwrites_safely(self, argument: int) -> bool:
        return True


class Writer:
    """Writes functions into a driver. Arrays share regions with those that are no longer in use."""

    def __init__(self, driver: DriverWriter) -> None:
        self.driver = driver
        self._arrays: list[Place] = []
        self._busy: set[Place] = set()

    def place(self, spec: Spec) -> Place:
        place = next((x for x in self._arrays if x.spec == spec and x not in self._busy), None)
        if place is None:
            place = self.driver.place(spec)
            self._arrays += [place] if spec.shape else []
        self._busy.add(place)
        return place

    def owned(self, places: Sequence[Place], spare: Collection[int]) -> list[Place]:
        """The same values in places that may be written."""
        owned = [x if k in spare else self.place(x.spec) for k, x in enumerate(places)]
        for target, source in zip(owned, places, strict=True):
            if target != source:
                self.driver.copy(target, source)
        return owned

    def either(
        self, flag: Place, on_true: Callable[[], list[Place]], on_false: Callable[[], list[Place]]
    ) -> list[Place]:
        """The results of one of two pieces of code."""
        busy, results = set(self._busy), list[Place]()

        def otherwise() -> None:
            self._busy = busy
            self.driver.move(results, on_false())

        self.driver.branch(flag, lambda: results.extend(on_true()), otherwise)
        return results

    def apply(
        self,
        function: Function,
        arguments: Sequence[Place],
        spare: Collection[int],
        targets: Mapping[int, Place] | None = None,
    ) -> list[Place]:
        """A function's results, in distinct places. One that a kernel writes whole goes to its place in `targets`."""
        if function.conditions:
            raise _NeedsPythonError
        body = _Body(function, spare)
        executable = body.executable.with_kernels()
        program, plan = executable.program, executable.plan
        # These are compiled side by side. The others are inlined.
        looping = zip(plan.tasks, executable.launches, strict=True)
        kernel_code.together(HOST, [x.source for task, x in looping if x and task.kernel and any(task.kernel.nests())])
        places = {buffer: arguments[k] for k, buffer in body.arrays.items()}
        borrowed = {buffer for k, buffer in body.arrays.items() if k not in spare}
        chosen = {body.results[k]: place for k, place in (targets or {}).items()}
        for task, launch in zip(plan.tasks, executable.launches, strict=True):
            finished = {places[k] for k in task.releases if k not in borrowed}
            if task.chain:
                raise _NeedsPythonError
            if task.call is not None:
                results = self._call(program, task, places, finished)
                places.update((k, results[program[k].params[0]]) for k in task.writes)
            else:
                direct = {k: chosen[k] for k in task.writes if k in chosen and task.base is None}
                for k in task.writes:
                    reused = places[task.reuses[k]] if k in task.reuses else None
                    places[k] = direct.get(k) or reused or self.place(plan.specs[k])
                if task.kernel and (direct or not _copies_onto_itself(program, task)):
                    # A streaming store needs a pool's alignment, and comes with far too much work to gain here.
                    if not isinstance(launch, CpuLaunch) or launch.source.streaming:
                        raise _NeedsPythonError
                    scalars = [body.constants[k] for k in launch.scalars]
                    self.driver.launch(task.kernel, launch, [places[k] for k in launch.buffers], scalars)
            self._busy = self._busy - finished | {places[k] for k in task.writes}
        return [places[k] for k in body.results]

    def _call(self, program: Program, task: Task, places: dict[int, Place], finished: set[Place]) -> list[Place]:
        assert task.call is not None
        call, busy = program[task.call], set(self._busy)
        if call.primitive not in NATIVE_FORMS:
            raise _NeedsPythonError
        operands = [places[k] if view is None else self._viewed(places[k], view) for k, view in task.operands]
        spare = {
            k
            for k, (x, (_, view)) in enumerate(zip(operands, task.operands, strict=True))
            if view is not None or (x in finished and operands.count(x) == 1)
        }
        results = NATIVE_FORMS[call.primitive](self, operands, spare, *call.params)
        self._busy = busy
        return results

    def _viewed(self, base: Place, view: Layout) -> Place:
        """A dense copy."""
        specs = base.spec, Spec(view.shape, base.spec.dtype)
        return self.apply(Function(1, specs, (Step(VIEW, (0,), (view,), (1,), False),), (1,)), [base], ())[0]


def _copies_onto_itself(program: Program, task: Task) -> bool:
    """As a branch does that returns a spare argument unchanged."""
    return all(
        k in task.reuses and k < len(program) and program[k].primitive is ALIAS and task.reuses[k] in program[k].inputs
        for k in task.writes
    )


@lru_cache(maxsize=MAX_PLANS)
def _driver_for(
    form: NativeForm, operands: tuple[Spec, ...], carries: int, sequences: int, params: tuple[Any, ...], team: Team
) -> Driver | None:
    def written(parts: int) -> Driver:
        driver = DriverWriter(HOST.target, _load, operands, range(carries, len(operands)), team, parts)
        return driver.finish(form(Writer(driver), driver.operands, (), *params))

    with suppress(_NeedsPythonError):
        if (parts := count_parts(operands[:carries], operands[carries + sequences :], team.threads)) > 1:
            with suppress(InseparableError):
                return written(parts)
        return written(1)
    return None


def run_natively(
    form: NativeForm, operands: Sequence[HostArray], carries: int, sequences: int, *params: Any
) -> tuple[HostArray, ...] | None:
    """A loop's results, or None if Python must run its turns. The first operands are the carries and sequences."""
    team = Team(HOST.threads, config.num_threads)
    driver = _driver_for(form, tuple([Spec(x.shape, x.dtype) for x in operands]), carries, sequences, params, team)
    if driver is None:
        return None
    HOST.threads.reserve(driver.threads)
    return tuple(driver(dense(operands), [HOST.allocate(*spec).host for spec in driver.regions]))
