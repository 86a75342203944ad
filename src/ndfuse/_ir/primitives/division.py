"""Whole quotients and exact remainders.

Vector units cannot divide integers, so integers are divided as floats. A quotient x / y that is not whole lies at
least 1 / |y| from a whole number, and rounding cannot carry it that far while the significand holds x.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, HostArray
from ndfuse._ir import nodes
from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ABSOLUTE
from ndfuse._ir.primitives.floating import RINT
from ndfuse._ir.rules.chain import one

# Adding this to a whole float64 in [-2**51, 2**51) leaves that number in the low bits of the sum.
# It stands in for the conversions between floats and 64-bit integers that AVX2 lacks.
_BIAS = 1.5 * 2.0**52
_BIAS_BITS = int(np.float64(_BIAS).view(np.int64))
_SMALL = 1 << 50


# Integers


def _truncated_division(b: Builder, x: Value, y: Value) -> Values:
    """C's quotient and remainder from the processor's own division. `y` is not zero."""
    quotient = x / y if x.dtype.kind == "u" else b.select(y == -1, -x, x / b.select(y == -1, 1, y))
    return quotient, x - quotient * y


def _floored_division(b: Builder, x: Value, y: Value) -> Values:
    """Python's quotient and remainder of two int64s. `y` is not zero."""
    quotient, remainder = _truncated_division(b, x, y)
    # A mask, since in scalar code a choice becomes a branch that mixed signs make unpredictable.
    opposed = ((remainder ^ y) >> 63) & ((remainder | -remainder) >> 63)
    return quotient + opposed, remainder + (y & opposed)


def _divide_integers(b: Builder, x: Value, y: Value, *, floored: bool) -> Values:
    """The quotient and remainder, which are both zero for a zero divisor."""
    dtype = x.dtype
    signed = dtype.kind == "i"
    whole = b.floor if floored else b.trunc
    x, y = b.select(y == 0, 0, x), b.select(y == 0, 1, y)
    if dtype.itemsize <= 2:
        quotient = b.cast(b.cast(whole(b.cast(x, FLOAT32) / b.cast(y, FLOAT32)), INT32), dtype)
        return quotient, x - quotient * y

    def to_integer(number: Value) -> Value:
        return b.cast(b.bitcast(number + _BIAS, INT64) - _BIAS_BITS, dtype)

    if dtype.itemsize == 4:
        quotient = to_integer(whole(b.cast(x, FLOAT64) / b.cast(y, FLOAT64)))
        return quotient, x - quotient * y
    dividend, divisor = (b.bitcast(operand + _BIAS_BITS, FLOAT64) - _BIAS for operand in (x, y))
    quotient = whole(dividend / divisor)
    usual = to_integer(quotient), to_integer(b.fma(-quotient, divisor, dividend))
    spread = (x + _SMALL) | (y + _SMALL) if signed else x | y
    large = (b.bitcast(spread, UINT64) >> _SMALL.bit_length()) != 0
    return b.rarely(large, _floored_division if floored and signed else _truncated_division, (x, y), usual)


def _gcd(b: Builder, x: Value, y: Value) -> Value:
    """Euclid's algorithm, on unsigned magnitudes so that the most negative integer has one."""
    magnitudes = [b.bitcast(ABSOLUTE.lower(b, operand), dtypes.unsigned_dtype(x.dtype)) for operand in (x, y)]
    divisor, _ = b.loop(magnitudes, lambda x, y: y != 0, lambda x, y: (y, _fmod(b, x, y)))
    return b.bitcast(divisor, x.dtype)


# Floats


def _opposed(x: Value, y: Value) -> Value:
    """Whether `x` is not zero and lies on the other side of zero from `y`."""
    return ((x < 0) & (y > 0)) | ((x > 0) & (y < 0))


def _exact_quotients(x: Value) -> float:
    """A bound below which every whole number is a float of this dtype."""
    return float(1 << np.finfo(x.dtype).nmant)


def _reduce(b: Builder, x: Value, y: Value, ratio: Value) -> Value:
    """The exact remainder of two magnitudes whose ratio is at most `_exact_quotients`."""
    remainder = b.fma(-b.trunc(ratio), y, x)
    # The ratio may have been rounded up to a whole number.
    return b.select(remainder < 0, remainder + y, remainder)


