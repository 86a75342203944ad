"""A program that ends a rank which waits in MPI's start for one that has ended.

MPICH's launcher does not notice the end of a rank that never started MPI, and no Python runs in a rank while MPI
starts. So this counts the launcher's children from outside, until its standard input is closed. It imports nothing of
ours, so that it starts at once.
"""

import os
import select
import signal
import sys
from contextlib import suppress
from pathlib import Path

INTERVAL_SECONDS = 0.5


def living_children(parent: int) -> int:
    count = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, its_parent, *_ = path.read_bytes().rpartition(b")")[2].split()
            count += int(its_parent) == parent and state != b"Z"
    return count


def watch(rank_process: int, launcher: int, local_ranks: int) -> None:
    was_short = False  # one count may be taken while the launcher is still starting ranks
    while not select.select([sys.stdin], [], [], INTERVAL_SECONDS)[0]:
        is_short = 0 < living_children(launcher) < local_ranks
        if is_short and was_short:
            print("ndfuse: a rank ended before it started MPI, which ends the job", file=sys.stderr, flush=True)
            os.kill(rank_process, signal.SIGKILL)  # the launcher ends the job when a signal ends a rank
            return
        was_short = is_short


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    watch(*map(int, sys.argv[1:]))
