"""Keeping a worker within its share of the cores and its memory limit. Importing this adds it to new workers."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic
from typing import Any

from distributed.worker import DEFAULT_EXTENSIONS
from tornado.ioloop import PeriodicCallback

from ndfuse._core.system import usable_cores
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.cores import LIMITS, Claim

TURN_MILLISECONDS = 100  # as often as a worker measures its memory
RECOUNT_SECONDS = 5
SPARE_FRACTION = 16  # of the memory limit, for freed buffers


class WorkerExtension:
    """A worker starts with the threads that Dask gave it, and takes its exact share once it stores large arrays.

    So a cluster that never uses ndfuse sends no message, and its BLAS is left alone.
    """

    def __init__(self, worker: Any) -> None:
        self._worker, self._claim = worker, Claim.of_this_process(worker.state.nthreads)
        self._has_own_process = not worker.scheduler.address.startswith("inproc://")
        self._recount_at = 0.0
        worker.startup_information["ndfuse_cores"] = lambda _: self._claim.cores
        worker.periodic_callbacks["ndfuse"] = PeriodicCallback(self._turn, TURN_MILLISECONDS)
        if self._has_own_process:
            LIMITS.limit_kernels(min(worker.state.nthreads, usable_cores()))

    async def _turn(self) -> None:
        if not HOST.pool.in_use and not HOST.pool.spare:
            return
        # Spilling a chunk must lower the process's memory, or the worker would pause for good.
        if limit := self._worker.memory_manager.memory_limit:
            HOST.pool.trim(limit // SPARE_FRACTION)
        if self._has_own_process and monotonic() >= self._recount_at:
            self._recount_at = monotonic() + RECOUNT_SECONDS
            with suppress(OSError):  # the worker itself deals with a lost scheduler
                claims = await self._worker.scheduler.ndfuse_claims(address=self._worker.address)
                threads = self._claim.threads_among(Claim(tuple(cores), weight) for cores, weight in claims)
                LIMITS.limit_kernels(threads)
                LIMITS.limit_blas(threads)


DEFAULT_EXTENSIONS["ndfuse"] = WorkerExtension
