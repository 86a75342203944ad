"""The commands that run a plan. Each does some consecutive tasks, and keeps the promise of `Executable.execute`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ndfuse._backends.cpu.memory import ALIGNMENT, POOLED_FROM, TEMPORARY_BYTES, WORKSPACE, HostBuffer
from ndfuse._backends.pool import size_class
from ndfuse._backends.queueing import QUEUEING, queue
from ndfuse._compiler.arena import Arena, placed, plan_arena
from ndfuse._compiler.tasks import Plan, Task
from ndfuse._core.dtypes import UINT8, DType, HostArray
from ndfuse._core.loading import LazyModule
from ndfuse._core.mode import silently
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._ir.primitive import Library, Spec
from ndfuse._ir.primitives.sources import PART
from ndfuse._ir.program import Program
from ndfuse._runtime import profile
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.reference import owned

if TYPE_CHECKING:
    from ndfuse._backends.base import Backend
    from ndfuse._backends.cpu import sequence
    from ndfuse._backends.cpu.launch import CpuLaunch
    from ndfuse._compiler import summary
else:
    sequence, summary = LazyModule("ndfuse._backends.cpu.sequence"), LazyModule("ndfuse._compiler.summary")

_empty = np.empty


class Step(NamedTuple):
    """A task, with its launch if it has a kernel, and the code of that launch and of its parts.

    A library call that a GPU launches like a kernel has a launch too, and its task then names no call.
    """

    task: Task
    launch: Any
    code: Any
    parts: tuple[tuple[int, Any], ...]


class Command:
    """`written` are the buffers for which it takes new memory."""

    def __init__(self, written: Sequence[int]) -> None:
        self.written = written

    def run(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        raise NotImplementedError


class LibraryCall(Command):
    """A task without a kernel: the back end's own form of the call, or else the reference on the host."""

    def __init__(
        self, backend: Backend, program: Program, plan: Plan, task: Task, params: tuple[Any, ...] | None = None
    ) -> None:
        """With the call's `params`, any program of the family will do."""
        super().__init__(task.writes)
        call = program[cast(int, task.call)]
        self.backend, self.primitive = backend, cast(Library, call.primitive)
        self.params = (call.dtype,) if task.widens else call.params if params is None else params
        self.operands, self.released = task.operands, task.releases
        # For each result: which of several it is, if there are several, and its shape and dtype.
        self.results = [
            (program[k].params[0] if program[k].primitive is PART else None, *plan.specs[k]) for k in task.writes
        ]
        is_large = plan.specs[cast(int, task.call)].nbytes >= POOLED_FROM
        self.is_offered_memory = backend is HOST and self.primitive.takes_out and is_large

    def run(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        operands = [(buffers[k], view) for k, view in self.operands]
        if self.backend is HOST:
            found: Sequence[Any] | None = HOST.call_library(self.primitive, operands, self.params)
        else:
            with QUEUEING:
                found = self.backend.call_library(self.primitive, operands, self.params)
        results = self._on_host(buffers) if found is None else [found[part or 0] for part, _, _ in self.results]
        for position, k in enumerate(self.written):
            buffers[k] = results[position]
        finished.append(None)
        for k in self.released:
            del buffers[k]

    def _on_host(self, buffers: dict[int, Any]) -> list[Any]:
        arrays: list[HostArray] = []
        for k, view in self.operands:
            arrays.append(buffers[k].host if view is None else view.over(buffers[k].host))
        if self.is_offered_memory:
            out = HOST.allocate(*self.results[0][1:]).host
            returned = silently(self.primitive.reference, *arrays, *self.params, out=out)
        else:
            returned = silently(self.primitive.reference, *arrays, *self.params)
        results = []
        for part, shape, dtype in self.results:
            array = owned(returned if part is None else returned[part], dtype, arrays)
            arrays.append(array)
            results.append(self.backend.adopt(array if array.shape == shape else array.reshape(shape)))
        return results


class Launches(Command):
    """Consecutive kernels, and what becomes of their memory. That of a temporary is needed only among them."""

    def __init__(self, plan: Plan, steps: Sequence[Step], alignment: int = ALIGNMENT) -> None:
        tasks = [step.task for step in steps]
        written = [k for task in tasks for k in task.writes]
        released = {k for task in tasks for k in task.releases}
        survivors = [k for k in written if k not in released]
        self.launches = [(launch, code) for _, launch, code, _ in steps if launch]
        self.arena = arena = plan_arena(plan._replace(tasks=tasks), survivors, alignment)
        # Memory may pass through several buffers. Its home is the name that it has in `buffers` meanwhile.
        owners = {k: arena.owners.get(k, k) for k in written}
        heirs = {owners[k]: k for k in survivors if owners[k] in owners}
        self.homes = {k: heirs.get(owner, owner) for k, owner in owners.items()}
        super().__init__(list(heirs.values()))
        self.fresh: list[tuple[int, Shape, DType]] = [(k, *plan.specs[k]) for k in self.written]
        self.inherited = [(k, owners[k]) for k in survivors if owners[k] not in owners]
        self.released = sorted(released.difference(owners))

    def place_results(self, buffers: dict[int, Any], allocate: Callable[[Shape, DType], Any]) -> None:
        for k, shape, dtype in self.fresh:
            buffers[k] = allocate(shape, dtype)
        for k, source in self.inherited:
            buffers[k] = buffers[source]


class HostLaunches(Launches):
    """One native call, with the temporaries in one block. It allocates first, and is then all or nothing."""

    def __init__(self, plan: Plan, steps: Sequence[Step]) -> None:
        super().__init__(plan, steps)
        in_block = self.arena.offsets
        launches = [step[1:] for step in steps if step.launch]
        self.table = sequence.Table(HOST.sequencer, HOST.threads, launches, self.homes, in_block, len(steps))
        self._set_sizes(plan.specs, [launch for launch, _ in self.launches], self.arena)

    def resized(self, specs: Sequence[Spec], launches: Sequence[CpuLaunch]) -> HostLaunches:
        """The same tasks in another plan from the same pattern. It has only what `run` needs."""
        other = HostLaunches.__new__(HostLaunches)
        other.table, other.written = self.table, self.written
        other.inherited, other.released = self.inherited, self.released
        other._set_sizes(specs, launches, placed(self.arena, specs, ALIGNMENT) if self.arena.events else self.arena)
        return other

    def _set_sizes(self, specs: Sequence[Spec], launches: Sequence[CpuLaunch], arena: Arena) -> None:
        grids, work = [launch.grid for launch in launches], sum([launch.work for launch in launches])
        self.native = self.table.builtin(grids, work, arena.offsets, arena.size)
        self.block_bytes = arena.size + self.table.own_bytes
        self.tiles: int = max([grid[0] for grid in grids], default=1)
        self.small: list[tuple[int, Shape, DType]] = []
        self.pooled: list[tuple[int, Shape, DType, int]] = []
        for k in self.written:
            if (nbytes := specs[k].nbytes) < POOLED_FROM:
                self.small.append((k, *specs[k]))
            else:
                self.pooled.append((k, *specs[k], size_class(nbytes)))

    def run(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        for k, shape, dtype in self.small:
            buffers[k] = HostBuffer(_empty(shape, dtype))
        for k, shape, dtype, size in self.pooled:
            buffers[k] = HostBuffer(HOST.pool.lend(size, shape, dtype))
        for k, source in self.inherited:
            buffers[k] = buffers[source]
        workspace = WORKSPACE.memory
        block = workspace if self.block_bytes <= TEMPORARY_BYTES else HOST.allocate((self.block_bytes,), UINT8).host
        threads = 1 if self.tiles == 1 else HOST.threads.reserve(min(self.tiles, config.num_threads))
        self.native(buffers, numbers, finished, workspace, block, threads)
        for k in self.released:
            del buffers[k]


class DeviceLaunch(Launches):
    """One task on a GPU."""

    def __init__(self, backend: Any, plan: Plan, step: Step) -> None:
        super().__init__(plan, [step])
        self.backend = backend

    def run(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        allocate = self.backend.allocate
        self.place_results(buffers, allocate)
        calls = []
        for launch, code in self.launches:
            memory = [buffers[k] for k in launch.buffers] + [allocate(*spec) for spec in launch.scratch]
            calls = launch.bind(code, memory, [numbers[k] for k in launch.scalars])
        queue([*self.backend.on_device(calls), partial(finished.append, None)])
        for k in self.released:
            del buffers[k]


class Measured(Command):
    """The command of one task, counted in the active profiles."""

    def __init__(self, command: Command, program: Program, plan: Plan, task: Task) -> None:
        super().__init__(command.written)
        self.command, self.specs, self.reads = command, plan.specs, task.reads
        self.label = summary.label(program, task)
        self.nbytes = summary.bytes_moved(plan, task)
        self.is_launch = bool(task.kernel or task.chain) or task.call is not None

    def run(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        inputs = [buffers[k] for k in self.reads]  # so that the peak has them beside the results
        start = perf_counter()
        self.command.run(buffers, numbers, finished)
        seconds = perf_counter() - start
        for k in self.written:
            buffer = buffers[k]
            profile.record_allocation(buffer.host if type(buffer) is HostBuffer else buffer, self.specs[k].nbytes)
        del inputs
        if self.is_launch:
            profile.record_launch(self.label, seconds, self.nbytes)
