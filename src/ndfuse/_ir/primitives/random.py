"""Random bits as a pure function of a counter, so that any element can be drawn anywhere, in any order.

PHILOX gives a 64-bit word. The other primitives here turn words into variates, without a loop.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, UINT64, DType, HostArray
from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.vmath import error_function, logarithm
from ndfuse._ir.vmath.coefficients import ERFINV, ERFINV_TAIL
from ndfuse._ir.vmath.floats import bits, from_bits
from ndfuse._ir.vmath.polynomial import polynomial

# Philox2x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_MULTIPLIER, _KEY_STEP, _ROUNDS = 0xD256D193, 0x9E3779B9, 10
_LOW = 0xFFFFFFFF
WORD_MASK = 2**64 - 1

_PRECISION = {BFLOAT16: 8, FLOAT16: 11, FLOAT32: 24, FLOAT64: 53}
_TAIL_BELOW = math.exp(-6)  # the value of 1 - x^2 at which the two tables of erfinv meet


def _philox(counter: Any, key: Any) -> Any:
    """Each 32-bit word sits in the low half of a uint64, where one vector multiply gives both halves of a product."""
    left, right = counter, counter >> 32
    for number in range(_ROUNDS):
        product = (left & _LOW) * _MULTIPLIER
        left, right = (product >> 32) ^ (right ^ (key + number * _KEY_STEP)), product
    return (left & _LOW) | (right << 32)


def _uniform_reference(word: HostArray, dtype: DType) -> HostArray:
    precision = _PRECISION[dtype]
    return np.asarray((word >> (64 - precision)).view(np.int64) * 2.0**-precision, dtype)


def _lower_uniform(b: Builder, word: Value, dtype: DType) -> Value:
    precision = _PRECISION[dtype]
    if dtype != FLOAT64:
        return b.cast(b.cast(word >> (64 - precision), INT32), FLOAT32) * 2.0**-precision
    # AVX2 cannot convert an int64, so the upper 32 and the next 21 bits each become the fraction of a float.
    upper = from_bits(b, (word >> 32) | bits(b, b.constant(2.0**20, dtype)))
    lower = from_bits(b, ((word & _LOW) >> 11) | bits(b, b.constant(0.5, dtype)))
    return (upper - (2.0**20 + 0.5)) + lower


def centred(uniform: Any) -> Any:
    """The middle of a float64 uniform's cell, moved to (-1, 1). It is exact, symmetric and never zero."""
    return (uniform * 2 - 1) + 2.0**-53


def _horner(x: HostArray, coefficients: tuple[float, ...]) -> HostArray:
    total = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total *= x
        total += coefficient
    return total


def _normal_reference(word: HostArray, dtype: DType) -> HostArray:
    """SciPy's `erfinv` would do, but importing it takes longer than most programs spend on small draws."""
    x = centred(_uniform_reference(np.ravel(word), FLOAT64))
    room = (1 - x) * (1 + x)
    result = x + x * _horner(-1 - np.log(room), ERFINV[FLOAT64])
    (tail,) = np.nonzero(room < _TAIL_BELOW)
    if tail.size:
        s = np.sqrt(-np.log(room[tail]))
        result[tail] = np.copysign(s + _horner(1 / s - 0.3125, ERFINV_TAIL[FLOAT64]), x[tail])
    return np.asarray(result * math.sqrt(2), dtype).reshape(np.shape(word))


def _narrow_tail(b: Builder, x: Value) -> Values:
    return (b.cast(error_function.erfinv(b, x), FLOAT32),)


def _lower_normal(b: Builder, word: Value, dtype: DType) -> Value:
    x = centred(_lower_uniform(b, word, FLOAT64))
    if dtype == FLOAT64:
        return error_function.erfinv(b, x) * math.sqrt(2)
    # Rounding x to float32 first would end the tails at 5.4 standard deviations.
    narrow, room = b.cast(x, FLOAT32), b.cast(b.fma(-x, x, 1.0), FLOAT32)
    t = -1 - logarithm.log_of_split(b, *logarithm.split_normal(b, room))
    usual = b.fma(narrow, polynomial(b, t, ERFINV), narrow)
    return b.rarely(room < _TAIL_BELOW, _narrow_tail, [x], [usual])[0] * math.sqrt(2)


def _bounded(word: Any, largest: Any) -> Any:
    high, low, factor = word >> 32, word & _LOW, largest & _LOW
    return (high * factor + high + ((low * factor + low) >> 32)) >> 32


def _upper_product(word: Any, largest: Any) -> Any:
    """The upper half of word * (largest + 1), whose second factor may be 2^64."""
    high, low, factor_high, factor_low = word >> 32, word & _LOW, largest >> 32, largest & _LOW
    middle = high * factor_low + high + ((low * factor_low + low) >> 32)
    return high * factor_high + (middle >> 32) + ((low * factor_high + (middle & _LOW)) >> 32)


def _widely_bounded(first: Any, second: Any, largest: Any) -> Any:
    x, y = (first * largest + first) & WORD_MASK, _upper_product(second, largest)
    carry = ((x >> 1) + (y >> 1) + (x & y & 1)) >> 63
    return _upper_product(first, largest) + carry


def _as_asked(word: DType, dtype: DType) -> DType:
    return dtype


# From a uint64 counter, and a uint64 whose low half is the key, to a uint64.
PHILOX = Elementwise(
    "philox",
    lambda counter, key: _philox(np.asarray(counter, UINT64), int(key) if np.ndim(key) == 0 else key),
    lambda b, counter, key: _philox(counter, key),
    cost=60,
)

# The word's leading bits, as many as the dtype holds, as a fraction in [0, 1).
UNIFORM = Elementwise("uniform", _uniform_reference, _lower_uniform, result=_as_asked, cost=6)

# The standard normal quantile of the middle of the word's 53-bit cell, in float32 or float64.
NORMAL = Elementwise("normal", _normal_reference, _lower_normal, result=_as_asked, cost=52)

# Integers from 0 to `largest`: the whole part of (largest + 1) times the fraction that the words spell.
# One word serves while `largest` is below 2^32, and two beyond. The references also take Python integers.
BOUNDED = Elementwise("bounded", _bounded, lambda b, *operands: _bounded(*operands), cost=9)
WIDELY_BOUNDED = Elementwise(
    "widely_bounded", _widely_bounded, lambda b, *operands: _widely_bounded(*operands), cost=44
)
