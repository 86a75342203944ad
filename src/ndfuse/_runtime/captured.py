"""The command that runs several launches on CUDA as one graph.

A graph fixes its addresses and scalars. The pool hands a loop the same few addresses, so graphs are kept by those,
and nothing is copied into or out of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from ndfuse._backends.queueing import QUEUEING, Call, for_last_objects, queue
from ndfuse._compiler.tasks import Plan
from ndfuse._core.dtypes import UINT8
from ndfuse._core.settings import config
from ndfuse._runtime.commands import Launches, Step

ALIGNMENT = 256  # that of any allocation; cuBLAS would pick other kernels for less, which round otherwise
MAX_GRAPHS = 8
MAX_SEEN = 64
# A capture takes as long as a few runs without one. These are the parts of it that a run earns, with and without.
HIT, MISS = 1 / 4, 1 / 64


def _bits(numbers: Sequence[Any]) -> bytes:
    return b"".join([x.dtype.char.encode() + x.tobytes() for x in map(np.asarray, numbers)])


class CapturedLaunches(Launches):
    """It allocates first, and is then all or nothing. The temporaries, and then any scratch memory, are in one block.

    A graph is made the second time that the same addresses and scalars come, while earlier ones have been worth it.
    """

    def __init__(self, backend: Any, plan: Plan, steps: Sequence[Step]) -> None:
        super().__init__(plan, steps, ALIGNMENT)
        self.backend, self._specs, self._marks = backend, plan.specs, [None] * len(steps)
        used = {self.homes.get(k, k) for launch, _ in self.launches for k in launch.buffers}
        self._outside = sorted(used - self.arena.offsets.keys())
        self._scalars = sorted({k for launch, _ in self.launches for k in launch.scalars})
        self._scratch_starts = [
            list(accumulate((-(-x.nbytes // ALIGNMENT) * ALIGNMENT for x in launch.scratch), initial=self.arena.size))
            for launch, _ in self.launches
        ]
        self.block_shape = (max((starts[-1] for starts in self._scratch_starts), default=0),)
        self._bits = for_last_objects(_bits)
        self._graphs: dict[Any, list[Call]] = {}
        self._seen: set[Any] = set()
        self._captures_left = float(MAX_GRAPHS)

    def run(self, buffers: dict[int, Any], numbers: Mapping[int, Any], finished: list[None]) -> None:
        allocate = self.backend.allocate
        block = allocate(self.block_shape, UINT8)
        self.place_results(buffers, allocate)
        addresses = [buffers[k].handle.ptr for k in self._outside]
        key = block.handle.ptr, *addresses, self._bits([numbers[k] for k in self._scalars]), config.tf32
        graph = self._graphs.get(key)
        self._captures_left = min(self._captures_left + (MISS if graph is None else HIT), MAX_GRAPHS)
        calls = self._new_calls(partial(self.bind, block, buffers, numbers), key) if graph is None else graph
        queue([*self.backend.on_device(calls), partial(finished.extend, self._marks)])
        for k in self.released:
            del buffers[k]

    def bind(self, block: Any, buffers: Mapping[int, Any], numbers: Mapping[int, Any]) -> list[Call]:
        """The calls of all its launches. The `buffers` have all that is not in the block."""
        part = partial(self.backend.part_of, block)
        memory = {**buffers, **{k: part(start, self._specs[k]) for k, start in self.arena.offsets.items()}}
        calls = []
        for (launch, code), starts in zip(self.launches, self._scratch_starts, strict=True):
            given = [*(memory[self.homes.get(k, k)] for k in launch.buffers), *map(part, starts, launch.scratch)]
            calls += launch.bind(code, given, [numbers[k] for k in launch.scalars])
        return calls

    def _new_calls(self, bound: Callable[[], list[Call]], key: Any) -> list[Call]:
        with QUEUEING:
            if key not in self._seen or self._captures_left < 1:
                self._seen = {key, *(self._seen if len(self._seen) < MAX_SEEN else ())}
                return bound()
            if len(self._graphs) == MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._captures_left -= 1
            self._graphs[key] = [self.backend.capture(bound)]
            return self._graphs[key]
