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
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, whose file takes the place of `path` if the block ends well, and is removed otherwise.

    A symbolic link is followed, a file that is replaced passes on its owner and permissions, and a pipe or a device
    is written to.
    """
    with _naming(path):
        old, target = _find(os.fspath(path))
        is_stream = old is not None and not stat.S_ISREG(old.st_mode)
        with new_draft(gettempdir() if is_stream else os.path.dirname(target)) as folder:
            os.mkdir(folder, 0o700)  # safetensors puts a temporary of its own beside its file
            (draft := Path(folder, path.name)).touch()
            new_mode = draft.stat().st_mode
            yield draft
            if is_stream:
                with draft.open("rb") as source, path.open("wb") as stream:
                    shutil.copyfileobj(source, stream)
                return
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(OSError):  # safetensors makes its files private
                draft.chmod(stat.S_IMODE(new_mode))
            if old:
                _pass_on_rights(os.fspath(draft), target, old)
            draft.replace(target)


@contextmanager
def replacing_like_open(path: str) -> Iterator[str]:
    """`replacing`, for writers whose users count on what `open(path, "w")` does. The block makes the file.

    The data is seen through the old file's other names and handles, the folder may be read-only, and nothing waits
    for the disk. Paths are strings here, since `pathlib` would take longer than a small save.
    """
    with _naming(path), ExitStack() as stack:
        old, target = _find(path)
        if old and not stat.S_ISREG(old.st_mode):
            yield path
            return
        in_place = old is not None and _is_shared(old)
        try:
            draft = stack.enter_context(new_draft(os.path.dirname(target)))
        except (PermissionError, FileNotFoundError):
            if not old:
                raise
            draft, in_place = stack.enter_context(new_draft(gettempdir())), True
        if path.endswith(_COMPRESSED):  # NumPy goes by the suffix, and gzip stores the name
            os.mkdir(draft, 0o700)
            draft = os.path.join(draft, os.path.basename(path))
        elif old:  # which may be private
            os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
        yield draft
        if not in_place:
            if old:
                _pass_on_rights(draft, target, old)
            try:
                os.replace(draft, target)
                return
            except OSError as error:  # the file is a mount of its own, or another user's in a folder such as /tmp
                if not (old and error.errno in (errno.EBUSY, errno.EPERM, errno.EACCES)):
                    raise
        _overwrite(path, draft)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A path to write to, for a caller that chooses the final name, beside `path`, and moves the file there itself."""
    with _naming(path), new_draft(path.parent) as draft:
        yield Path(draft)


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """One process at a time runs such a block for a file, so that each can add to what the last one wrote."""
    target = Path(os.path.realpath(path))
    with _naming(path), new_draft(target.parent, turn=target.name):
        yield


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    """Whatever the system refuses in the block is an `OSError` about `path`, and not about a draft."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and PREFIX not in str(error.filename)):
            raise
        is_missing = error.errno == errno.ENOENT and not Path(path).parent.exists()
        raise OSError(error.errno, error.strerror, str(Path(path).parent if is_missing else path)) from None
    except Exception as error:
        if not (found := _RUST_OS_ERROR.search(str(error))):
            raise
        raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from None


def _find(path: str) -> tuple[os.stat_result | None, str]:
    """The status of what is at a path, if anything, and its absolute path, which is no symbolic link.

    It raises for a folder and for a file that is protected.
    """
    target = os.path.realpath(path) if os.pardir in path else os.path.abspath(path)  # `realpath` reads every folder
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            target = os.path.realpath(path)
            status = os.stat(path)
    except FileNotFoundError:
        return None, target
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        os.close(os.open(path, os.O_WRONLY))
    return status, target


def _is_shared(old: os.stat_result) -> bool:
    """Whether somebody may look for the data in this very file, as the holder of a `NamedTemporaryFile` does."""
    if old.st_nlink != 1 or not old.st_size:
        return True
    if sys.platform != "win32" and os.path.isdir("/dev/fd"):
        import fcntl

        for handle in map(int, os.listdir("/dev/fd")):
            try:
                if os.path.samestat(os.fstat(handle), old) and fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE:
                    return True
            except OSError:  # closed since, as the listing's own is
                continue
    return False


def _overwrite(path: str, draft: str) -> None:
    """Copy a finished draft into a file. What needs new room goes first, so that a full disk spoils nothing."""
    with open(draft, "rb") as source, open(path, "r+b", buffering=0) as file:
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


def _pass_on_rights(draft: str, target: str, old: os.stat_result) -> None:
    """As far as this user may, and the file system has them."""
    if hasattr(os, "chown"):
        for owner in (old.st_uid, -1):
            with suppress(OSError):
                os.chown(draft, owner, old.st_gid)
                break
    with suppress(OSError):
        if not hasattr(os, "listxattr") or os.listxattr(target):  # access control lists and other attributes
            shutil.copystat(target, draft)
            os.utime(draft)
    with suppress(OSError):
        os.chmod(draft, stat.S_IMODE(old.st_mode))
