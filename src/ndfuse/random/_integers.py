"""Uniform integers of every dtype."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.bridge import is_abstract
from ndfuse._array.demands import require
from ndfuse._array.state import wrap
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from ndfuse._core.errors import ArgumentError, DTypeError, TraceError, translated
from ndfuse._ir.primitives.random import BOUNDED, WIDELY_BOUNDED, WORD_MASK
from ndfuse.random._dispatch import draw, is_repeated
from ndfuse.random._draws import Draw
from ndfuse.random._parameters import as_parameter
from ndfuse.random._source import Source

_LIMITS = {dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in (*dtypes.SIGNED, *dtypes.UNSIGNED)}
_LIMITS[BOOL] = (0, 1)


def _as_bound(x: Any, call: str) -> Any:
    """A Python integer or an array of integers. Floats lose their fractions, as in NumPy."""
    try:
        if not isinstance(x, list | tuple | range) and not getattr(x, "ndim", 0) and not is_abstract(x):
            return int(x)
    except (TypeError, ValueError, OverflowError) as error:
        raise translated(error, call) from None
    x = ops.asarray(x)
    return x if dtypes.is_integer(x.dtype) else ops.astype(x, INT64)


def _wrapped(x: Any, call: str) -> Any:
    return x & WORD_MASK if type(x) is int else as_parameter(ops.astype(x, UINT64), UINT64, call)


def _check_bounds(lowest: int, highest: int, empty: bool, dtype: DType, endpoint: bool, call: str) -> None:
    least, most = _LIMITS[dtype]
    if lowest < least or highest > most:
        raise ArgumentError(f"{call}: the range from {lowest} to {highest} is out of bounds for {dtype}")
    if empty:
        raise ArgumentError(f"{call}: low must be {'at most' if endpoint else 'below'} high")


def _assumed_range(low: Any, high: Any, dtype: DType, excess: int, call: str) -> tuple[int, int]:
    """A range as wide as that of bounds that have no values yet, which the traced function checks when it runs.

    The width decides how many words a variate takes. So it is the common one, unless a known bound shows otherwise.
    """
    least, most = _LIMITS[dtype]
    require((low < high if excess else low <= high).all(), ArgumentError, f"{call}: the range is empty")
    require(ops.all((low >= least) & (high <= most + excess)), ArgumentError, f"{call}: out of bounds for {dtype}")
    if most - least < 2**32 or any(type(x) is int and abs(x) >= 2**31 for x in (low, high)):
        return least, most
    span = ops.astype(high, FLOAT64) - ops.astype(low, FLOAT64)
    rule = f"{call}: inside vmap, trace or a loop, bounds that vary must be less than 2**32 apart"
    require((span < 2**32).all(), TraceError, rule)
    return 0, 0


def _bounded(d: Draw, largest: Any, wide: bool) -> Any:
    """Integers from 0 to a uint64 `largest`, which is `wide` if it can be 2^32 or more."""
    if wide:
        second = d.words()
        return d.apply(WIDELY_BOUNDED, second, largest, dtype=UINT64)
    return d.apply(BOUNDED, largest, dtype=UINT64)


def draw_integers(source: Source, call: str, low: Any, high: Any, size: Any, asked: Any, endpoint: bool) -> Any:
    """A single integer is Python's if the dtype was asked for as `int` or `bool`, as in NumPy."""
    dtype = INT64 if asked is int or asked is np.int64 else dtypes.as_dtype(asked)
    if dtype not in _LIMITS:
        raise DTypeError(f"{call}: the dtype must be an integer or bool, not {dtype}")
    low, high = (0, low) if high is None else (low, high)
    low, high = low if type(low) is int else _as_bound(low, call), high if type(high) is int else _as_bound(high, call)
    excess = 0 if endpoint else 1
    if type(low) is type(high) is int:
        lowest, highest, empty = low, high - excess, low > high - excess
        if size is None and not is_repeated(source):
            _check_bounds(lowest, highest, empty, dtype, endpoint, call)
            number = low + _bounded(source._numbers, highest - low, highest - low >= 2**32)
            return asked(number) if asked is int or asked is bool else wrap(dtype.type(number))
    elif is_abstract(low) or is_abstract(high):
        (lowest, highest), empty = _assumed_range(low, high, dtype, excess, call), False
    else:
        ordered = high >= low if endpoint else high > low
        if not ordered.size:
            return ops.zeros(ordered.shape if size is None else size, dtype)
        lowest = low if type(low) is int else int(low.min())
        highest = (high if type(high) is int else int(high.max())) - excess
        empty = not ordered.all()
    if empty and size is not None and not prod(shapes.as_shape(size, call)):
        return ops.zeros(size, dtype)
    _check_bounds(lowest, highest, empty, dtype, endpoint, call)

    def formula(d: Draw, first: Any, end: Any) -> Any:
        offsets = _bounded(d, (end - first - excess) & WORD_MASK, highest - lowest >= 2**32)
        return offsets if type(first) is int and not first else offsets + first

    return draw(source, formula, size, (_wrapped(low, call), _wrapped(high, call)), dtype, call)
