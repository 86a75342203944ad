"""The inverse circular and hyperbolic functions of a complex number. The sign of a zero picks the side of a cut."""

from __future__ import annotations

import math

import numpy as np

from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.vmath import hyperbolic, logarithm
from ndfuse._ir.vmath.complex_arithmetic import Rescaled, is_infinite, mirrored
from ndfuse._ir.vmath.inverse_trigonometric import atan2
from ndfuse._ir.vmath.power import hypot


def _elliptic(b: Builder, z: Value) -> tuple[Value, Value]:
    """For z = sin(u + iv), the side that makes u = atan2(real z, side), and |v|.

    The side is cos u cosh v. Of it and sinh |v|, the first is the larger for |x| <= 1. With m = min(|x|, 1), the
    larger has a square t that solves t^2 = (|1 - x^2| + y^2) t + (m y)^2, and the smaller is |y| sqrt(1 + m^2 / t).
    No term of either cancels.
    """
    x, y = (b.abs(part) for part in b.parts(z))
    epsilon = float(np.finfo(x.dtype).eps)
    inside, m = x <= 1, b.min(x, 1)
    half = b.fma(y, y, b.abs(b.fma(x, x, -1))) * 0.5
    # Beside a branch point y^2 underflows, and both are sqrt |y|.
    at_branch = (x == 1) & (y < epsilon / 4)
    square = b.select(at_branch, y, half + b.sqrt(b.fma(half, half, (m * y) * (m * y))))
    larger = b.sqrt(square)
    smaller = b.select(at_branch, larger, y * b.sqrt(b.fma(m, m / square, 1)))

    # Far from the origin u = atan2(x, y) and v = log(2 |z|), and the squares above may overflow.
    remote = (x > 1 / epsilon) | (y > 1 / epsilon)
    side = b.select(remote, y, b.select(inside, larger, smaller))
    sinh_v = b.select(remote, hypot(b, x * 0.5, y * 0.5), b.select(inside, smaller, larger))
    v = hyperbolic.asinh(b, sinh_v)
    # On the imaginary axis u is zero even if y is NaN.
    return b.select(x == 0, 1, side), b.select(remote, v + math.log(2), v)


def arcsin(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    side, v = _elliptic(b, z)
    return b.complex(atan2(b, x, side), b.copysign(v, y))


def arccos(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    side, v = _elliptic(b, z)
    return b.complex(atan2(b, side, x), -b.copysign(v, y))


def arcsinh(b: Builder, z: Value) -> Value:
    return mirrored(b, arcsin(b, mirrored(b, z)))


def arccosh(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    side, v = _elliptic(b, z)
    return b.complex(v, b.copysign(atan2(b, side, x), y))


def arctanh(b: Builder, z: Value) -> Value:
    """log1p(4x / |1 - z|^2) / 4 + i atan2(2y, 1 - |z|^2) / 2, for a positive x."""
    signed_x, signed_y = b.parts(z)
    x, y = b.abs(signed_x), b.abs(signed_y)
    # `one` is the unit after scaling down; nothing is scaled up.
    one = Rescaled(b, b.max(x, 1), y).factor
    u, v = x * one, y * one
    gap = one - u

    # Beside the pole y^2 underflows, and the real part is log(2 / y) / 2. A small numerator keeps that finite.
    small = float(np.finfo(x.dtype).eps) / 2
    at_pole = (x == 1) & (y < small * small)
    ratio = b.select(at_pole, small, u * 4) / b.select(at_pole, y, b.fma(gap, gap, v * v))
    log = logarithm.log1p(b, ratio * one)
    real = b.select(at_pole, b.fma(log, 0.5, math.log(2 / small) / 2), log * 0.25)
    imag = atan2(b, (v + v) * one, b.fma(-v, v, b.fma(-u, u, one * one))) * 0.5

    infinite = is_infinite(b, x, y)
    real = b.select(infinite | (x == 0), 0, real)
    imag = b.select(infinite & (y == y), math.pi / 2, imag)
    return b.complex(b.copysign(real, signed_x), b.copysign(imag, signed_y))


def arctan(b: Builder, z: Value) -> Value:
    return mirrored(b, arctanh(b, mirrored(b, z)))
