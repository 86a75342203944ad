"""The .weights file: a header, then float32 arrays with nothing between them."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias

import numpy as np

from ndfuse._array.array import Array
from ndfuse._core.errors import FileFormatError
from ndfuse._core.files import replacing

Dialect: TypeAlias = Literal["pjreddie", "alexeyab"]
Version: TypeAlias = tuple[int, int, int]

VERSIONS: dict[Dialect, Version] = {"pjreddie": (0, 2, 0), "alexeyab": (0, 2, 5)}  # what each fork writes

_VERSION = struct.Struct("<3i")
_FLOAT = np.dtype("<f4")
_LARGEST_VERSION = 1000  # above it, Darknet takes the weights of connected layers to be transposed


class Header(NamedTuple):
    version: Version
    seen: int  # images, in training

    @property
    def dialect(self) -> Dialect:
        return "alexeyab" if self.version >= VERSIONS["alexeyab"] else "pjreddie"


def _seen_field(version: Version) -> struct.Struct:
    return struct.Struct("<Q" if version[0] * 10 + version[1] >= 2 else "<I")


def _unpack(layout: struct.Struct, file: BinaryIO) -> tuple[Any, ...]:
    data = file.read(layout.size)
    if len(data) < layout.size:
        raise FileFormatError(f"{file.name} is too short for the header of a Darknet weights file")
    return layout.unpack(data)


def read_header(file: BinaryIO) -> Header:
    version = _unpack(_VERSION, file)
    if not all(0 <= part <= _LARGEST_VERSION for part in version[:2]):
        raise FileFormatError(
            f"{file.name} starts with the version {'.'.join(map(str, version))}: it is no Darknet weights file, "
            "or an early one with transposed weights, which is not supported"
        )
    return Header(version, *_unpack(_seen_field(version), file))


def check_length(file: BinaryIO, floats: int, cfg: Path) -> None:
    """The rest of the file must hold just so many floats."""
    found, spare = divmod(os.fstat(file.fileno()).st_size - file.tell(), _FLOAT.itemsize)
    if found != floats or spare:
        remainder = f" and {spare} bytes" if spare else ""
        raise FileFormatError(f"{file.name} holds {found} floats{remainder} after its header, but {cfg} needs {floats}")


def read_arrays(file: BinaryIO, arrays: Iterable[Array]) -> None:
    for array in arrays:
        array[...] = np.fromfile(file, _FLOAT, array.size).reshape(array.shape)


def write(path: Path, header: Header, arrays: Iterable[Array]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(_VERSION.pack(*header.version) + _seen_field(header.version).pack(header.seen))
        for array in arrays:
            file.write(np.ascontiguousarray(array, _FLOAT).data)
