"""Powers and roots."""

from __future__ import annotations

import math

from ndfuse._core.dtypes import FLOAT64, is_integer, unsigned_dtype
from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.vmath import exponential, logarithm
from ndfuse._ir.vmath.coefficients import INVERSE_CBRT
from ndfuse._ir.vmath.floats import bits, by_width, clamp, layout, outside, power_of_two
from ndfuse._ir.vmath.polynomial import polynomial

# With an exponent this large, every base but 1 overflows or underflows.
_HUGE_EXPONENT = 2.0**70


def _integer_power(b: Builder, x: Value, y: Value) -> Value:
    """Square and multiply. The exponent is read as unsigned, so a negative one ends too."""

    def step(product: Value, square: Value, exponent: Value) -> Values:
        return b.select((exponent & 1) != 0, product * square, product), square * square, exponent >> 1

    start = b.constant(1, x.dtype), x, b.bitcast(y, unsigned_dtype(y.dtype))
    return b.loop(start, lambda product, square, exponent: exponent != 0, step)[0]


def _unusual_power(b: Builder, x: Value, y: Value) -> Values:
    """Finite f, e and z, and a factor, such that x^y = factor ((1 + f) 2^e)^z. These are C's special cases."""
    one = b.constant(1.0, x.dtype)
    f, e = logarithm.split_any(b, b.abs(x))
    whole = b.rint(y) == y
    odd = whole & (b.rint(y * 0.5) != y * 0.5)
    sign = b.select(odd, b.copysign(one, x), one)
    regular = (b.abs(e) < math.inf) & (y == y)

    direction = e * y
    limit = b.select(direction > 0, math.inf, b.select(direction < 0, 0.0, direction))
    limit = b.select((y == 0) | (x == 1), one, limit)
    factor = sign * b.select(regular, b.select((x < 0) & ~whole, math.nan, one), limit)
    return f, b.select(regular, e, 0.0), b.select(regular, clamp(b, y, -_HUGE_EXPONENT, _HUGE_EXPONENT), 0.0), factor


def power(b: Builder, x: Value, y: Value) -> Value:
    """x^y, for integers or floats."""
    if is_integer(x.dtype):
        return _integer_power(b, x, y)
    unusual = logarithm.is_not_positive_normal(b, b.select(b.abs(y) < _HUGE_EXPONENT, x, 0.0))
    usual = *logarithm.split_normal(b, x), y, b.constant(1.0, x.dtype)
    f, e, y, factor = b.rarely(unusual, _unusual_power, [x, y], usual)
    high, low = logarithm.extended_log(b, f, e)
    small = y * low
    product = b.fma(y, high, small)
    return exponential.exp_of_sum(b, product, b.fma(y, high, -product) + small) * factor


def cbrt(b: Builder, x: Value) -> Value:
    # |x| = v 2^(3 k), where v = (1 + f) 2^rest and rest is -1, 0 or 1.
    f, e = logarithm.split(b, b.abs(x))
    shifter = layout(x).shifter + layout(x).bias
    shifted = b.fma(e, 1 / 3, shifter)
    rest = b.fma(shifted - shifter, -3.0, e)
    v = (f + 1) * power_of_two(b, rest + shifter)

    # Newton's method on v^(-1/3) needs no division. The parabola passes through the three values of 2^(-rest/3).
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    parabola = b.fma(b.fma(rest, (down + up) / 2 - 1, (down - up) / 2), rest, 1.0)
    inverse = polynomial(b, f, INVERSE_CBRT) * parabola
    if x.dtype == FLOAT64:
        inverse = b.fma(inverse * (1 / 3), b.fma(inverse * inverse, -inverse * v, 1.0), inverse)
    slope = inverse * inverse
    root = v * slope
    root = b.fma(b.fma(root * root, -root, v), slope * (1 / 3), root)
    return b.select(b.abs(e) < math.inf, b.copysign(root * power_of_two(b, shifted), x), x)


def _scaled_hypot(b: Builder, x: Value, y: Value) -> Values:
    """hypot where the sum of squares would overflow or underflow."""
    x, y = b.abs(x), b.abs(y)
    step = b.constant(by_width(x, 2.0**90, 2.0**600), x.dtype)
    large = b.max(x, y) > 1
    inward, outward = b.select(large, 1 / step, step), b.select(large, step, 1 / step)
    u, v = x * inward, y * inward
    return (b.select((x == math.inf) | (y == math.inf), math.inf, b.sqrt(b.fma(u, u, v * v)) * outward),)


def hypot(b: Builder, x: Value, y: Value) -> Value:
    squares = b.fma(x, x, y * y)
    # Zeros are common, and their sum of squares is exact.
    checked = b.select((bits(b, x) | bits(b, y)) << 1 == 0, 1.0, squares)
    return b.rarely(
        outside(b, checked, layout(x).smallest_normal * 16, math.inf), _scaled_hypot, [x, y], [b.sqrt(squares)]
    )[0]
