"""The scheduler's part in dividing the cores. Importing this adds it to new schedulers."""

from __future__ import annotations

from typing import Any

from distributed.scheduler import DEFAULT_EXTENSIONS


class SchedulerExtension:
    """Tells a worker the cores and the threads of each worker on its machine."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        scheduler.handlers["ndfuse_claims"] = self._claims

    def _claims(self, address: str) -> list[tuple[Any, int]]:
        workers = self._scheduler.workers
        neighbours = self._scheduler.host_info[workers[address].host]["addresses"] if address in workers else ()
        return [(workers[x].extra.get("ndfuse_cores", ()), workers[x].nthreads) for x in neighbours]


DEFAULT_EXTENSIONS["ndfuse"] = SchedulerExtension
