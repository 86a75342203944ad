"""The gamma function and the logarithm of its magnitude, with SciPy's special values.

Near the origin both step to 2 + t by the recurrence, and take a polynomial in t. Further out they use Stirling's
series, and the reflection formula if the argument is negative.
"""

from __future__ import annotations

import math

from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.vmath import exponential, logarithm, trigonometric
from ndfuse._ir.vmath.coefficients import DIGAMMA_2, INVERSE_GAMMA, LOG_GAMMA, LOG_PI, STIRLING, STIRLING_OFFSET
from ndfuse._ir.vmath.extended import Pair, add, exact_product
from ndfuse._ir.vmath.polynomial import polynomial

_STIRLING_FROM = 8.0
# The recurrence is exact for every factorial that a float64 holds exactly, and these end at gamma(23).
_RECURRENCE_UP_TO = 24.0


def _recurrence(b: Builder, x: Value) -> tuple[Value, Value, Pair]:
    """Whether x is below 2 + t, where |t| <= 1/2; t; and gamma(x) / gamma(2 + t), or its inverse if x is below."""
    whole = b.rint(x)
    t, below = x - whole, whole < 2
    one = b.constant(1.0, x.dtype)
    direction = b.select(below, one, -1.0)

    def step(offset: Value, high: Value, low: Value) -> Values:
        factor = t + offset
        product = high * factor
        return offset + direction, product, b.fma(low, factor, b.fma(high, factor, -product))

    # 1 + t is the only factor that may not be a float, so the product starts from it.
    first = b.select(below, t, 0.0)
    start = b.select(below, whole, whole - 1), first + 1, first - ((first + 1) - 1)
    _, high, low = b.loop(start, lambda offset, high, low: offset != 1, step)
    return below, t, Pair(high, low)


def _log_magnitude(b: Builder, x: Pair) -> Pair:
    high, low = logarithm.extended_log(b, *logarithm.split(b, b.abs(x.high)))
    return Pair(high, low + x.low / x.high)


def _stirling(b: Builder, x: Value, log: Pair) -> Pair:
    """log(gamma(x)) from log(x), as (x - 1/2) (log(x) - 1) and what remains of the series."""
    offset, offset_low = STIRLING_OFFSET[x.dtype]
    inverse, count = 1 / x, x - 0.5
    high, low = exact_product(b, count, log.high - 1)
    rest = b.fma(inverse, polynomial(b, inverse * inverse, STIRLING), offset_low)
    return add(Pair(high, b.fma(count, log.low, low)), Pair(b.constant(offset, x.dtype), rest))


def _far_log_gamma(b: Builder, x: Value) -> tuple[Pair, Value]:
    """log |gamma(x)| and sin(pi x), away from the origin and the poles."""
    magnitude, sine = b.abs(x), trigonometric.sinpi(b, x)
    direct = _stirling(b, magnitude, Pair(*logarithm.extended_log(b, *logarithm.split_normal(b, magnitude))))
    # gamma(x) = pi / (|x| sin(pi x) gamma(|x|)) for negative x.
    divisor = add(direct, _log_magnitude(b, exact_product(b, magnitude, sine)))
    reflected = add(Pair(*(b.constant(piece, x.dtype) for piece in LOG_PI[x.dtype])), divisor.negated())
    return Pair(b.select(x < 0, reflected.high, direct.high), b.select(x < 0, reflected.low, direct.low)), sine


def _is_pole(b: Builder, x: Value) -> Value:
    return (x <= 0) & (b.rint(x) == x)


def _far_gamma(b: Builder, x: Value) -> Values:
    (high, low), sine = _far_log_gamma(b, x)
    total = high + low
    magnitude = exponential.exp_of_sum(b, total, (high - total) + low)
    return (b.select(x < 0, b.copysign(magnitude, sine), b.select(x > 200, math.inf, magnitude)),)


def gamma(b: Builder, x: Value) -> Value:
    near = b.abs(x) <= _RECURRENCE_UP_TO
    below, t, (high, low) = _recurrence(b, b.select(near, x, 2.0))
    excess = t * polynomial(b, t, INVERSE_GAMMA)
    divisor = b.select(below, high + b.fma(high + low, excess, low), excess + 1)
    usual = b.select(below, 1.0, high + low) / divisor
    (result,) = b.rarely(~near, _far_gamma, [x], [usual])
    return b.select(x == 0, b.copysign(math.inf, x), b.select(_is_pole(b, x), math.nan, result))


def _reflected_gammaln(b: Builder, x: Value) -> Values:
    (high, low), _ = _far_log_gamma(b, x)
    return (high + low,)


def gammaln(b: Builder, x: Value) -> Value:
    near = b.abs(x) < _STIRLING_FROM
    below, t, (high, low) = _recurrence(b, b.select(near, x, 2.0))
    log = _log_magnitude(b, Pair(b.select(near, high, x), low))

    slope, slope_low = DIGAMMA_2[x.dtype]
    head = b.fma(t, slope, b.select(below, -log.high, log.high))
    stepped = head + b.fma(t, b.fma(t, polynomial(b, t, LOG_GAMMA), slope_low), b.select(below, -log.low, log.low))
    leading, rest = _stirling(b, x, log)
    usual = b.select(near, stepped, b.select(leading == math.inf, leading, leading + rest))
    (result,) = b.rarely(x <= -_STIRLING_FROM, _reflected_gammaln, [x], [usual])
    return b.select(b.abs(x) == math.inf, x, b.select(_is_pole(b, x), math.inf, result))
