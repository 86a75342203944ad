"""The conversions between an element in memory and in a register."""

from __future__ import annotations

from ndfuse._core import dtypes
from ndfuse._core.dtypes import BFLOAT16, BOOL, FLOAT32, UINT8, UINT16, UINT32, DType
from ndfuse._ir.builder import Builder, Value


def stored_as(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else UINT16 if dtype == BFLOAT16 else dtype


def from_memory(b: Builder, raw: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        return b.bitcast(b.cast(raw, UINT32) << 16, FLOAT32)
    return b.cast(raw, dtypes.compute_dtype(dtype))


def to_memory(b: Builder, x: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        bits = b.bitcast(x, UINT32)
        nearest = b.select(x != x, bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
        return b.cast(nearest >> 16, UINT16)
    return b.cast(x, stored_as(dtype))


def rounded(b: Builder, x: Value, dtype: DType) -> Value:
    """A float32 at the precision of a half float. Other values are as they were."""
    return from_memory(b, to_memory(b, x, dtype), dtype) if dtype in dtypes.HALF else x


def literal(b: Builder, number: complex, dtype: DType) -> Value:
    if dtype.kind == "c":
        return b.complex(*(b.constant(part, dtypes.real_dtype(dtype)) for part in (number.real, number.imag)))
    return b.constant(number.real, dtypes.compute_dtype(dtype))
