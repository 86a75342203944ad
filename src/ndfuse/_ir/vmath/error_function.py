"""The error function, its complement and its inverse."""

from __future__ import annotations

import math

from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.vmath import exponential, logarithm
from ndfuse._ir.vmath.coefficients import ERF, ERFC, ERFINV, ERFINV_TAIL
from ndfuse._ir.vmath.floats import by_width, layout
from ndfuse._ir.vmath.polynomial import polynomial


def erf(b: Builder, x: Value) -> Value:
    # One formula covers the whole range, up to where the result rounds to 1.
    magnitude = b.min(by_width(x, 4.0, 6.0), b.abs(x))
    log_complement = b.fma(-magnitude, polynomial(b, magnitude, ERF), -magnitude)
    return b.copysign(exponential.moderate_expm1(b, log_complement), x)


def erfc(b: Builder, x: Value) -> Value:
    # The limit is well past the underflow, and x^2 is within `exp_limit`.
    magnitude = b.min(by_width(x, 13.25, 37.65), b.abs(x))
    excess = polynomial(b, b.fma(magnitude, 1 / (magnitude + 3), -0.5), ERFC)

    # (1 + excess) / (1 + 2 |x|) as a sum, so that neither sum in it is rounded.
    inverse = 1 / b.fma(magnitude, 2.0, 1.0)
    ratio = b.fma(excess, inverse, inverse)
    ratio_low = ((b.fma(ratio * -2, magnitude, 1.0) - ratio) + excess) * inverse

    square = magnitude * magnitude
    shifted, r = exponential.reduce_by_ln2(b, -square, 2 * layout(x).bias, b.fma(-magnitude, magnitude, square))
    growth = exponential.expm1_reduced(b, r)
    tail = exponential.scale(b, ratio + b.fma(ratio + ratio_low, growth, ratio_low), shifted)
    return b.select(x < 0, 2 - tail, tail)


def _erfinv_tail(b: Builder, x: Value) -> Values:
    s = b.sqrt(-logarithm.log_of_split(b, *logarithm.split_any(b, b.fma(-x, x, 1.0))))
    return (b.copysign(b.select(s < math.inf, s + polynomial(b, 1 / s - 0.3125, ERFINV_TAIL), s), x),)


def erfinv(b: Builder, x: Value) -> Value:
    # The tail has 0.12% of the interval from -1 to 1.
    room = b.fma(-x, x, 1.0)
    t = -1 - logarithm.log_of_split(b, *logarithm.split_normal(b, room))
    usual = b.fma(x, polynomial(b, t, ERFINV), x)
    return b.rarely(room < math.exp(-6), _erfinv_tail, [x], [usual])[0]
