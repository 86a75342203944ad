"""Indexing. SciPy picks from a matrix of the entries' numbers, and the values follow on their own device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import IndexingError
from ndfuse.sparse._construction import is_scipys
from ndfuse.sparse._entries import Entries, canonical, numbered, taken
from ndfuse.sparse._pattern import from_scipy, on_host


def _host_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_host_key, key))
    return on_host(key)[()] if isinstance(key, Array) else key


def selected(x: Entries, key: Any) -> Entries | Array:
    """Single elements are dense. Rows and columns are a matrix in the format of `x`, even if an integer picks one."""
    pattern, values = canonical(x)
    key = _host_key(key)
    try:
        numbers = pattern.numbered[key]
    except (IndexError, TypeError, ValueError) as error:
        raise IndexingError(f"a sparse array of shape {pattern.shape} cannot take this index: {error}") from None
    if not is_scipys(numbers):
        return numbered(values, ops.asarray(numbers))[()]
    if numbers.ndim == 1:
        is_column = isinstance(key, tuple) and len(key) > 1 and isinstance(key[-1], int | np.integer)
        numbers = numbers.reshape((-1, 1) if is_column else (1, -1))
    if numbers.ndim != 2:
        raise IndexingError(f"a sparse array has two dimensions, but this index gives the shape {numbers.shape}")
    numbers = numbers.asformat(pattern.format, copy=True)
    return Entries(from_scipy(numbers), taken(values, numbers.data - 1))
