"""The complex exponential, and the hyperbolic and circular functions built on it."""

from __future__ import annotations

import math

import numpy as np

from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.vmath import exponential, trigonometric
from ndfuse._ir.vmath.complex_arithmetic import mirrored
from ndfuse._ir.vmath.extended import add, exact_product, exactly, quotient


def _held_back(b: Builder, x: Value, base: float = math.e) -> tuple[Value, Value]:
    """An exponent k and a factor c with c base^k = base^x, which may overflow although base^x cos(y) does not."""
    limit = math.floor(math.log(np.finfo(x.dtype).max / 2, base))
    shift = limit * 3 // 4
    large = x > limit
    return b.select(large, x - shift, x), b.select(
        large, 2.0**shift if base == 2 else math.exp(shift), b.constant(1, x.dtype)
    )


def _along(b: Builder, size: Value, direction: Value, factor: Value) -> Value:
    """size * direction * factor, where a zero wins over any infinity or NaN."""
    zero = (size == 0) | (direction == 0)
    return b.select(
        zero, b.copysign(0, b.select(size == size, size, 1)) * b.copysign(1, direction), size * direction * factor
    )


def _real_part(b: Builder, x: Value, size: Value, cosine: Value, factor: Value) -> Value:
    """As `_along`, and an infinite `x` gives an infinity even if its direction is unknown."""
    return _along(b, size, b.select((b.abs(x) == math.inf) & (cosine != cosine), 1, cosine), factor)


def polar(b: Builder, x: Value, sine: Value, cosine: Value, base: float = math.e) -> Value:
    """base^x (cosine + i sine), for a base of e or 2."""
    exponent, factor = _held_back(b, x, base)
    size = exponential.exp2(b, exponent) if base == 2 else exponential.exp(b, exponent)
    # A size that merely underflowed must not hide an undefined angle.
    size = b.select((sine != sine) & (b.abs(x) < math.inf), sine, size)
    return b.complex(_real_part(b, x, size, cosine, factor), _along(b, size, sine, factor))


def exp(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    return polar(b, x, *trigonometric.sincos(b, y))


def expm1(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    sine, cosine = trigonometric.sincos(b, y)
    real, imag = b.parts(polar(b, x, sine, cosine))
    near_zero = b.fma(exponential.expm1(b, x), cosine, 0 - sine * sine / (1 + cosine))
    return b.complex(b.select((b.abs(x) < 16) & (cosine > 0.5), near_zero, real - 1), imag)


def _hyperbolic(b: Builder, z: Value, *, odd: bool) -> Value:
    """sinh(z) or cosh(z), from one real exponential."""
    x, y = b.parts(z)
    exponent, factor = _held_back(b, b.abs(x))
    rise = exponential.expm1(b, exponent)
    fall = b.min(rise / (rise + 1), 1)  # 1 - exp(-|x|)
    sinh_x, cosh_x = b.copysign((rise + fall) * 0.5, x), b.fma(rise - fall, 0.5, 1)
    sine, cosine = trigonometric.sincos(b, y)
    real, imag = (sinh_x, cosh_x) if odd else (cosh_x, sinh_x)
    return b.complex(_real_part(b, x, real, cosine, factor), _along(b, imag, sine, factor))


def sinh(b: Builder, z: Value) -> Value:
    return _hyperbolic(b, z, odd=True)


def cosh(b: Builder, z: Value) -> Value:
    return _hyperbolic(b, z, odd=False)


def tanh(b: Builder, z: Value) -> Value:
    """(E (E + 2) + 4i (E + 1) sin y cos y) / (E^2 + 4 (E + 1) cos(y)^2), for E = expm1(2x). No term cancels."""
    x, y = b.parts(z)
    sine, cosine = trigonometric.sincos(b, b.select(b.abs(x) == math.inf, b.copysign(0, y), y))
    rise = exponential.expm1(b, b.abs(x + x))
    # Once E swamps the other terms it cancels from the quotient, so one factor of it can be capped.
    capped = b.min(rise, 16 / float(np.finfo(x.dtype).eps))
    cross = b.fma(capped, cosine, cosine) * 4
    square = exact_product(b, capped, rise)
    denominator = add(square, exact_product(b, cross, cosine))
    saturated = denominator.high == math.inf
    real = b.select(saturated, 1, quotient(b, add(square, exactly(capped + capped)), denominator))
    imag = b.select(saturated, cross * sine * 0, quotient(b, exact_product(b, cross, sine), denominator))
    return b.complex(b.select(x == 0, x, b.copysign(real, x)), b.select(y == 0, y, imag))


def sin(b: Builder, z: Value) -> Value:
    return mirrored(b, sinh(b, mirrored(b, z)))


def cos(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    return cosh(b, b.complex(-y, x))


def tan(b: Builder, z: Value) -> Value:
    return mirrored(b, tanh(b, mirrored(b, z)))
