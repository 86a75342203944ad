"""The layout of a float, and arithmetic on its bits."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ndfuse._core.dtypes import FLOAT32, FLOAT64, signed_dtype, unsigned_dtype
from ndfuse._ir.builder import Builder, Value


class Layout(NamedTuple):
    """An IEEE binary format: its size in bits, the bits of its stored fraction, and its exponent's bias."""

    width: int
    fraction: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def shifter(self) -> float:
        """Adding this rounds a small float to a whole number, and leaves that number in the sum's low bits."""
        return math.ldexp(1.5, self.fraction)


_LAYOUTS = {FLOAT32: Layout(32, 23, 127), FLOAT64: Layout(64, 52, 1023)}


def layout(x: Value) -> Layout:
    return _LAYOUTS[x.dtype]


def by_width(x: Value, narrow: float, wide: float) -> float:
    """The first number if `x` is a float32, and the second if it is a float64."""
    return narrow if x.dtype == FLOAT32 else wide


def bits(b: Builder, x: Value) -> Value:
    return b.bitcast(x, unsigned_dtype(x.dtype))


def signed_bits(b: Builder, x: Value) -> Value:
    return b.bitcast(x, signed_dtype(x.dtype))


def from_bits(b: Builder, pattern: Value) -> Value:
    return b.bitcast(pattern, FLOAT32 if pattern.dtype.itemsize == 4 else FLOAT64)


def sign_bit(b: Builder, x: Value) -> Value:
    """The bits of `x` with all but the sign cleared."""
    return bits(b, x) & (1 << (layout(x).width - 1))


def flip_sign(b: Builder, x: Value, sign: Value) -> Value:
    """`x`, negated where the result of `sign_bit` is set."""
    return from_bits(b, bits(b, x) ^ sign)


def clamp(b: Builder, x: Value, low: float, high: float) -> Value:
    """`x` within limits. NaN stays NaN."""
    return b.max(low, b.min(high, x))


def outside(b: Builder, x: Value, low: float, high: float) -> Value:
    """Whether `x` is NaN, below `low` or at least `high`, where both limits are positive.

    One comparison does it, after an addition that carries `high` into the sign bit.
    """
    low_bits, high_bits = np.array([low, high], x.dtype).view(signed_dtype(x.dtype))
    shift = (1 << (layout(x).width - 1)) - int(high_bits)
    return signed_bits(b, x) + shift < shift + int(low_bits)


def power_of_two(b: Builder, shifted: Value) -> Value:
    """2^k from `shifter + bias + k`, for k in the range of normal numbers."""
    return from_bits(b, bits(b, shifted) << layout(shifted).fraction)
