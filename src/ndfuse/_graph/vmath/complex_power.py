"""Complex powers, as exp(w log z) with an exponent that carries extra bits.

They are computed in float64. The phase is good to about 2^-62 |w log z|, so the error stays within a few units
in the last place until that product reaches the thousands, and grows in proportion from there.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

import numpy as np

from ndfuse._core.dtypes import FLOAT64, INT32, DType, HostArray, real_dtype
from ndfuse._graph.builder import Builder, Value, Values
from ndfuse._graph.vmath import logarithm, trigonometric
from ndfuse._graph.vmath.coefficients import LN2
from ndfuse._graph.vmath.complex_arithmetic import Rescaled, divide, is_infinite
from ndfuse._graph.vmath.complex_exponential import polar
from ndfuse._graph.vmath.complex_extended import Pair, add, exactly, multiply, product
from ndfuse._graph.vmath.complex_logarithm import split_square
from ndfuse._graph.vmath.polynomial import polynomial

_STEPS = 16  # tabulated slopes in an octant
_ATAN_TAYLOR = {FLOAT64: (-1 / 3, 1 / 5, -1 / 7, 1 / 9, -1 / 11, 1 / 13)}
_LARGEST_WHOLE_EXPONENT = 99  # as in NumPy


def _arctangent(step: int) -> Fraction:
    """atan(step / _STEPS) to 120 bits, by Euler's series in fixed point."""
    norm = _STEPS**2 + step**2
    term, total, n = (step * _STEPS << 128) // norm, 0, 0
    while term:
        total, n = total + term, n + 2
        term = term * n * step**2 // ((n + 1) * norm)
    return Fraction(total, 1 << 128)


@cache
def _angle_tables() -> tuple[HostArray, HostArray]:
    """The high and low parts of the tabulated angles, octant by octant: flat or steep, on the right or the left."""
    flat = [_arctangent(step) for step in range(_STEPS + 1)]
    right = flat + [2 * flat[-1] - angle for angle in flat]
    angles = right + [4 * flat[-1] - angle for angle in right]
    return np.array(angles, float), np.array([angle - Fraction(float(angle)) for angle in angles], float)


def _phase(b: Builder, x: Value, y: Value) -> Pair:
    """atan2(y, x): a tabulated angle, and the small one that is left after turning back by it."""
    infinite, scaled = is_infinite(b, x, y), Rescaled(b, x, y)
    run, rise = (b.abs(part) for part in (scaled.x, scaled.y))
    run, rise = (b.select(infinite, b.select(part == math.inf, 1, part * 0), part) for part in (run, rise))
    steep, left = rise > run, b.copysign(1, x) < 0
    longer, shorter = b.select(steep, rise, run), b.select(steep, run, rise)
    step = b.rint(b.min(shorter / longer, 1) * _STEPS)
    slope = step * (1 / _STEPS)

    # The slope has so few bits that `across` is exact.
    across, along = b.fma(-slope, longer, shorter), b.fma(slope, shorter, longer)
    inverse = 1 / along
    tangent = across * inverse
    residue = b.fma(-tangent, b.fma(slope, shorter, longer - along), b.fma(-tangent, along, across)) * inverse
    square = tangent * tangent
    tail = b.fma(square, b.fma(tangent, polynomial(b, square, _ATAN_TAYLOR), -residue), residue)

    row = b.cast(step, INT32) + (b.cast(steep, INT32) + b.cast(left, INT32) * 2) * (_STEPS + 1)
    turn = b.select(steep ^ left, -1, b.constant(1, FLOAT64))
    tabulated = Pair(*(b.lookup(table, row) for table in _angle_tables()))
    high, low = add(tabulated, Pair(tangent * turn, tail * turn)).normalised()
    return Pair(b.copysign(high, y), low * b.copysign(1, y))


def _log_modulus(b: Builder, x: Value, y: Value) -> Pair:
    f, e, correction = split_square(b, exactly(x), y)
    high, low = logarithm.extended_log(b, f, e)
    return add(Pair(high * 0.5, low * 0.5), exactly(correction * 0.5)).normalised()


def _direction(b: Builder, angle: Pair, growth: Value) -> tuple[Value, Value]:
    """The sine and cosine of an angle, times 1 + growth."""
    # A correction whose square matters would change the modulus, so an angle that large goes without.
    turn, growth = (b.select(b.abs(small) < 2.0**-26, small, 0) for small in (angle.low, growth))
    sine, cosine = trigonometric.sincos(b, angle.high)
    turned = sine + b.fma(turn, cosine, growth * sine)
    return b.select(angle.high == 0, sine, turned), cosine + b.fma(-turn, sine, growth * cosine)


def _whole_power(b: Builder, x: Value, y: Value, count: Value) -> tuple[Value, Value]:
    """(x + iy)^count by repeated squaring, with the rounding errors carried along."""

    def step(count: Value, *parts: Value) -> Values:
        total_real, total_imag, real, imag = (Pair(*parts[k : k + 2]) for k in range(0, 8, 2))
        grown = multiply(b, (total_real, total_imag), (real, imag))
        total = [b.select((count & 1) != 0, new, old) for new, old in zip(sum(grown, ()), parts, strict=False)]
        return count >> 1, *total, *sum(multiply(b, (real, imag), (real, imag)), ())

    one, zero = exactly(b.constant(1, FLOAT64))
    final = b.loop([count, one, zero, zero, zero, *exactly(x), *exactly(y)], lambda count, *parts: count != 0, step)
    return Pair(*final[1:3]).normalised().high, Pair(*final[3:5]).normalised().high


def _widened(b: Builder, z: Value) -> Values:
    return tuple(b.cast(part, FLOAT64) for part in b.parts(z))


def _narrowed(b: Builder, z: Value, dtype: DType) -> Value:
    return b.complex(*(b.cast(part, real_dtype(dtype)) for part in b.parts(z)))


def power(b: Builder, z: Value, w: Value) -> Value:
    (x, y), (u, v) = _widened(b, z), _widened(b, w)
    exponent = multiply(b, (exactly(u), exactly(v)), (_log_modulus(b, x, y), _phase(b, x, y)))
    size, angle = (part.normalised() for part in exponent)
    general = polar(b, size.high, *_direction(b, angle, size.low))

    # Multiplying is exact where the result can be, but has no room at the ends of the range.
    whole = (v == 0) & (u == b.rint(u)) & (b.abs(u) <= _LARGEST_WHOLE_EXPONENT)
    real, imag = _whole_power(b, x, y, b.cast(b.select(whole, b.abs(u), 0), INT32))
    total = b.abs(real) + b.abs(imag)
    repeated, one = b.complex(real, imag), b.complex(*exactly(b.constant(1, FLOAT64)))
    repeated = b.select(u < 0, divide(b, one, repeated), repeated)
    of_zero = b.select(u > 0, 0, b.constant(math.nan, FLOAT64))
    general = b.select((x == 0) & (y == 0), b.complex(of_zero, of_zero), general)
    return _narrowed(b, b.select(whole & (total > 2.0**-960) & (total < math.inf), repeated, general), z.dtype)


def exp2(b: Builder, z: Value) -> Value:
    """2^z, within the usual error while the imaginary part is below 2^27."""
    x, y = _widened(b, z)
    angle = product(b, exactly(y), Pair(*(b.constant(part, FLOAT64) for part in LN2[FLOAT64])))
    return _narrowed(b, polar(b, x, *_direction(b, angle, b.constant(0, FLOAT64)), base=2), z.dtype)
