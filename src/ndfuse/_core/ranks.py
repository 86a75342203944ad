"""This process as a rank of an MPI job, and ending the job when it ends, so that no other rank waits for it.

Nothing here starts MPI, since a program under `mpiexec` need not use it.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

LAST_WORDS_SECONDS = 0.2  # for the launcher to pass on what was printed, since an abort drops the rest
ENDED_SERVICE = "ndfuse-rank-ended"  # the name under which a rank says so, if it has no communicator of ours

_LAUNCHER_VARIABLES = [
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and its kin
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
]

_status = 0


def running_mpi() -> Any:
    """`mpi4py.MPI`, if it has been started and not finalised."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() else None


def rank_and_size() -> tuple[int, int]:
    if mpi := running_mpi():
        return mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
    for rank, size in _LAUNCHER_VARIABLES:
        with suppress(KeyError, ValueError):
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def launcher_connection() -> int | None:
    """The descriptor that leads to a launcher which, like MPICH's, leaves MPI waiting for every rank to start it.

    A rank's children inherit its variables, but as a rule not this.
    """
    with suppress(KeyError, OSError, ValueError):
        if int(os.environ["PMI_SIZE"]) > 1 and os.get_inheritable(handle := int(os.environ["PMI_FD"])):
            return handle
    return None


def launcher_process() -> int | None:
    """The process at the other end of that connection, where the system tells."""
    import socket

    if (handle := launcher_connection()) is None or not hasattr(socket, "SO_PEERCRED"):
        return None
    with suppress(OSError), socket.socket(fileno=os.dup(handle)) as connection:
        return connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # the first field of three
    return None


def _publish_end() -> None:
    if mpi := running_mpi():
        with suppress(mpi.Exception):  # another rank has said it, or there is no name service
            mpi.Publish_name(ENDED_SERVICE, str(mpi.COMM_WORLD.rank))


class Ending:
    """The hooks by which a rank that fails aborts the job, and one that ends well answers those that wait for it."""

    def __init__(self) -> None:
        self._leave: Callable[[], None] | None = None
        self._key: int | None = None
        self.is_awaited = False  # whether the program has shown that it means to start MPI
        self._process, self._report = os.getpid(), sys.excepthook
        sys.excepthook, sys.exit = self._report_and_abort, _exit
        atexit.register(lambda: self._end(_status))
        with suppress(RuntimeError):  # the main thread has ended already
            threading._register_atexit(self._end_despite_threads)  # type: ignore[attr-defined]
        self.leave_by(_publish_end)

    def leave_by(self, leave: Callable[[], None]) -> None:
        """Have this called, in place of any earlier one, at the exit or at the program's own `MPI.Finalize`."""
        self._leave = leave
        if self._key is None and (mpi := running_mpi()):
            self._key = mpi.Comm.Create_keyval(delete_fn=lambda *_: self.leave())
            mpi.COMM_SELF.Set_attr(self._key, True)  # which `Finalize` deletes as its first step

    def leave(self) -> None:
        leave, self._leave = self._leave, None
        if leave is not None:
            leave()

    def _report_and_abort(self, *exception: Any) -> None:
        try:
            self._report(*exception)
        finally:
            self._end(1)

    def _end_despite_threads(self) -> None:
        """Python waits for other threads before it calls `atexit`'s functions, and a data loader may never end."""
        if _status and any(not x.daemon and x is not threading.main_thread() for x in threading.enumerate()):
            self._end(_status)

    def _end(self, status: int) -> None:
        from multiprocessing import parent_process

        # A child that `multiprocessing` spawns learns of its parent only after it has imported the script.
        if os.getpid() != self._process or parent_process() is not None:
            return
        if not status:
            self.leave()
            if self._key is not None and (mpi := running_mpi()):
                mpi.COMM_SELF.Delete_attr(self._key)  # mpi4py finalises when Python can no longer be called
        elif mpi := running_mpi():
            _abort(lambda: mpi.COMM_WORLD.Abort(status))
        # The failure of a program that a rank's own script has started is for that script to judge.
        elif (handle := launcher_connection()) is not None and (self.is_awaited or launcher_process() == os.getppid()):
            _abort(lambda: os.write(handle, f"cmd=abort exitcode={status}\n".encode()))  # as PMI_Abort does


@cache
def ending() -> Ending:
    """From the first call on, a failure of this rank aborts the job."""
    return Ending()


def end_job_with_this_rank() -> None:
    if rank_and_size()[1] > 1:
        ending()


def _abort(abort: Callable[[], object]) -> None:
    try:
        print("ndfuse: rank {} of {} failed, which ends the job".format(*rank_and_size()), file=sys.stderr)
        sys.stderr.flush()
        sys.stdout.flush()
        time.sleep(LAST_WORDS_SECONDS)
    finally:
        abort()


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
