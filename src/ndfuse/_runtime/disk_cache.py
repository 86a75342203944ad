"""Machine code and plans on disk. The cache only saves time: whatever is wrong with an entry, it is made again."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from ndfuse._core.loading import LazyModule
from ndfuse._core.settings import config
from ndfuse._core.version import __version__

if TYPE_CHECKING:
    from ndfuse._core import drafts
else:
    drafts = LazyModule("ndfuse._core.drafts")

MAX_BYTES = 1 << 28
MAX_ENTRIES = 1 << 14  # since a process lists them all when it first writes one
PLAN_SUFFIX = ".plan"
_SLACK = 16  # a trim leaves this share of the limit free, for the writes until the next

# The modules that turn a text into a binary. A change to any other that matters shows in the text.
_PACKAGE = Path(__file__).parents[1]
COMPILERS = ("cpu/target.py", "cpu/driver.py", "gpu/cuda.py", "gpu/opencl.py")

# Entries, and drafts that ndfuse 0.1 left. Nothing else in the folder is counted or removed.
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.plan|\.\w+\.draft)?")
_room: dict[Path, int] = {}  # the bytes that this process may write to a folder before it trims again


def directory() -> Path:
    return config.cache_dir / "kernels"


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can change a file or folder. We run what they hold."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _checksum(name: str, binary: bytes) -> bytes:
    return sha256(name.encode() + binary).digest()


@cache
def _release() -> bytes:
    """What tells our releases apart, and two checkouts with one version number. A frozen program has no sources."""
    digest = sha256(__version__.encode())
    for name in COMPILERS:
        with suppress(OSError):
            digest.update((_PACKAGE / "_backends" / name).read_bytes())
    return digest.digest()


def entry_name(identity: str, text: str) -> str:
    return sha256(_release() + f"{identity}\n{text}".encode()).hexdigest()


@cache
def _installation() -> bytes:
    """Nearly any module may bear on a plan, and reading them all would take long. So their sizes and times stand in."""
    files, folders = list[tuple[str, int, int]](), [str(_PACKAGE)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as listing:
            for entry in listing:
                if entry.name.endswith(".py"):
                    files.append((entry.path, entry.stat().st_size, entry.stat().st_mtime_ns))
                elif entry.name != "__pycache__" and entry.is_dir():
                    folders.append(entry.path)
    return sha256(repr(sorted(files)).encode()).digest()


def plan_name(text: str) -> str:
    return sha256(_release() + _installation() + text.encode()).hexdigest() + PLAN_SUFFIX


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def read(name: str) -> bytes | None:
    """The open file is checked too, since whoever can write to a folder above ours could swap ours meanwhile."""
    folder, stored = directory(), b""
    with suppress(OSError), open(folder / name, "rb", opener=_open_without_waiting) as file:
        status = os.fstat(file.fileno())
        is_plausible = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES
        if is_plausible and is_private(status) and is_private(folder.stat()):
            stored = file.read()
    return stored[32:] if stored[:32] == _checksum(name, stored[32:]) else None


def write(name: str, binary: bytes) -> None:
    folder, stored = directory(), _checksum(name, binary) + binary
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_private(folder.stat()):
            return
        _room[folder] = _room.get(folder, 0) - len(stored)
        if _room[folder] < 0:
            _room[folder] = MAX_BYTES // _SLACK
            trim(MAX_BYTES - _room[folder] - len(stored))
        with drafts.new_draft(folder) as unused:  # not `replacing`, which would follow a link and wait for the disk
            (draft := Path(unused)).touch(0o600)
            draft.write_bytes(stored)
            draft.replace(folder / name)


def entries() -> list[tuple[float, int, str]]:
    """The time of last use, as far as the system records it, the size and the path of each entry, oldest first."""
    found = []
    with suppress(OSError), os.scandir(directory()) as listing:
        for entry in listing:
            with suppress(OSError):  # another process may be trimming too
                if _OUR_FILES.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    status = entry.stat()
                    found.append((max(status.st_mtime, status.st_atime), status.st_size, entry.path))
    return sorted(found)


def trim(limit: int) -> None:
    """Remove the oldest entries until the rest are few and take less than `limit` bytes, or cannot be removed."""
    drafts.remove_abandoned(directory())
    found = entries()
    excess = sum(size for _, size, _ in found) - limit
    for number, (_, size, path) in enumerate(found):
        if excess < 0 and len(found) - number <= MAX_ENTRIES:
            break
        with suppress(OSError):
            os.unlink(path)
        excess -= size
