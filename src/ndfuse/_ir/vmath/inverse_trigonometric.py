"""Inverse sine, cosine and tangent. Each is a multiple of pi / 2, plus or minus an odd polynomial."""

from __future__ import annotations

from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.vmath.coefficients import ASIN, ATAN, HALF_PI_FACTORS
from ndfuse._ir.vmath.floats import flip_sign, sign_bit, signed_bits
from ndfuse._ir.vmath.polynomial import odd_series


def _right_angle(b: Builder, like: Value) -> Value:
    """The unit in which `_add_angle` takes its angle."""
    return b.constant(HALF_PI_FACTORS[like.dtype][0], like.dtype)


def _add_angle(b: Builder, angle: Value, x: Value) -> Value:
    """x plus a multiple of `_right_angle`. As a product inside the fma, pi / 2 has more bits than a float holds."""
    return b.fma(angle, HALF_PI_FACTORS[x.dtype][1], x)


def atan(b: Builder, x: Value) -> Value:
    magnitude = b.abs(x)
    t = b.min(1.0, magnitude) / b.max(1.0, magnitude)
    angle = odd_series(b, t, t * t, ATAN)
    return b.copysign(b.select(magnitude > 1, _add_angle(b, _right_angle(b, x), -angle), angle), x)


def atan2(b: Builder, y: Value, x: Value) -> Value:
    run, rise = b.abs(x), b.abs(y)
    # The orders of the operands let a NaN in either through. Ties include 0 / 0 and inf / inf.
    tie = b.select(run != 0, b.constant(1.0, x.dtype), 0.0)
    t = b.select(run == rise, tie, b.min(run, rise) / b.max(rise, run))
    angle = flip_sign(b, odd_series(b, t, t * t, ATAN), sign_bit(b, x))
    steep, right = rise > run, _right_angle(b, x)
    axis = b.select(steep, right, b.select(signed_bits(b, x) < 0, right + right, 0.0))
    return b.copysign(_add_angle(b, axis, b.select(steep, -angle, angle)), y)


def _asin_reduced(b: Builder, x: Value) -> tuple[Value, Value]:
    """Whether |x| > 1/2, and then acos(|x|) / 2, or else asin(|x|)."""
    magnitude = b.abs(x)
    outer = magnitude > 0.5
    square = b.min(x * x, b.fma(magnitude, -0.5, 0.5))
    return outer, odd_series(b, b.select(outer, b.sqrt(square), magnitude), square, ASIN)


def asin(b: Builder, x: Value) -> Value:
    outer, angle = _asin_reduced(b, x)
    return b.copysign(b.select(outer, _add_angle(b, _right_angle(b, x), angle * -2), angle), x)


def acos(b: Builder, x: Value) -> Value:
    outer, angle = _asin_reduced(b, x)
    angle, right = flip_sign(b, angle, sign_bit(b, x)), _right_angle(b, x)
    axis = b.select(outer, b.select(x < 0, right + right, 0.0), right)
    return _add_angle(b, axis, b.select(outer, angle + angle, -angle))
