"""The .safetensors format, in one file or in shards. Its library checks the header against the file."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ndfuse._core.dtypes import BFLOAT16, COMPLEX128, HostArray
from ndfuse.io._format import Entry, Format

_RESERVED_KEY = "__metadata__"
_HEADER_LENGTH = struct.Struct("<Q")
_FLOAT8 = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def _read_float8(file: BinaryIO, start: int, record: dict[str, Any]) -> HostArray:
    """As bfloat16, which holds every value of every kind. The library gives float8 to PyTorch, but not to NumPy."""
    first, last = record["data_offsets"]
    file.seek(start + first)
    return np.frombuffer(file.read(last - first), _FLOAT8[record["dtype"]]).reshape(record["shape"]).astype(BFLOAT16)


@contextmanager
def _readers(file: BinaryIO) -> Iterator[dict[str, Callable[[], HostArray]]]:
    """For each key, a function that reads its tensor."""
    with safe_open(file.name, framework="np") as tensors:
        (length,) = _HEADER_LENGTH.unpack(file.read(_HEADER_LENGTH.size))
        header, start = json.loads(file.read(length)), _HEADER_LENGTH.size + length
        yield {
            key: partial(_read_float8, file, start, header[key])
            if header[key]["dtype"] in _FLOAT8
            else partial(tensors.get_tensor, key)
            for key in tensors.keys()  # noqa: SIM118 (it is not iterable)
        }


def _entries(file: BinaryIO, size: int) -> Iterator[Entry]:
    with _readers(file) as readers:
        yield from readers.items()


def _shard_names(index: BinaryIO) -> dict[str, str]:
    """The name of the file that holds each tensor."""
    contents = json.load(index)
    names = contents.get("weight_map") if isinstance(contents, dict) else None
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise ValueError('it has no "weight_map" from keys to file names')
    for name in names.values():
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise ValueError(f"the shard {name!r} is outside the index's folder")
    return names


class _Shard(ExitStack):
    """One of the files that an index names. It is opened by the first read, so one array needs only its own shard."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    @cached_property
    def _readers(self) -> dict[str, Callable[[], HostArray]]:
        return self.enter_context(_readers(self.enter_context(self._path.open("rb"))))

    def read(self, key: str) -> HostArray:
        try:
            return self._readers[key]()
        except KeyError:
            raise ValueError(f"it is not in its shard, {self._path.name}") from None
        except (OSError, SafetensorError) as error:
            raise ValueError(f"its shard, {self._path.name}, cannot be read: {error}") from error


def _sharded_entries(index: BinaryIO, size: int) -> Iterator[Entry]:
    names, folder = _shard_names(index), Path(index.name).parent
    with ExitStack() as stack:
        shards = {name: stack.enter_context(_Shard(folder / name)) for name in set(names.values())}
        for key in sorted(names):
            yield key, partial(shards[names[key]].read, key)


def _write(path: Path, arrays: Mapping[str, HostArray]) -> None:
    if _RESERVED_KEY in arrays:
        raise ValueError(f"the format reserves the key {_RESERVED_KEY!r}")
    save_file({key: np.asarray(array, order="C") for key, array in arrays.items()}, path)  # it ignores strides


def _write_index(path: Path, arrays: Mapping[str, HostArray]) -> None:
    raise ValueError("an index of shards can only be read; save one .safetensors file, which has no limit on its size")


SAFETENSORS = Format(_entries, _write, lacks=(COMPLEX128,))
SHARDED_SAFETENSORS = Format(_sharded_entries, _write_index, lacks=())
