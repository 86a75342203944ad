"""A native loop's launches of kernels that have work for several threads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.base import Source
from ndfuse._backends.cpu.driver import DriverWriter, Place, _work
from ndfuse._backends.cpu.launch import CpuLaunch
from ndfuse._backends.cpu.llvm import typed
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.cpu.threads import ThreadPool
from ndfuse._compiler.ir import Kernel
from ndfuse._core.dtypes import INT64
from ndfuse._graph.primitive import Spec


class Team(NamedTuple):
    """The threads that a driver is written for. A forked child's pool has another state."""

    pool: ThreadPool
    state: int
    threads: int


class TeamWriter(DriverWriter):
    """It hands a launch of several tiles to the thread pool. Only one driver that `uses_pool` may run at a time."""

    def __init__(
        self,
        target: Target,
        load: Callable[[Source], Any],
        operands: Sequence[Spec],
        steady: Collection[int],
        team: Team,
    ) -> None:
        super().__init__(target, load, operands, steady)
        self._team, self.uses_pool = team, False

    def launch(self, kernel: Kernel, launch: CpuLaunch, buffers: Sequence[Place], scalars: Sequence[Any]) -> None:
        if launch.is_serial:
            return super().launch(kernel, launch, buffers, scalars)
        self.uses_pool, self._work = True, self._work + _work(kernel)
        self._codes.append(code := self._load(launch.source))
        pool, grid = self._team.pool, np.frombuffer(launch.grid, INT64).tolist()
        threads = min(grid[0], self._team.threads)
        pool.reserve(threads)
        words = [typed(self._word(x)) for x in np.frombuffer(launch.pack_scalars(*scalars), INT64).tolist()]
        arguments = self._stacked([*(f"ptr {self._address(place)}" for place in buffers), *words])
        addresses = ctypes.cast(pool.launch, ctypes.c_void_p).value or 0, self._team.state, code["kernel"], threads
        function, state, entry, limit = map(self._function, addresses)
        self._f.line(
            f"call void {function}(ptr {state}, ptr {entry}, ptr {self._table(grid)}, ptr {arguments}, ptr {limit})"
        )
