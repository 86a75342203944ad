"""Ending a job when one of its ranks ends, so that no other waits for it."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from multiprocessing import parent_process
from typing import Any, NoReturn

LAST_WORDS_SECONDS = 0.2  # for the launcher to pass on what was printed, since an abort drops the rest

_status = 0


def is_awaited() -> bool:
    """Whether this is one of several ranks under a launcher that, like MPICH's, leaves MPI waiting for all to start.

    A rank's children inherit its variables, but not its connection to the launcher.
    """
    try:
        return int(os.environ["PMI_SIZE"]) > 1 and os.get_inheritable(int(os.environ["PMI_FD"]))
    except (KeyError, OSError, ValueError):
        return False


def end_job_with_this_rank(leave: Callable[[], None]) -> None:
    """From now on a failure aborts the job, and any other exit calls `leave`. Both start MPI if nothing has."""
    report, process = sys.excepthook, os.getpid()

    def end(status: int) -> None:
        # A child that `multiprocessing` spawns learns of its parent only after it has imported the script.
        if os.getpid() == process and parent_process() is None and (world := _world()) is not None:
            if status:
                _abort(world, status)
            leave()

    def report_and_abort(*exception: Any) -> None:
        try:
            report(*exception)
        finally:
            end(1)

    sys.excepthook, sys.exit = report_and_abort, _exit
    atexit.register(lambda: end(_status))


def _world() -> Any:
    """MPI's world, or None if no rank can be waiting in it."""
    try:
        mpi = import_module("mpi4py.MPI")
    except (ImportError, RuntimeError):  # the second if it finds no MPI library
        return None
    return mpi.COMM_WORLD if mpi.Is_initialized() and not mpi.Is_finalized() else None


def _abort(world: Any, status: int) -> None:
    try:
        print(f"ndfuse: rank {world.rank} of {world.size} failed, which ends the job", file=sys.stderr)
        sys.stderr.flush()
        sys.stdout.flush()
        time.sleep(LAST_WORDS_SECONDS)
    finally:
        world.Abort(status)


class _Exit(SystemExit):
    """Python tells no hook of the exit status. But it reads `code`, from no Python frame, if nothing caught this."""

    def __getattribute__(self, name: str) -> Any:
        global _status
        value = super().__getattribute__(name)
        if name == "code" and value is not None and sys._getframe().f_back is None:
            _status = value if isinstance(value, int) else 1
        return value


def _exit(status: Any = None, /) -> NoReturn:
    raise _Exit(status)
