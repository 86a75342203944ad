"""Indexing. SciPy picks from a matrix of the entries' numbers, and the values follow on their own device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import IndexingError
from ndfuse.sparse._construction import is_scipys
from ndfuse.sparse._entries import Entries, canonical, numbered, taken
from ndfuse.sparse._pattern import from_scipy, on_host


def _host_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_host_key, key))
    return on_host(key)[()] if isinstance(key, Array) else key


def _has_array_and_step(key: Any) -> bool:
    items = key if isinstance(key, tuple) else ()
    has_step = any(isinstance(x, slice) and x.step not in (None, 1) for x in items)
    return has_step and any(isinstance(x, list | tuple | range | np.ndarray) for x in items)


def selected(x: Entries, ndim: int, key: Any) -> tuple[Entries, int] | Array:
    """The entries and rank of a part, or single elements, which are dense. A row or a column is a COO vector."""
    pattern, values = canonical(x)
    key, shape = _host_key(key), pattern.shape[-ndim:]
    numbers = pattern.numbered if ndim == 2 else pattern.numbered.reshape(shape).tocsr()
    if ndim == 2 and _has_array_and_step(key):  # SciPy's CSR pairs the two, and reads past the end of the shorter
        numbers = numbers.tocsc()
    try:
        numbers = numbers[key]
    except (IndexError, TypeError, ValueError) as error:
        raise IndexingError(f"a sparse array of shape {shape} cannot take this index: {error}") from None
    if not is_scipys(numbers):
        return numbered(values, ops.asarray(numbers))[()]
    if numbers.ndim > 2:
        raise IndexingError(f"a sparse array has one or two dimensions, but this index gives the shape {numbers.shape}")
    numbers = numbers.asformat(pattern.format if numbers.ndim == ndim else "coo", copy=True)
    return Entries(from_scipy(numbers), taken(values, numbers.data - 1)), numbers.ndim
