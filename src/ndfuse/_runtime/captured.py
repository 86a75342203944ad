"""Commands for a plan that is run again and again on CUDA: the kernels between two library calls are one graph.

A graph fixes its addresses and scalars. The pool hands a loop the same few addresses, so graphs are kept by those,
and nothing is copied into or out of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ndfuse._runtime.commands import QUEUEING, Command, Launches, Step
from ndfuse._runtime.executable import Executable

MAX_GRAPHS = 8  # for one run of kernels
MAX_SEEN = 64
MAX_PRIVATE_BYTES = 1 << 26  # kernels that move more than this take far longer than their launches


class CapturedLaunches(Launches):
    """The temporaries belong to the graphs. One is made the second time that the same addresses and scalars come."""

    def __init__(self, executable: Executable, steps: Sequence[Step]) -> None:
        super().__init__(executable.plan, steps)
        self.backend: Any = executable.backend
        self.private = {k: executable.plan.specs[k] for k in self.arena.offsets}
        used = {self.homes.get(k, k) for launch, _ in self.launches for k in launch.buffers}
        self._shared, self._marks = sorted(used - self.private.keys()), [None] * len(steps)
        self._scalars = sorted({k for launch, _ in self.launches for k in launch.scalars})
        self._private_buffers: dict[int, Any] = {}
        self._graphs: dict[Any, Callable[[], None]] = {}
        self._seen: set[Any] = set()

    def run(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        buffers.update((k, self.backend.allocate(shape, dtype)) for k, shape, dtype in self.fresh)
        buffers.update((k, buffers[source]) for k, source in self.inherited)
        scalars = (np.asarray(numbers[k]).tobytes() for k in self._scalars)
        key = (*[buffers[k].handle.ptr for k in self._shared], *scalars)
        with QUEUEING:
            (self._graphs.get(key) or self._queuer(buffers, numbers, key))()
        finished += self._marks
        for k in self.released:
            del buffers[k]

    def _queuer(self, buffers: dict[int, Any], numbers: Mapping[int, Any], key: Any) -> Callable[[], Any]:
        self._private_buffers = self._private_buffers or {k: self.backend.allocate(*x) for k, x in self.private.items()}
        memory = buffers | self._private_buffers

        def bound() -> list[Callable[[], None]]:
            return [
                launch.bind(
                    code, [memory[self.homes.get(k, k)] for k in launch.buffers], [numbers[k] for k in launch.scalars]
                )
                for launch, code in self.launches
            ]

        if key not in self._seen:
            self._seen = {key, *(self._seen if len(self._seen) < MAX_SEEN else ())}
            return lambda: [launch() for launch in bound()]
        if len(self._graphs) == MAX_GRAPHS:
            self._seen.discard(oldest := next(iter(self._graphs)))
            del self._graphs[oldest]
        graph: Callable[[], None] = self.backend.capture(bound)
        self._graphs[key] = graph
        return graph


def captured_commands(executable: Executable) -> list[Command]:
    """CuPy does not let cuBLAS be captured, so library calls run between the graphs."""
    commands: list[Command] = []
    for are_kernels, group in groupby(executable.steps(), lambda step: step.task.call is None):
        steps = list(group)
        run = CapturedLaunches(executable, steps) if are_kernels else None
        if run and len(run.launches) > 1 and sum(spec.nbytes for spec in run.private.values()) <= MAX_PRIVATE_BYTES:
            commands.append(run)
        else:
            commands += [executable.command_for([step]) for step in steps]
    return commands
