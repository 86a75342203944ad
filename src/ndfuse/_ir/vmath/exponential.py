"""Exponentials. Each writes its argument as k log(2) + r, takes a polynomial in r and scales it by 2^k."""

from __future__ import annotations

import math

from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.vmath.coefficients import EXP, EXP2, EXPM1, LN2
from ndfuse._ir.vmath.floats import bits, by_width, clamp, from_bits, layout, power_of_two
from ndfuse._ir.vmath.polynomial import polynomial


def reduce_by_ln2(b: Builder, x: Value, offset: int, low: Value | None = None) -> tuple[Value, Value]:
    """`shifter + offset + k` and r, where x + low = k log(2) + r and |r| <= log(2) / 2."""
    shifter = layout(x).shifter + offset
    ln2, ln2_low = LN2[x.dtype]
    shifted = b.fma(x, 1 / math.log(2), shifter)
    k = shifted - shifter
    r = b.fma(k, -ln2, x)
    return shifted, b.fma(k, -ln2_low, r) if low is None else r + b.fma(k, -ln2_low, low)


def scale(b: Builder, x: Value, shifted: Value) -> Value:
    """x 2^k from `shifter + 2 bias + k`, for |k| <= 2 bias. Two factors reach subnormals and infinity."""
    fraction = layout(x).fraction
    first = bits(b, shifted) >> 1 << fraction
    second = (bits(b, shifted) << fraction) - first
    return x * from_bits(b, first) * from_bits(b, second)


def exp_limit(x: Value) -> float:
    """The largest magnitude whose exponential `scale` can reach.

    At minus this limit its factors are zero, so exp(-inf) is spared the slow underflow of some processors.
    """
    return 2 * layout(x).bias * math.log(2)


def _exp_reduced(b: Builder, r: Value) -> Value:
    return b.fma(b.fma(polynomial(b, r, EXP), r, 1.0), r, 1.0)


def expm1_reduced(b: Builder, r: Value) -> Value:
    """expm1(r) for |r| <= log(2) / 2."""
    return b.fma(r * r, polynomial(b, r, EXPM1), r)


def exp(b: Builder, x: Value) -> Value:
    limit = exp_limit(x)
    shifted, r = reduce_by_ln2(b, clamp(b, x, -limit, limit), 2 * layout(x).bias)
    return scale(b, _exp_reduced(b, r), shifted)


def exp_of_sum(b: Builder, high: Value, low: Value) -> Value:
    """exp(high + low), where `low` is about the rounding error of `high`."""
    limit = exp_limit(high)
    clamped = clamp(b, high, -limit, limit)
    shifted, r = reduce_by_ln2(b, clamped, 2 * layout(high).bias, b.select(clamped == high, low, 0.0))
    return scale(b, _exp_reduced(b, r), shifted)


def exp2(b: Builder, x: Value) -> Value:
    limit = 2 * layout(x).bias
    shifter = layout(x).shifter + limit
    x = clamp(b, x, -limit, limit)
    shifted = x + shifter
    r = x - (shifted - shifter)
    return scale(b, b.fma(polynomial(b, r, EXP2), r, 1.0), shifted)


def moderate_expm1(b: Builder, x: Value, exponent: int = 0) -> Value:
    """expm1(x) 2^exponent, where exp(x) 2^exponent is a normal number. A zero loses its sign."""
    shifted, r = reduce_by_ln2(b, x, layout(x).bias + exponent)
    factor = power_of_two(b, shifted)
    return b.fma(factor, expm1_reduced(b, r), factor - 2.0**exponent)


def expm1(b: Builder, x: Value) -> Value:
    # The upper limit just overflows. Working with half of the result keeps 2^k finite up to there.
    half = moderate_expm1(b, clamp(b, x, -40.0, by_width(x, 89.0, 710.0)), -1)
    return b.select(b.abs(x) < 2.0**-60, x, half + half)


def expit(b: Builder, x: Value) -> Value:
    """1 / (1 + exp(-x))."""
    small = exp(b, -b.abs(x))
    return b.select(x < 0, small, 1.0) / (small + 1)
