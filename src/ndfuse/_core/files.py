"""Paths as users give them, and writing a file whole or not at all."""

from __future__ import annotations

import errno
import io
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any, TypeAlias

from ndfuse._core.drafts import PREFIX, new_draft
from ndfuse._core.errors import DTypeError

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_COMPRESSED = (".gz", ".bz2", ".xz", ".lzma")
_RUST_OS_ERROR = re.compile(r"\(os error (\d+)\)")  # how safetensors words the system's errors


def as_path(path: PathLike, call: str) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise DTypeError(f"{call}: the first argument must be a path, not {type(path).__name__}")
    return Path(os.fsdecode(path))


class CheckedFile:
    """A stand-in for a file object, whose `write` writes everything or raises.

    An unbuffered file may take only a part. And NumPy writes to what it knows for a real file through a buffer of its
    own, whose last flush it does not check.
    """

    def __init__(self, file: Any) -> None:
        self.unchecked = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unchecked, name)

    def write(self, data: Any) -> Any:
        if not isinstance(self.unchecked, io.RawIOBase):
            return self.unchecked.write(data)
        rest = whole = memoryview(memoryview(data).tobytes())
        while rest:
            if not (count := self.unchecked.write(rest)):
                raise BlockingIOError(errno.EAGAIN, "the file takes no more bytes for now")
            rest = rest[count:]
        return len(whole)


@contextmanager
def writing_to(file: Any) -> Iterator[Any]:
    """A `CheckedFile` for a caller's file object. What the block writes has reached the system at its end."""
    yield CheckedFile(file)
    if hasattr(getattr(file, "buffer", file), "raw"):  # a flush would spoil the compression of other kinds
        file.flush()


@contextmanager
def replacing(path: Path, *, like_open: bool = False) -> Iterator[Path]:
    """A path to write to, whose file takes the place of `path` if the block ends well, and is removed otherwise.

    A symbolic link is followed, a file that is replaced passes on its owner and permissions, and a pipe or a device
    is written to. `like_open` is for writers whose users count on what `open(path, "w")` does: the data must be seen
    through the old file's other names and handles, the folder may be read-only, and a new file is not forced to disk.
    """
    with _naming(path), ExitStack() as stack:
        old, target = _status(path), Path(os.path.realpath(path))
        is_stream = old is not None and not stat.S_ISREG(old.st_mode)
        if is_stream and like_open:
            yield path
            return
        in_place = like_open and old is not None and _is_shared(old)
        try:
            draft = stack.enter_context(new_draft(Path(gettempdir()) if is_stream else target.parent))
        except (PermissionError, FileNotFoundError):
            if not (like_open and old):
                raise
            draft, in_place = stack.enter_context(new_draft(Path(gettempdir()))), True
        # Safetensors puts a temporary of its own beside its file. NumPy goes by the suffix, and gzip stores the name.
        if not like_open or path.suffix in _COMPRESSED:
            draft.mkdir(0o700)
            draft /= path.name
        draft.touch(0o600 if old else 0o666, exist_ok=False)
        new_mode = draft.stat().st_mode
        yield draft
        if is_stream:
            with draft.open("rb") as source, path.open("wb") as stream:
                shutil.copyfileobj(source, stream)
        elif in_place:
            _overwrite(path, draft)
        else:
            if old or not like_open:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            _pass_on_rights(draft, target, old, new_mode)
            try:
                draft.replace(target)
            except OSError as error:  # the file is a mount of its own, or another user's in a folder such as /tmp
                if not (like_open and old and error.errno in (errno.EBUSY, errno.EPERM, errno.EACCES)):
                    raise
                _overwrite(path, draft)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A path to write to, for a caller that chooses the final name, beside `path`, and moves the file there itself."""
    with _naming(path), new_draft(path.parent) as draft:
        draft.touch(exist_ok=False)
        yield draft


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """One process at a time runs such a block for a file, so that each can add to what the last one wrote."""
    target = Path(os.path.realpath(path))
    with _naming(path), new_draft(target.parent, turn=target.name):
        yield


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Whatever the system refuses in the block is an `OSError` about `path`, and not about a draft."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and PREFIX not in str(error.filename)):
            raise
        is_missing = error.errno == errno.ENOENT and not path.parent.exists()
        raise OSError(error.errno, error.strerror, str(path.parent if is_missing else path)) from None
    except Exception as error:
        if not (found := _RUST_OS_ERROR.search(str(error))):
            raise
        raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from None


def _status(path: Path) -> os.stat_result | None:
    """That of what is at a path, if anything. It raises for a folder and for a file that is protected."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        os.close(os.open(path, os.O_WRONLY))
    return status


def _is_shared(old: os.stat_result) -> bool:
    """Whether somebody may look for the data in this very file, as the holder of a `NamedTemporaryFile` does."""
    if old.st_nlink != 1 or not old.st_size:
        return True
    if sys.platform != "win32" and os.path.isdir("/dev/fd"):
        import fcntl

        for handle in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                if os.path.samestat(os.fstat(handle), old) and fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE:
                    return True
    return False


def _overwrite(path: Path, draft: Path) -> None:
    """Copy a finished draft into a file. What needs new room goes first, so that a full disk spoils nothing."""
    with draft.open("rb") as source, path.open("r+b", buffering=0) as file:
        size, copy = os.fstat(file.fileno()).st_size, CheckedFile(file)
        try:
            source.seek(file.seek(size))
            shutil.copyfileobj(source, copy)
        except BaseException:
            file.truncate(size)
            raise
        if size:
            source.seek(file.seek(0))
            shutil.copyfileobj(source, copy)
            file.truncate()


def _pass_on_rights(draft: Path, target: Path, old: os.stat_result | None, new_mode: int) -> None:
    """As far as this user may, and the file system has them. Safetensors makes its files private."""
    if old and hasattr(os, "chown"):
        for owner in (old.st_uid, -1):
            with suppress(OSError):
                os.chown(draft, owner, old.st_gid)
                break
    if old:
        with suppress(OSError):
            shutil.copystat(target, draft)  # for access control lists and other attributes
        with suppress(OSError):
            os.utime(draft)
    with suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode if old else new_mode))