def _long_division(b: Builder, x: Value, y: Value) -> Values:
    """The exact remainder of any two magnitudes, by long division with digits as wide as the significand."""
    radix = _exact_quotients(x)
    (start,) = b.loop(
        [y], lambda scaled: (scaled * radix <= x) & (y > 0) & (x < math.inf), lambda scaled: (scaled * radix,)
    )

    def next_digit(remainder: Value, scaled: Value) -> Values:
        scaled = scaled * (1 / radix)
        return _reduce(b, remainder, scaled, remainder / scaled), scaled

    return b.loop([_reduce(b, x, start, x / start), start], lambda remainder, scaled: scaled > y, next_digit)[:1]


def _fmod_floats(b: Builder, x: Value, y: Value) -> Value:
    dividend, divisor = b.abs(x), b.abs(y)
    ratio = dividend / divisor
    # The choice is for an infinite divisor.
    usual = b.select(dividend < divisor, dividend, _reduce(b, dividend, divisor, ratio))
    (remainder,) = b.rarely(ratio > _exact_quotients(x), _long_division, (dividend, divisor), (usual,))
    return b.copysign(remainder, x)


def _large_quotient(b: Builder, x: Value, y: Value) -> Values:
    """A quotient too large to be exact, rounded step by step as Python and NumPy round it."""
    remainder = b.copysign(_long_division(b, b.abs(x), b.abs(y))[0], x)
    quotient = (x - remainder) / y
    quotient = b.select(_opposed(remainder, y), quotient - 1, quotient)
    below = b.floor(quotient)
    return (b.select(quotient - below > 0.5, below + 1, below),)


def _floor_divide_floats(b: Builder, x: Value, y: Value) -> Value:
    quotient = b.floor(x / y)
    usual = b.select(_opposed(b.fma(-quotient, y, x), y), quotient - 1, quotient)
    size = b.abs(quotient)
    return b.rarely((size > _exact_quotients(x) / 8) & (size < math.inf), _large_quotient, (x, y), (usual,))[0]


# The primitives


def _floor_divide(b: Builder, x: Value, y: Value) -> Value:
    return _floor_divide_floats(b, x, y) if x.dtype.kind == "f" else _divide_integers(b, x, y, floored=True)[0]


def _remainder(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return _divide_integers(b, x, y, floored=True)[1]
    remainder = _fmod_floats(b, x, y)
    return b.copysign(b.select(_opposed(remainder, y), remainder + y, remainder), y)


def _fmod(b: Builder, x: Value, y: Value) -> Value:
    return _fmod_floats(b, x, y) if x.dtype.kind == "f" else _divide_integers(b, x, y, floored=False)[1]


def _floor_divide_reference(x: HostArray, y: HostArray) -> Any:
    """With an infinite operand the standard prefers x / y, where NumPy gives NaN or -1."""
    quotient = np.floor_divide(x, y)
    if not dtypes.is_floating(quotient.dtype):
        return quotient
    x, y = np.asarray(x, quotient.dtype), np.asarray(y, quotient.dtype)  # in which a Python number may be infinite
    return np.where(np.isinf(x) | np.isinf(y), x / y, quotient)


# Scans and scatters call these methods of their combiner's reference.
vars(_floor_divide_reference).update(accumulate=np.floor_divide.accumulate, at=np.floor_divide.at)

FLOOR_DIVIDE = Elementwise("floor_divide", _floor_divide_reference, _floor_divide, cost=20, derivatives=(None, None))
REMAINDER = Elementwise(
    "remainder",
    np.remainder,
    _remainder,
    cost=24,
    derivatives=(one, lambda out, x, y: -nodes.apply(FLOOR_DIVIDE, x, y)),
)
FMOD = Elementwise(
    "fmod", np.fmod, _fmod, cost=20, derivatives=(one, lambda out, x, y: nodes.apply(RINT, (out - x) / y))
)
GCD = Elementwise("gcd", np.gcd, _gcd, cost=300)
