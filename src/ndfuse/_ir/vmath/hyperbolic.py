"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.vmath import exponential, logarithm
from ndfuse._ir.vmath.coefficients import COSH, SINH
from ndfuse._ir.vmath.floats import bits, by_width, from_bits, layout, power_of_two
from ndfuse._ir.vmath.polynomial import odd_series, polynomial

# Beyond this, x + 1 rounds to x, and x^2 is still finite.
_LARGE = 2.0**60


def _half_exp(b: Builder, x: Value) -> Values:
    """exp(x) / 2 for positive x, which is finite a little further than exp(x)."""
    shifted, r = exponential.reduce_by_ln2(b, b.min(exponential.exp_limit(x), x), 2 * layout(x).bias - 1)
    return (exponential.scale(b, exponential.expm1_reduced(b, r) + 1, shifted),)


def _by_addition(b: Builder, magnitude: Value, *, odd: bool) -> Value:
    """sinh or cosh of k log(2) + r by the addition theorem, which needs no division."""
    shifted, r = exponential.reduce_by_ln2(b, magnitude, layout(magnitude).bias - 1)
    rising = power_of_two(b, shifted)
    half = bits(b, b.constant(0.5, r.dtype))
    falling = from_bits(b, half + half - bits(b, rising))
    same, other = (rising - falling, rising + falling) if odd else (rising + falling, rising - falling)
    square = r * r
    usual = same + b.fma(other, odd_series(b, r, square, SINH), same * square * polynomial(b, square, COSH))
    return b.rarely(magnitude > by_width(r, 86.0, 707.0), _half_exp, [magnitude], [usual])[0]


def sinh(b: Builder, x: Value) -> Value:
    return b.copysign(_by_addition(b, b.abs(x), odd=True), x)


def cosh(b: Builder, x: Value) -> Value:
    return _by_addition(b, b.abs(x), odd=False)


def tanh(b: Builder, x: Value) -> Value:
    grown = exponential.moderate_expm1(b, b.min(40.0, b.abs(x + x)))
    return b.copysign(grown / (grown + 2), x)


def _log1p_or_log_of_double(b: Builder, excess: Value, x: Value) -> Value:
    """log1p(excess), or log(2 x) where x is so large that `excess` may have overflowed."""
    large = x > _LARGE
    return logarithm.log1p(b, b.select(large, x, excess)) + b.select(large, b.constant(math.log(2), x.dtype), 0.0)


def asinh(b: Builder, x: Value) -> Value:
    magnitude = b.abs(x)
    excess = b.fma(magnitude, magnitude / (b.sqrt(b.fma(x, x, 1.0)) + 1), magnitude)
    return b.copysign(_log1p_or_log_of_double(b, excess, magnitude), x)


def acosh(b: Builder, x: Value) -> Value:
    excess = b.select(x < 1, math.nan, (x - 1) + b.sqrt(b.fma(x, x, -1.0)))
    return _log1p_or_log_of_double(b, excess, x)


def atanh(b: Builder, x: Value) -> Value:
    magnitude = b.abs(x)
    return b.copysign(logarithm.log1p(b, (magnitude + magnitude) / (1 - magnitude)) * 0.5, x)
