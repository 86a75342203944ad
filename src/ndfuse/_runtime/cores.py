"""A process's share of the cores that it has in common with others on its machine."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from ndfuse._core.settings import config
from ndfuse._core.system import usable_cores

_BLAS_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")


class Claim(NamedTuple):
    """The cores that a process may run on, and its weight against others that may run on the same ones."""

    cores: tuple[int, ...]
    weight: int

    @classmethod
    def of_this_process(cls, weight: int = 1) -> Claim:
        return cls(tuple(sorted(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else (), weight)

    def threads_among(self, claims: Iterable[Claim]) -> int:
        """The claims are those of the whole machine, this one included. A launcher may have divided it already."""
        rivals = sum(x.weight for x in claims if x.cores == self.cores or not {*x.cores}.isdisjoint(self.cores))
        return max(usable_cores() * self.weight // max(rivals, self.weight), 1)


class ThreadLimits:
    """Sets thread counts, except those that the user has set."""

    def __init__(self) -> None:
        self._kernel_threads = usable_cores()  # as long as `config` agrees, the user has left it alone
        self._blas_threads: int | None = None

    def limit_kernels(self, threads: int) -> None:
        if config.num_threads == self._kernel_threads and not os.environ.get("NDFUSE_NUM_THREADS"):
            config.num_threads = self._kernel_threads = threads

    def limit_blas(self, threads: int) -> None:
        if threads != self._blas_threads and not any(map(os.environ.get, _BLAS_VARIABLES)):
            import scipy.linalg  # noqa: F401 (it has a BLAS of its own, and only a loaded one can be limited)
            from threadpoolctl import ThreadpoolController

            for library in ThreadpoolController().select(user_api="blas").lib_controllers:
                library.set_num_threads(threads if self._blas_threads else min(threads, library.num_threads))
            self._blas_threads = threads


LIMITS = ThreadLimits()
