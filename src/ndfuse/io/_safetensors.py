"""The .safetensors format. Its library checks the header against the file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from ndfuse._core.dtypes import COMPLEX128, HostArray
from ndfuse.io._format import Entry, Format

_RESERVED_KEY = "__metadata__"


def _entries(file: BinaryIO, size: int) -> Iterator[Entry]:
    with safe_open(file.name, framework="np") as tensors:
        for key in tensors.keys():  # noqa: SIM118 (it is not iterable)
            yield key, partial(tensors.get_tensor, key)


def _write(path: Path, arrays: Mapping[str, HostArray]) -> None:
    if _RESERVED_KEY in arrays:
        raise ValueError(f"the format reserves the key {_RESERVED_KEY!r}")
    save_file({key: np.asarray(array, order="C") for key, array in arrays.items()}, path)  # it ignores strides


SAFETENSORS = Format(_entries, _write, lacks=(COMPLEX128,))
