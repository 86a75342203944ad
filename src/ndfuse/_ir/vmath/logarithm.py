"""Logarithms. Each writes its argument as (1 + f) 2^e, with 1 + f between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math

from ndfuse._core.dtypes import FLOAT32
from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.vmath import exponential
from ndfuse._ir.vmath.coefficients import ATANH, ATANH_TAIL, LN2, LOG1P, LOG10_2, THIRD
from ndfuse._ir.vmath.floats import bits, from_bits, layout, outside, signed_bits
from ndfuse._ir.vmath.polynomial import polynomial


def _exponent(b: Builder, x: Value) -> tuple[Value, Value]:
    """The e of a positive normal number: as a float, and as an integer in the place of the exponent field."""
    form = layout(x)
    offset = signed_bits(b, x) - signed_bits(b, b.constant(math.sqrt(0.5), x.dtype))
    field = offset & -(1 << form.fraction)
    if x.dtype == FLOAT32:
        return b.cast(offset >> form.fraction, FLOAT32), field
    # AVX2 can neither shift an int64 arithmetically nor convert it. The xor both adds 2048 and makes a float.
    shifter = b.constant(form.shifter + 2048, x.dtype)
    return from_bits(b, (bits(b, offset) >> form.fraction) ^ bits(b, shifter)) - shifter, field


def split_normal(b: Builder, x: Value) -> tuple[Value, Value]:
    """f and e for a positive normal number."""
    e, field = _exponent(b, x)
    return from_bits(b, signed_bits(b, x) - field) - 1, e


def split_any(b: Builder, x: Value) -> Values:
    """f and e for any number. If the logarithm is not finite, then e is that logarithm, and f is finite."""
    form = layout(x)
    subnormal = x < form.smallest_normal
    f, e = split_normal(b, x * b.select(subnormal, b.constant(2.0**form.width, x.dtype), 1.0))
    e = b.select(x < math.inf, b.select(subnormal, e - form.width, e), x)
    return f, b.select(x < 0, math.nan, b.select(x == 0, -math.inf, e))


def is_not_positive_normal(b: Builder, x: Value) -> Value:
    return outside(b, x, layout(x).smallest_normal, math.inf)


def split(b: Builder, x: Value) -> Values:
    """What `split_any` gives, at the cost of `split_normal`."""
    return b.rarely(is_not_positive_normal(b, x), split_any, [x], split_normal(b, x))


def _split_moderate_successor(b: Builder, x: Value) -> tuple[Value, Value]:
    """f and e for 1 + x without the rounding of that sum, where 2^-e is a normal number."""
    e, field = _exponent(b, x + 1)
    inverse = from_bits(b, signed_bits(b, b.constant(1.0, x.dtype)) - field)
    return b.fma(x, inverse, inverse - 1), e


def _log1p_factors(b: Builder, f: Value) -> tuple[Value, Value]:
    """Two numbers whose product is log1p(f) - f."""
    if f.dtype == FLOAT32:
        return f * f, polynomial(b, f, LOG1P)
    # log1p(f) = 2 atanh(s), and 2 s = f - s f. The division saves thirteen terms.
    s = f / (f + 2)
    square = s * s
    return s, b.fma(square, polynomial(b, square, ATANH), -f)


def log_of_split(b: Builder, f: Value, e: Value) -> Value:
    """The logarithm of (1 + f) 2^e."""
    return b.fma(e, math.log(2), b.fma(*_log1p_factors(b, f), f))


def _scaled_log1p(b: Builder, f: Value, factor: float) -> Value:
    first, second = _log1p_factors(b, f)
    return b.fma(f, factor, first * factor * second)


def _binary(b: Builder, f: Value, e: Value) -> Value:
    return e + _scaled_log1p(b, f, 1 / math.log(2))


def log(b: Builder, x: Value) -> Value:
    return log_of_split(b, *split(b, x))


def log2(b: Builder, x: Value) -> Value:
    return _binary(b, *split(b, x))


def log10(b: Builder, x: Value) -> Value:
    f, e = split(b, x)
    high, low = LOG10_2[x.dtype]
    return b.fma(e, high, b.fma(e, low, _scaled_log1p(b, f, math.log10(math.e))))


def log1p(b: Builder, x: Value) -> Value:
    extreme = outside(b, x + 1, 2.0**-100, 2.0**100)
    f, e = b.rarely(extreme, split_any, [x + 1], _split_moderate_successor(b, x))
    return b.copysign(log_of_split(b, f, e), x)


def extended_log(b: Builder, f: Value, e: Value) -> tuple[Value, Value]:
    """The logarithm of (1 + f) 2^e as a sum, good to about ten more bits than the dtype has.

    It is e log(2) + 2 atanh(s) for s = f / (2 + f), with the rounding errors of s and s^3 / 3 carried along.
    The second term of the sum is below 2^-12 of the first, but is not as small as a rounding error.
    """
    third, third_low = THIRD[f.dtype]
    ln2, ln2_low = LN2[f.dtype]
    inverse = 1 / (f + 2)
    s = f * inverse
    s_low = b.fma(-s, f, b.fma(s, -2.0, f)) * inverse
    square = s * s
    cube = square * s
    cube_low = b.fma(b.fma(s, s, -square), s, b.fma(square, s, -cube))
    head = b.fma(cube, third, s)
    errors = b.fma(cube_low, third, b.fma(cube, third, s - head))
    errors = b.fma(s_low, b.fma(square, square, square + 1), errors)
    tail = b.fma(cube, b.fma(square, polynomial(b, square, ATANH_TAIL), third_low), errors)
    head = head + head
    high = b.fma(e, ln2, head)
    return high, b.fma(tail, 2.0, b.fma(e, ln2_low, b.fma(e, ln2, -high) + head))


def _negated_distance(b: Builder, x: Value, y: Value) -> Value:
    """-|x - y|, which is 0 for equal infinities too."""
    return b.select(x == y, 0.0, -b.abs(x - y))


def logaddexp(b: Builder, x: Value, y: Value) -> Value:
    ratio = exponential.exp(b, _negated_distance(b, x, y))
    return b.max(x, y) + log_of_split(b, *_split_moderate_successor(b, ratio))


def logaddexp2(b: Builder, x: Value, y: Value) -> Value:
    ratio = exponential.exp2(b, _negated_distance(b, x, y))
    return b.max(x, y) + _binary(b, *_split_moderate_successor(b, ratio))
