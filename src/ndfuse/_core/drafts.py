"""Folders in which a file is written before it takes its name, and the removal of those that killed processes left.

A draft's folder holds a lock, which the system frees however its process ends. So a folder whose lock can be taken is
abandoned. A user's drafts in one directory lie together in one folder, so that a save need not list that directory.
"""

from __future__ import annotations

import os
import platform
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

# Some network file systems keep each machine's locks to itself, so another machine's draft must also be this old.
FOREIGN_DRAFT_SECONDS = 24 * 3600

_MACHINE = f"{crc32(os.fsencode(platform.node())):08x}"
_FOLDER = re.compile(r"\.ndfuse-draft-(?P<machine>[0-9a-f]{8})-[0-9a-f]{16}")
_ALL_MACHINES = "0" * 8
_LOCK = ".ndfuse-lock"

if sys.platform == "win32":
    import msvcrt

    def _lock(file: BinaryIO, wait: bool) -> None:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
        except OSError as error:
            raise BlockingIOError from error
else:
    import fcntl

    def _lock(file: BinaryIO, wait: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _claim(file: BinaryIO, wait: bool = False) -> bool | None:
    """Whether the folder of this lock file is ours from now on; None if its file system has no locks."""
    try:
        _lock(file, wait)
        # Whoever held the lock before may have removed the folder.
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError:
        return None


def _remove(folder: Path, lock: BinaryIO) -> None:
    """The lock goes last, so that nobody claims the folder while it is being emptied."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name != _LOCK:
                os.unlink(folder / name)
        if sys.platform == "win32":  # which removes no open file
            lock.close()
        os.unlink(lock.name)
        lock.close()
        folder.rmdir()


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def _home(directory: Path) -> Path:
    return directory / f".ndfuse-drafts-{_user()}"


def _is_trusted(home: Path) -> bool:
    """In a directory that others can write to, anything may have that name. Some mounts give all files one owner."""
    status = home.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid in (_user(), home.parent.stat().st_uid)


def remove_abandoned(directory: Path) -> None:
    """Remove the drafts in a directory that no living process is writing."""
    with suppress(OSError):
        if _is_trusted(home := _home(directory)):
            for folder in home.iterdir():
                with suppress(OSError):
                    _remove_if_abandoned(folder)
            home.rmdir()


def _remove_if_abandoned(folder: Path) -> None:
    status, match = folder.lstat(), _FOLDER.fullmatch(folder.name)
    is_old = time.time() - status.st_mtime > FOREIGN_DRAFT_SECONDS
    if match and stat.S_ISDIR(status.st_mode) and (is_old or match["machine"] in (_MACHINE, _ALL_MACHINES)):
        with (folder / _LOCK).open("ab", buffering=0) as lock:
            if _claim(lock):
                _remove(folder, lock)


def _new_folder(home: Path, turn: str | None) -> Path:
    is_trusted = _is_trusted(home)
    if turn and is_trusted:
        folder = home / f".ndfuse-draft-{_ALL_MACHINES}-{crc32(os.fsencode(turn)):016x}"
    else:
        folder = (home if is_trusted else home.parent) / f".ndfuse-draft-{_MACHINE}-{os.urandom(8).hex()}"
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    return folder


@contextmanager
def draft_folder(directory: Path, turn: str | None = None) -> Iterator[Path]:
    """A private folder for files, on the file system of `directory`. It is gone after the block.

    Blocks that give the same `turn` run one at a time, in whichever processes they are.
    """
    home = _home(directory)
    remove_abandoned(directory)  # first, since they may be what fills the disk
    try:
        while True:
            with suppress(FileExistsError):
                home.mkdir(0o700)
            try:
                folder = _new_folder(home, turn)
                lock = (folder / _LOCK).open("ab", buffering=0)
            except FileNotFoundError:  # another save has just tidied up
                continue
            with lock:
                if _claim(lock, wait=True) is not False:
                    try:
                        yield folder
                    finally:
                        _remove(folder, lock)
                    return
    except BaseException:
        remove_abandoned(directory)  # ours too, if the error came before it was locked
        raise
    finally:
        with suppress(OSError):
            home.rmdir()
