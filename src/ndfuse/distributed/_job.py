"""The MPI job: starting it, and checking that its ranks make the same calls."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any

import numpy as np

from ndfuse._core.errors import ShapeError
from ndfuse._core.ranks import ENDED_SERVICE, ending, launcher_connection, launcher_process, running_mpi
from ndfuse._runtime.cores import LIMITS, Claim

EXITED = "has exited"
SHOWN_CHARACTERS = 200
SPIN_SECONDS = 0.002
NAP_SECONDS = 0.0002
LOOKUP_SECONDS = 0.5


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


@contextmanager
def _watched() -> Iterator[None]:
    """While the block starts MPI, the end of another rank on this machine ends the job."""
    launcher, local_ranks = launcher_process(), os.environ.get("MPI_LOCALNRANKS", "1")
    if not launcher or local_ranks == "1" or "mpi4py.MPI" in sys.modules:
        yield
        return
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_watchdog.py"))]
    with subprocess.Popen([*program, str(os.getpid()), str(launcher), local_ranks], stdin=subprocess.PIPE) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _wait(request: Any, check: Callable[[], None] = lambda: None) -> None:
    """MPI's own wait would take a whole core, and be deaf to Ctrl-C. `check` is called now and then."""
    start = checked = time.monotonic()
    while not request.Test():
        if (now := time.monotonic()) - start > SPIN_SECONDS:
            time.sleep(NAP_SECONDS)
        if now - checked > LOOKUP_SECONDS:
            check()
            checked = now


class Job:
    """MPI's world, with a communicator of our own so that our messages never meet the user's."""

    def __init__(self) -> None:
        try:
            with _watched():
                from mpi4py import MPI
        except ImportError as error:
            raise ImportError(f'nf.distributed needs mpi4py: pip install "ndfuse[distributed]" ({error})') from None
        except RuntimeError as error:
            raise ImportError("nf.distributed needs an MPI library; for one, pip install mpich") from error
        self.mpi: Any = MPI
        self._thread = current_thread()
        if MPI.COMM_WORLD.size > 1:
            ending()
        self.communicator, request = MPI.COMM_WORLD.Idup()
        _wait(request, self._check_that_none_has_ended)
        self.rank: int = self.communicator.rank
        self.size: int = self.communicator.size
        if self.size > 1:
            ending().leave_by(self._leave)
            self._divide_cores()

    def _check_that_none_has_ended(self) -> None:
        with suppress(self.mpi.Exception):
            rank = self.mpi.Lookup_name(ENDED_SERVICE)
            raise MismatchError(f"all ranks must make the same collective calls, and rank {rank} {EXITED}")

    def agree(self, call: str, vote: bool = False) -> bool:
        """Wait for every rank to describe its next call, and tell whether all voted yes.

        If the calls differ, all raise, and can go on to another.
        """
        if current_thread() is not self._thread:  # threads reach their calls in another order on each rank
            call += f" in the thread {current_thread().name!r}"
        calls, is_unanimous = self._compare(call, vote)
        if calls:
            raise MismatchError(_comparison(calls))
        return is_unanimous

    def _compare(self, call: str, vote: bool = False) -> tuple[list[str], bool]:
        """Every rank's call if they differ, and whether all voted yes."""
        digest = blake2b(call.encode(), digest_size=8).digest()
        own, rows = np.array([int.from_bytes(digest), vote], np.uint64), np.empty((self.size, 2), np.uint64)
        _wait(self.communicator.Iallgather(own, rows))
        return [] if (rows[:, 0] == own[0]).all() else list(self.communicator.allgather(call)), bool(rows[:, 1].all())

    def _divide_cores(self) -> None:
        machine, claim = self.communicator.Split_type(self.mpi.COMM_TYPE_SHARED), Claim.of_this_process()
        threads = claim.threads_among(machine.allgather(claim))
        machine.Free()
        if main_thread().is_alive():  # a rank that starts MPI only to leave is past importing SciPy
            LIMITS.limit_kernels(threads)
            LIMITS.limit_blas(threads)

    def _leave(self) -> None:
        """Answer every collective that the others still make, so that it raises there and does not wait."""
        while self._compare(EXITED)[0]:
            pass


@cache
def job() -> Job:
    """The first call starts MPI, and waits for the first call on every other rank."""
    return Job()


def _join_and_leave() -> None:
    """The others may be waiting in MPI's start, also on machines where no watchdog sees this rank end."""
    with suppress(ImportError, MismatchError):
        if "mpi4py.MPI" not in sys.modules or running_mpi():
            job()
            ending().leave()


if launcher_connection() is not None:
    ending().leave_by(_join_and_leave)
    ending().is_awaited = True
