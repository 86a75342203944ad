"""NumPy's .npy and .npz files."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from ndfuse._core import dtypes
from ndfuse._core.dtypes import BFLOAT16, HostArray
from ndfuse._core.files import CheckedFile
from ndfuse.io._format import Entry, Format

_LONGEST_HEADER = 1 << 14  # above NumPy's own limit
_LONGEST_MEMBER_NAME = (1 << 16) - 1
_CHUNK = 1 << 20


def _check_header(stream: IO[bytes], size: int) -> None:
    """Of a stream of `size` bytes. NumPy's reader alone would allocate whatever the header claims."""
    head = io.BytesIO(stream.read(_LONGEST_HEADER))
    read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(head)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    dtypes.native(dtype)
    if any(n < 0 for n in shape):
        raise ValueError(f"the shape {shape} is negative")
    needed, left = prod(shape) * dtype.itemsize, size - head.tell()
    if needed > left:
        raise ValueError(f"it is cut short: {dtype} of shape {shape} needs {needed:,} bytes, and {left:,} are left")


def _read(file: BinaryIO, size: int) -> HostArray:
    _check_header(file, size)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _npy_entries(file: BinaryIO, size: int) -> Iterator[Entry]:
    yield "", partial(_read, file, size)


def _write_npy(path: Path, arrays: Mapping[str, HostArray]) -> None:
    (array,) = arrays.values()
    with path.open("wb") as file:
        np.save(CheckedFile(file), array, allow_pickle=False)


def _read_member(archive: ZipFile, member: ZipInfo, archive_size: int) -> HostArray:
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile unpacks the others with no bound on memory
        raise ValueError("it is compressed by a method that NumPy does not write")
    size = member.file_size
    with archive.open(member) as stream:
        if size > archive_size:  # either it is compressed or the claim is false, and only unpacking tells which
            size = sum(map(len, iter(partial(stream.read, _CHUNK), b"")))
            stream.seek(0)
        _check_header(stream, size)
    with archive.open(member) as stream:  # anew, since after a seek zipfile may no longer compare the checksum
        return npy.read_array(stream, allow_pickle=False)


def _npz_entries(file: BinaryIO, size: int) -> Iterator[Entry]:
    with ZipFile(file) as archive:
        for member in archive.infolist():
            yield member.filename.removesuffix(".npy"), partial(_read_member, archive, member, size)


def _write_npz(path: Path, arrays: Mapping[str, HostArray]) -> None:
    # `np.savez` takes keys as keywords, and so mistakes "file" and "allow_pickle" for its own.
    with ZipFile(path, "w") as archive:
        for key, array in arrays.items():
            name = f"{key}.npy"
            if ZipInfo(name).filename != name or len(name.encode()) > _LONGEST_MEMBER_NAME:
                raise ValueError(f"the key {key!r:.80} cannot be the name of a member of a zip file")
            with archive.open(name, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)


NPY = Format(_npy_entries, _write_npy, lacks=(BFLOAT16,), keyed=False)
NPZ = Format(_npz_entries, _write_npz, lacks=(BFLOAT16,))
