"""Machine code on disk. The cache only saves time: whatever is wrong with it, the code is compiled again."""

from __future__ import annotations

import os
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path

from ndfuse._core.settings import config

MAX_BYTES = 1 << 28
_WRITES_BETWEEN_TRIMS = 512
_writes = count()


def directory() -> Path:
    return config.cache_dir / "kernels"


def _is_private(folder: Path) -> bool:
    """Whether only this user can put files there. We run what they hold."""
    status = folder.stat()
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _checksum(name: str, binary: bytes) -> bytes:
    return sha256(name.encode() + binary).digest()


def entry_name(identity: str, text: str) -> str:
    return sha256(f"{identity}\n{text}".encode()).hexdigest()


def read(name: str) -> bytes | None:
    try:
        stored = (directory() / name).read_bytes() if _is_private(directory()) else b""
    except OSError:
        return None
    return stored[32:] if stored[:32] == _checksum(name, stored[32:]) else None


def write(name: str, binary: bytes) -> None:
    import tempfile  # slow to import, and not needed once the cache is warm

    folder = directory()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if next(_writes) % _WRITES_BETWEEN_TRIMS == 0:
            trim(MAX_BYTES)
        handle, temporary = tempfile.mkstemp(dir=folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(name, binary) + binary)
            os.replace(temporary, folder / name)
        finally:
            Path(temporary).unlink(missing_ok=True)


def entries() -> list[tuple[float, int, str]]:
    """The time, size and path of each entry, oldest first."""
    found = []
    with suppress(OSError), os.scandir(directory()) as listing:
        for entry in listing:
            with suppress(OSError):  # another process may be trimming too
                status = entry.stat()
                found.append((status.st_mtime, status.st_size, entry.path))
    return sorted(found)


def trim(limit: int) -> None:
    """Remove the oldest entries until the rest take at most `limit` bytes."""
    found = entries()
    excess = sum(size for _, size, _ in found) - limit
    for _, size, path in found:
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess -= size
