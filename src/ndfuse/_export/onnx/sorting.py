"""Sorting and searching in ONNX. Its `TopK` is stable, but does not say where NaN goes."""

from __future__ import annotations

import math

from ndfuse._core.dtypes import BOOL, INT32, INT64, UINT64
from ndfuse._export.onnx.tensors import Tensor, where


def _keys(x: Tensor) -> list[Tensor]:
    """Signed numbers without NaN that sort as `x` does, the least significant first."""
    if x.dtype.kind == "f":
        return [where(x.isnan, math.inf, x), x.isnan.cast(INT32)]
    return [(x ^ (1 << 63)).cast(INT64) if x.dtype == UINT64 else x.cast(INT32) if x.dtype == BOOL else x]


def _order(key: Tensor) -> Tensor:
    builder = key.builder
    results = [builder.tensor(key.shape, key.dtype), builder.tensor(key.shape, INT64)]
    builder.emit("TopK", [key, builder.constant(key.shape[-1:])], results, largest=0)
    return results[1]


def lexsort(*columns: Tensor) -> Tensor:
    first, *others = (key for x in columns for key in _keys(x))
    order = _order(first)
    for key in others:
        order = order.take_along_last(_order(key.take_along_last(order)))
    return order


def sort(x: Tensor) -> Tensor:
    return x.take_along_last(lexsort(x))


def searchsorted(table: Tensor, x: Tensor, side: str) -> Tensor:
    """A binary search that settles one bit of the answer at a time."""
    if x.dtype == BOOL:
        table, x = table.cast(INT32), x.cast(INT32)
    found, length = x.builder.constant(0), table.size
    for bit in reversed(range(length.bit_length())):
        trial = found + (1 << bit)
        entry = table.take(where(trial > length, length, trial) - 1)
        before = (entry < x) | (x.isnan & ~entry.isnan) if side == "left" else (entry <= x) | x.isnan
        found = where(before & (trial <= length), trial, found)
    return found.broadcast(x.shape)


def isin(x: Tensor, members: Tensor) -> Tensor:
    table = sort(members.flat())
    return (searchsorted(table, x, "left") < searchsorted(table, x, "right")) & ~x.isnan
