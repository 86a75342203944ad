"""`save` and `load`, for every format."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, snapshot
from ndfuse._array.demands import evaluate_arrays
from ndfuse._core.dtypes import BOOL, HostArray, native
from ndfuse._core.errors import ArgumentError, DTypeError, Error, FileFormatError, MissingKeyError, translated
from ndfuse._core.files import PathLike, as_path, replacing
from ndfuse._numpy.creation.conversion import asarray
from ndfuse.io._arrayfire import ARRAYFIRE
from ndfuse.io._format import Entry, Format
from ndfuse.io._numpy import NPY, NPZ
from ndfuse.io._safetensors import SAFETENSORS, SHARDED_SAFETENSORS

_FORMATS = {".npy": NPY, ".npz": NPZ, ".safetensors": SAFETENSORS, ".arr": ARRAYFIRE}
_INDEX = re.compile(r"\.safetensors\.index(\.\w+)?\.json$", re.IGNORECASE)  # a variant's is .index.fp16.json
_DEFAULT_KEY = "arr_0"
_OTHER_FILES = "for shards, load their .safetensors.index.json, and for images, use imread and imsave"


def _identify(path: PathLike, function: str) -> tuple[Path, Format, str]:
    """The file, its format, and how errors name the call."""
    file = as_path(path, function)
    call = f"{function}: {file}"
    if _INDEX.search(file.name):
        return file, SHARDED_SAFETENSORS, call
    for suffix, kind in _FORMATS.items():
        if file.name.lower().endswith(suffix):
            return file, kind, call
    raise ArgumentError(
        f"{call}: the suffix gives the format, and must be one of {', '.join(_FORMATS)}; {_OTHER_FILES}"
    )


def _checked(key: Any, value: Any, kind: Format, call: str) -> Array:
    if not isinstance(key, str):
        raise DTypeError(f"{call}: keys must be strings, and {key!r} is not")
    if key.encode(errors="replace").decode() != key:
        raise ArgumentError(f"{call}: the key {key!r} is not valid Unicode")
    subject = f"{call}: {key!r}" if kind.keyed else call
    if np.ma.is_masked(value):
        raise DTypeError(f"{subject}: the file cannot hold a mask; save `filled(...)`, or the data and the mask apart")
    try:
        x = asarray(value)
    except Error as error:
        hint = ". Save a module's or optimiser's state_dict()" if hasattr(value, "state_dict") else ""
        raise type(error)(f"{subject}: {error}{hint}") from None
    if x.dtype in kind.lacks:
        others = " or ".join(suffix for suffix, other in _FORMATS.items() if x.dtype not in other.lacks)
        raise DTypeError(f"{subject}: this format cannot hold {x.dtype}; use {others}")
    return x


def save(path: PathLike, data: Any) -> None:
    """Write an array, or a dict of arrays, in the format that the suffix names: .npy, .npz, .safetensors or .arr.

    The file appears whole or not at all. A lone array gets the key "arr_0" in the formats that have keys.
    """
    file, kind, call = _identify(path, "io.save")
    if isinstance(data, Mapping) and not kind.keyed:
        raise ArgumentError(f"{call}: this format holds one array; a dict needs .npz, .safetensors or .arr")
    named = data if isinstance(data, Mapping) else {_DEFAULT_KEY: data}
    arrays = {key: _checked(key, value, kind, call) for key, value in named.items()}
    evaluate_arrays(list(arrays.values()))
    with replacing(file) as draft:
        try:
            kind.write(draft, {key: snapshot(x) for key, x in arrays.items()})
        except ValueError as error:
            raise translated(error, call) from None


def _adopt(key: str, read: Callable[[], HostArray]) -> Array:
    try:
        host = read()
        if host.dtype == BOOL:  # kernels take a boolean's byte to be 0 or 1
            host = np.asarray(host.view(np.uint8) != 0)
        return from_host(host.astype(native(host.dtype), copy=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{key!r}: {error}" if key else error) from None


def _select(entries: Iterable[Entry], wanted: str | int | None, call: str) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for position, (key, read) in enumerate(entries):
        if wanted in (None, key, position) and key not in arrays:
            arrays[key] = _adopt(key, read)
    if wanted is not None and not arrays:
        raise MissingKeyError(f"{call}: there is no array {wanted!r}")
    return arrays


def load(path: PathLike, key: str | int | None = None) -> Any:
    """The array in a .npy file, or a dict of those in a .npz, .safetensors or .arr file.

    The path of a .safetensors.index.json file gives the arrays of all its shards. float8 is read as bfloat16.
    With a `key`, just the array of that name or position. Where a name is repeated, it means the first.
    """
    file, kind, call = _identify(path, "io.load")
    with file.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        if not size:
            raise FileFormatError(f"{call}: the file is empty")
        try:
            arrays = _select(kind.entries(stream, size), key, call)
        except (MemoryError, MissingKeyError):
            raise
        except Exception as error:  # damage reaches zipfile, zlib, tokenize and more, each with its own classes
            cause = str(error) or "it ends too soon"
            raise FileFormatError(f"{call}: cannot be read as {file.suffix.lower()}: {cause}") from error
    return arrays if kind.keyed and key is None else next(iter(arrays.values()))
