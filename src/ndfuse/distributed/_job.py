"""The MPI job: starting it, and checking that its ranks make the same calls."""

from __future__ import annotations

import time
from functools import cache
from hashlib import blake2b
from threading import main_thread
from typing import Any

import numpy as np

from ndfuse._core.errors import ShapeError
from ndfuse._runtime.cores import LIMITS, Claim
from ndfuse.distributed._ending import end_job_with_this_rank, is_awaited

EXITED = "has exited"
SHOWN_CHARACTERS = 200
SPIN_SECONDS = 0.002
NAP_SECONDS = 0.0002


class MismatchError(ShapeError):
    """The ranks of a job made different collective calls, or made them on different shapes or dtypes."""


def _comparison(calls: list[str]) -> str:
    """A line for the first rank with each call. A call on a large tree is cut to the part that differs."""
    lines = ["all ranks must make the same collective calls, on the same shapes and dtypes:"]
    common = next((k for k, letters in enumerate(zip(*calls, strict=False)) if len({*letters}) > 1), 0)
    start = max(common - SHOWN_CHARACTERS // 2, 0)
    end = start + SHOWN_CHARACTERS
    for call in dict.fromkeys(calls):
        lines.append(f"  rank {calls.index(call)} {'...' * (start > 0)}{call[start:end]}{'...' * (end < len(call))}")
    return "\n".join(lines)


class Job:
    """MPI's world, with a communicator of our own so that our messages never meet the user's."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise ImportError(f'nf.distributed needs mpi4py: pip install "ndfuse[distributed]" ({error})') from None
        except RuntimeError as error:
            raise ImportError("nf.distributed needs an MPI library; for one, pip install mpich") from error
        self.mpi: Any = MPI
        self.communicator: Any = MPI.COMM_WORLD.Dup()
        self.rank: int = self.communicator.rank
        self.size: int = self.communicator.size
        if self.size > 1:
            _protect()
            self._divide_cores()

    def agree(self, call: str) -> None:
        """Wait for every rank to describe its next call. If they differ, all raise, and can go on to another."""
        calls = self._calls_if_different(call)
        if calls:
            raise MismatchError(_comparison(calls))

    def _calls_if_different(self, call: str) -> list[str]:
        own = np.frombuffer(blake2b(call.encode(), digest_size=8).digest(), np.uint64)
        digests = np.empty(self.size, np.uint64)
        request, start = self.communicator.Iallgather(own, digests), time.monotonic()
        while not request.Test():  # MPI's own wait would take a whole core, and be deaf to Ctrl-C
            if time.monotonic() - start > SPIN_SECONDS:
                time.sleep(NAP_SECONDS)
        return [] if (digests == own).all() else list(self.communicator.allgather(call))

    def _divide_cores(self) -> None:
        machine, claim = self.communicator.Split_type(self.mpi.COMM_TYPE_SHARED), Claim.of_this_process()
        threads = claim.threads_among(machine.allgather(claim))
        machine.Free()
        if main_thread().is_alive():  # a rank that starts MPI only to leave is past importing SciPy
            LIMITS.limit_kernels(threads)
            LIMITS.limit_blas(threads)

    def leave(self) -> None:
        """Answer every collective that the others still make, so that it raises there and does not wait."""
        while self._calls_if_different(EXITED):
            pass


@cache
def job() -> Job:
    """The first call starts MPI, and waits for the first call on every other rank."""
    return Job()


@cache
def _protect() -> None:
    end_job_with_this_rank(lambda: job().leave())


if is_awaited():
    _protect()
