"""What a file format provides. Its functions raise ValueError with the cause; `save` and `load` add the file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from ndfuse._core.dtypes import DType, HostArray

# An array's key, and a function that reads it into new memory. That must be called before the next entry is taken.
Entry: TypeAlias = tuple[str, Callable[[], HostArray]]


class Format(NamedTuple):
    entries: Callable[[BinaryIO, int], Iterator[Entry]]
    """The arrays in an open file of so many bytes."""
    write: Callable[[Path, Mapping[str, HostArray]], None]
    lacks: tuple[DType, ...]
    """The dtypes that it cannot hold."""
    keyed: bool = True
    """Whether it holds named arrays, and not just one."""
