"""ArrayFire's .arr files: a header, and then records of a key, a description and column-major elements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from math import prod
from pathlib import Path
from struct import Struct
from typing import Any, BinaryIO

import numpy as np

from ndfuse._core.dtypes import BFLOAT16, DType, HostArray
from ndfuse.io._format import Entry, Format

_VERSION = 1
_RANK = 4
_HEADER = Struct("<bi")  # version, number of records
_KEY_LENGTH = Struct("<i")
_RECORD_LENGTH = Struct("<q")  # of the description and the elements
_DESCRIPTION = Struct(f"<B{_RANK}q")  # position in `_DTYPES`, extents
_DTYPES = [
    np.dtype(f"<{code}")
    for code in ("f4", "c8", "f8", "c16", "b1", "i4", "u4", "u1", "i8", "u8", "i2", "u2", "f2", "i1")
]


def _read(file: BinaryIO, start: int, dtype: DType, extents: list[int]) -> HostArray:
    while len(extents) > 1 and extents[-1] == 1:  # the rank is not stored
        extents = extents[:-1]
    file.seek(start)
    return np.fromfile(file, dtype, prod(extents)).reshape(extents, order="F")


def _entries(file: BinaryIO, size: int) -> Iterator[Entry]:
    def check_room(length: int, what: str) -> None:
        left = size - file.tell()
        if not 0 <= length <= left:
            raise ValueError(f"it is cut short or damaged: {what} needs {length:,} bytes, and {left:,} are left")

    def take(fields: Struct, what: str) -> tuple[Any, ...]:
        check_room(fields.size, what)
        return fields.unpack(file.read(fields.size))

    version, count = take(_HEADER, "the header")
    if version != _VERSION or count < 0:
        raise ValueError(f"it does not start as an ArrayFire file does: version {version}, with {count} records")
    for index in range(count):
        record = f"record {index}"
        (key_length,) = take(_KEY_LENGTH, record)
        check_room(key_length, f"the key of {record}")
        key = file.read(key_length).decode(errors="backslashreplace")
        (length,) = take(_RECORD_LENGTH, record)
        code, *extents = take(_DESCRIPTION, record)
        if code >= len(_DTYPES):
            raise ValueError(f"{record} has the unknown dtype code {code}")
        start, nbytes = file.tell(), prod(extents) * _DTYPES[code].itemsize
        if min(extents) < 0 or length != _DESCRIPTION.size + nbytes:
            raise ValueError(f"{record} has {length:,} bytes, which do not fit its extents {tuple(extents)}")
        check_room(nbytes, record)
        yield key, partial(_read, file, start, _DTYPES[code], extents)
        file.seek(start + nbytes)
    if file.tell() != size:
        raise ValueError(f"{size - file.tell():,} bytes follow its {count} records")


def _write(path: Path, arrays: Mapping[str, HostArray]) -> None:
    with path.open("wb") as file:
        file.write(_HEADER.pack(_VERSION, len(arrays)))
        for key, array in arrays.items():
            if array.ndim > _RANK:
                raise ValueError(f"{key!r} has {array.ndim} axes, and the format holds at most {_RANK}")
            name, dtype = key.encode(), array.dtype.newbyteorder("<")
            file.write(_KEY_LENGTH.pack(len(name)) + name + _RECORD_LENGTH.pack(_DESCRIPTION.size + array.nbytes))
            file.write(_DESCRIPTION.pack(_DTYPES.index(dtype), *array.shape, *(1,) * (_RANK - array.ndim)))
            file.write(array.astype(dtype, copy=False).ravel("F").data)


ARRAYFIRE = Format(_entries, _write, lacks=(BFLOAT16,))
