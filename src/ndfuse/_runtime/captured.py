"""A plan that is run again and again on a GPU, with each run of kernels between library calls as one CUDA graph.

A graph fixes its addresses and scalars. The pool hands a loop the same few addresses, so graphs are kept by those,
and nothing is copied into or out of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from ndfuse._runtime import profile
from ndfuse._runtime.executable import Executable

MAX_GRAPHS = 8  # for one run of kernels
MAX_SEEN = 64
MAX_PRIVATE_BYTES = 1 << 26  # kernels that move more than this take far longer than their launches


def _part(executable: Executable, steps: Sequence[Any]) -> Executable:
    part = copy(executable)
    part.steps = list(steps)
    return part


class CapturedRun:
    """Consecutive kernels. The memory that is written and released among them belongs to their graphs."""

    def __init__(self, part: Executable) -> None:
        self.part, self.backend, tasks = part, part.backend, [task for task, _, _ in part.steps]
        self.roots: dict[int, int] = {}  # for each buffer written here, the first that had its memory
        for task in tasks:
            for k in task.writes:
                self.roots[k] = self.roots.get(task.reuses[k], task.reuses[k]) if k in task.reuses else k
        released = {k for task in tasks for k in task.releases}
        used = {k for task in tasks for k in (*task.reads, *task.reuses.values())}
        self.given = sorted(used - self.roots.keys())
        self.survivors = sorted(self.roots.keys() - released)
        self.dropped = sorted(released - self.roots.keys())
        fresh = {root for root in self.roots.values() if root in self.roots}
        self.fresh = sorted(fresh.intersection(self.roots[k] for k in self.survivors))
        self.private = sorted(fresh.difference(self.fresh))
        self.scalars = sorted({k for _, launch, _ in part.steps if launch for k in launch.scalars})
        self._private_buffers: dict[int, Any] = {}
        self._graphs: dict[Any, Callable[[], None]] = {}
        self._seen: set[Any] = set()

    @property
    def is_worthwhile(self) -> bool:
        specs = [self.part.plan.specs[k] for k in self.private]
        private_bytes = sum(prod(shape) * dtype.itemsize for shape, dtype in specs)
        return sum(launch is not None for _, launch, _ in self.part.steps) > 1 and private_bytes <= MAX_PRIVATE_BYTES

    def execute(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        """`Executable.execute`. A graph is made the second time that the same addresses and scalars come."""
        allocate, specs = self.backend.allocate, self.part.plan.specs
        memory: dict[int, Any] = {k: buffers[k] for k in self.given} | {k: allocate(*specs[k]) for k in self.fresh}
        key = (*[x.handle.ptr for x in memory.values()], *[np.asarray(numbers[k]).tobytes() for k in self.scalars])
        graph = self._graphs.get(key)
        if graph is None:
            self._private_buffers = self._private_buffers or {k: allocate(*specs[k]) for k in self.private}
            graph = self._launches(memory | self._private_buffers, numbers, key)
        graph()
        buffers.update((k, memory[self.roots[k]]) for k in self.survivors)
        for k in self.dropped:
            del buffers[k]

    def _launches(self, memory: Mapping[int, Any], numbers: Mapping[int, Any], key: Any) -> Callable[[], Any]:
        def bound() -> list[Callable[[], None]]:
            return [
                launch.bind(
                    code, [memory[self.roots.get(k, k)] for k in launch.buffers], [numbers[k] for k in launch.scalars]
                )
                for _, launch, code in self.part.steps
                if launch
            ]

        if key not in self._seen:
            self._seen = {key, *(self._seen if len(self._seen) < MAX_SEEN else ())}
            return lambda: [launch() for launch in bound()]
        if len(self._graphs) == MAX_GRAPHS:
            self._seen.discard(oldest := next(iter(self._graphs)))
            del self._graphs[oldest]
        graph: Callable[[], None] = self.backend.capture(bound)  # type: ignore[attr-defined]
        self._graphs[key] = graph
        return graph


class CapturedPlan:
    """CuPy does not let cuBLAS be captured, so library calls run between the graphs. A profile sees plain launches."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._parts: list[Executable | CapturedRun] = []
        for are_kernels, steps in groupby(executable.steps, lambda step: step[0].call is None):
            part = _part(executable, list(steps))
            self._parts.append(run if are_kernels and (run := CapturedRun(part)).is_worthwhile else part)

    def execute(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        for part in [self._executable] if profile.ACTIVE else self._parts:
            part.execute(buffers, numbers, finished)
