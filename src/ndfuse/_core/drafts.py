"""Drafts, in which files are written before they take their names, and the removal of those that killed processes left.

Beside each draft lies a file with a lock, which the system frees however its process ends. So a draft whose lock can
be taken is abandoned.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import FileIO
from pathlib import Path
from zlib import crc32

PREFIX = ".ndfuse-draft-"
# Some network file systems keep each machine's locks to itself, so another machine's draft must also be this old.
FOREIGN_DRAFT_SECONDS = 24 * 3600
# A larger folder is searched at a process's first save and then only now and again, or filling it would be quadratic.
NAMES_LISTED_PER_SAVE = 50

_MACHINE = f"{crc32(os.fsencode(platform.node())):08x}"
_ALL_MACHINES = "0" * 8
_LOCK_NAME = re.compile(re.escape(PREFIX) + r"(?P<machine>[0-9a-f]{8})-\w{8}\.lock")

if sys.platform == "win32":
    import msvcrt

    _OPEN_FLAGS = os.O_RDWR

    def _lock(file: FileIO, wait: bool) -> None:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
        except OSError as error:
            raise BlockingIOError from error
else:
    _OPEN_FLAGS = os.O_RDWR | os.O_NOFOLLOW

    def _lock(file: FileIO, wait: bool) -> None:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _claim(lock: FileIO, name: str, wait: bool) -> bool | None:
    """Whether the draft of this lock file is ours from now on; None if the system or its file system has no locks."""
    try:
        _lock(lock, wait)
        return os.path.samestat(os.fstat(lock.fileno()), os.stat(name))  # its last holder may have removed it
    except (BlockingIOError, FileNotFoundError):
        return False
    except (ImportError, OSError):
        return None


def _remove(lock: FileIO, name: str) -> None:
    """The lock goes last, so that whatever cannot be removed now is found again."""
    with suppress(OSError):
        draft = name.removesuffix(".lock")
        if os.access(draft, os.F_OK):
            shutil.rmtree(draft) if os.path.isdir(draft) else os.unlink(draft)
        if sys.platform == "win32":  # which removes no open file
            lock.close()
        os.unlink(name)


@lru_cache(64)
def _saves_until_search(folder: str) -> list[int]:
    return [0]


def remove_abandoned(folder: str | Path) -> None:
    """Remove the drafts in a folder that no living process is writing."""
    with suppress(OSError):
        names = os.listdir(folder)
        _saves_until_search(os.path.abspath(folder))[0] = len(names) // NAMES_LISTED_PER_SAVE
        for match in filter(None, map(_LOCK_NAME.fullmatch, names)):
            name = os.path.join(folder, match[0])
            with suppress(OSError), FileIO(os.open(name, _OPEN_FLAGS), "r+") as lock:
                is_old = time.time() - os.stat(name).st_mtime > FOREIGN_DRAFT_SECONDS
                if (is_old or match["machine"] in (_MACHINE, _ALL_MACHINES)) and _claim(lock, name, wait=False):
                    _remove(lock, name)


@contextmanager
def new_draft(folder: str | Path, turn: str | None = None) -> Iterator[str]:
    """An unused path in a folder. The file or folder that the block leaves there is removed.

    Blocks that give the same `turn` run one at a time, in whichever processes they are.
    """
    countdown = _saves_until_search(os.path.abspath(folder))
    countdown[0] -= 1
    if countdown[0] < 0:
        remove_abandoned(folder)  # before the writing, since they may be what fills the disk
    try:
        while True:
            if turn is None:
                handle, name = tempfile.mkstemp(".lock", f"{PREFIX}{_MACHINE}-", folder)
            else:
                name = os.path.join(folder, f"{PREFIX}{_ALL_MACHINES}-{crc32(os.fsencode(turn)):08x}.lock")
                handle = os.open(name, _OPEN_FLAGS | os.O_CREAT, 0o600)
            with FileIO(handle, "r+") as lock:
                if _claim(lock, name, wait=True) is not False:
                    try:
                        yield name.removesuffix(".lock")
                    finally:
                        _remove(lock, name)
                    return
    except KeyboardInterrupt:
        remove_abandoned(folder)  # ours, if this came while it was being made or removed
        raise
