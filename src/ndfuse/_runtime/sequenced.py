"""A CPU plan that is run many times, with its temporaries in one block and its launches in one native call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np

from ndfuse._backends.cpu.launch import scalar_packer
from ndfuse._backends.cpu.memory import ALIGNMENT
from ndfuse._backends.cpu.sequence import Call, table_for
from ndfuse._compiler.arena import Arena, plan_arena
from ndfuse._compiler.loops import turns
from ndfuse._compiler.memory import Task
from ndfuse._core.dtypes import UINT8, DType, HostArray
from ndfuse._core.settings import config
from ndfuse._core.shapes import Shape
from ndfuse._ir.primitive import Library
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.evaluate import EVALUATING
from ndfuse._runtime.executable import Executable

# All temporaries live as long as the run, and an interrupt waits for it.
# Larger plans gain nothing to make up for that.
MAX_HELD = 1 << 28
MAX_WORK = 1 << 33  # turns of innermost loops

_NO_BLOCK = np.empty(0, UINT8)


class _Launches(NamedTuple):
    fresh: list[tuple[int, Shape, DType]]  # the slots to fill first
    table: HostArray
    address: int  # of the table


def sequenced(executable: Executable, arguments: Sequence[int], results: Sequence[int]) -> SequencedPlan | None:
    """None if the plan is too large to gain."""
    tasks, arena = executable.plan.tasks, plan_arena(executable.plan, results, ALIGNMENT)
    kernels = (task.kernel for task in tasks if task.kernel)
    work = sum(turns(kernel.loops) * max(map(turns, kernel.nests()[1:]), default=1) for kernel in kernels)
    held = sum(executable.program[k].nbytes for task in tasks if task.call is not None for k in task.writes)
    is_worthwhile = arena.size + held <= MAX_HELD and work <= MAX_WORK
    return SequencedPlan(executable, arguments, results, arena) if is_worthwhile else None


class SequencedPlan:
    """`arguments` and `results` are buffers. The first array that kernels get is the block."""

    def __init__(self, executable: Executable, arguments: Sequence[int], results: Sequence[int], arena: Arena) -> None:
        self._executable, self._specs, self._arena = executable, executable.plan.specs, arena
        written = (k for task in executable.plan.tasks for k in task.writes)
        others = [k for k in written if k not in arena.offsets and k not in arena.owners]
        self._slots = {k: slot for slot, k in enumerate([*arguments, *others], 1)}
        self._spare, self._results = [None] * len(others), [self._place(k)[0] for k in results]
        self.scalars = list(dict.fromkeys(k for launch in executable.launches if launch for k in launch.scalars))
        self.pack = scalar_packer(executable.program[k].dtype for k in self.scalars)
        self._steps: list[_Launches | Task] = []
        for is_call, run in groupby(executable.steps, lambda step: step[0].call is not None):
            steps = list(run)
            self._steps += [task for task, *_ in steps] if is_call else [self._launches(steps)]

    def _place(self, buffer: int) -> tuple[int, int]:
        owner = self._arena.owners.get(buffer, buffer)
        return (self._slots[owner], 0) if owner in self._slots else (0, self._arena.offsets[owner])

    def _launches(self, steps: Iterable[tuple[Task, Any, Any]]) -> _Launches:
        fresh: list[tuple[int, Shape, DType]] = []
        calls, words = [], {k: position for position, k in enumerate(self.scalars)}
        for task, launch, code in steps:
            fresh += [(self._slots[k], *self._specs[k]) for k in task.writes if k in self._slots]
            if launch:
                calls.append(
                    Call(launch, code, [*map(self._place, launch.buffers)], [words[k] for k in launch.scalars])
                )
        table = table_for(calls)
        return _Launches(fresh, table, table.ctypes.data)

    def _array(self, buffer: int, arrays: Sequence[Any]) -> HostArray:
        slot, offset = self._place(buffer)
        return arrays[slot] if slot else np.ndarray(*self._specs[buffer], arrays[0], offset)

    def run(self, scalars: bytes, *arguments: HostArray) -> list[HostArray]:
        """The results. `scalars` is what `pack` makes of the values of the constants in `self.scalars`."""
        pool, threads, size = HOST.threads, config.num_threads, self._arena.size
        with EVALUATING:
            pool.reserve(threads)
            arrays: list[Any] = [HOST.allocate((size,), UINT8).host if size else _NO_BLOCK, *arguments, *self._spare]
            for step in self._steps:
                if isinstance(step, Task):
                    self._call_library(step, arrays)
                    continue
                for slot, shape, dtype in step.fresh:
                    arrays[slot] = HOST.allocate(shape, dtype).host
                HOST.sequence(pool.launch, pool.state, step.address, tuple(arrays), scalars, threads)
        return [arrays[slot] for slot in self._results]

    def _call_library(self, task: Task, arrays: list[Any]) -> None:
        call = self._executable.program[cast(int, task.call)]
        HOST.call_library(cast(Library, call.primitive), (), call.params)
        results = self._executable.call_library(task, *[self._array(k, arrays) for k, _ in task.operands])
        for k, result in zip(task.writes, results, strict=True):
            arrays[self._slots[k]] = result
