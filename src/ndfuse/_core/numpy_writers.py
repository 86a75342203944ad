"""NumPy's functions that write files, made to write all of a file or to raise and leave the old one."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import DTypeError
from ndfuse._core.loading import LazyModule

if TYPE_CHECKING:
    from ndfuse._core import files
else:
    files = LazyModule("ndfuse._core.files")

_CHUNK = 1 << 16  # elements


class _Writer(NamedTuple):
    keyword: str
    """Of the argument that is the path or the file object."""
    position: int = 0
    suffix: str = ""
    """What it adds to a path that lacks it."""
    opens_path: bool = False
    """Whether it must be given the path, from which it chooses a compression."""


# By their names in the profile.
WRITERS = {
    "save": _Writer("file", suffix=".npy"),
    "savez": _Writer("file", suffix=".npz"),
    "savez_compressed": _Writer("file", suffix=".npz"),
    "savetxt": _Writer("fname", opens_path=True),
    "lib.format.write_array": _Writer("fp"),
    "ndarray.dump": _Writer("file", position=1),
}


def checked(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """One of the `WRITERS`, with the same arguments."""
    return partial(_write, function, WRITERS[name])


def _write(function: Callable[..., Any], writer: _Writer, /, *given: Any, **kwargs: Any) -> Any:
    args = list(given)
    place: Any = (args, writer.position) if len(args) > writer.position else (kwargs, writer.keyword)
    holder, key = place
    target = kwargs.get(key) if holder is kwargs else holder[key]
    if not _is_target(target):
        return function(*args, **kwargs)  # which raises
    with _opened(target, writer) as file:
        # NumPy refuses to drop a mask from a .npy file, but only if it is given the real file.
        is_masked = writer.suffix == ".npy" and any(map(np.ma.isMaskedArray, (*args, *kwargs.values())))
        holder[key] = file.unchecked if is_masked else file
        return function(*args, **kwargs)


def _is_target(target: Any) -> bool:
    return hasattr(target, "write") or isinstance(target, str | bytes | os.PathLike)


@contextmanager
def _opened(target: Any, writer: _Writer) -> Iterator[Any]:
    if hasattr(target, "write"):
        with files.writing_to(target) as file:
            yield file
        return
    name = os.fsdecode(target)
    with files.replacing_like_open(name if name.endswith(writer.suffix) else name + writer.suffix) as draft:
        if writer.opens_path:
            yield draft
        else:
            with open(draft, "wb") as file:
                yield files.CheckedFile(file)


def tofile(host: HostArray, target: Any, sep: str, format: str) -> None:
    """`ndarray.tofile`, which itself does not notice that the last of its bytes were refused."""
    if not _is_target(target):
        raise DTypeError(f"tofile: the first argument must be a path or an open file, not {type(target).__name__}")
    if isinstance(getattr(target, "buffer", None), io.IOBase):  # a text file takes bytes too
        target.flush()
        target = target.buffer
    with _opened(target, _Writer("fid")) as file:
        chunks: Any = np.nditer(host, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=_CHUNK)
        for number, chunk in enumerate(chunks):
            if sep:
                items = ((format or "%s") % (item,) for item in chunk.tolist())
                file.write((sep * (number > 0) + sep.join(items)).encode())
            else:
                file.write(np.ascontiguousarray(chunk).view(np.uint8).data)
