"""Paths as users give them, and replacing a file in one step."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

from ndfuse._core.errors import DTypeError

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def as_path(path: PathLike, call: str) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise DTypeError(f"{call}: the first argument must be a path, not {type(path).__name__}")
    return Path(os.fsdecode(path))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, whose file takes the place of `path` if the block ends well, and is removed otherwise.

    A symbolic link is followed, and a file that is replaced passes on its permissions.
    """
    target = path.resolve()
    target.parent.stat()  # so that a missing folder is reported under its own name
    with TemporaryDirectory(prefix=".ndfuse-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
