"""Complex powers, as exp(w log z) with an exponent that carries extra bits.

They are computed in float64. The exponent is good to about 2^-64 of its size, so a power stays within a few units
in the last place up to |w log z| = 10^4, and its error grows in proportion from there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ndfuse._core.dtypes import FLOAT64, INT32, DType, HostArray, real_dtype
from ndfuse._core.loading import LazyModule
from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.vmath import logarithm, trigonometric
from ndfuse._ir.vmath.coefficients import HALF_PI, LN2, TWO_OVER_PI, Table
from ndfuse._ir.vmath.complex_arithmetic import Rescaled, divide, is_infinite
from ndfuse._ir.vmath.complex_exponential import polar
from ndfuse._ir.vmath.complex_logarithm import split_square
from ndfuse._ir.vmath.extended import Pair, add, exact_product, exact_sum, exactly, multiply, product
from ndfuse._ir.vmath.floats import bits, from_bits
from ndfuse._ir.vmath.polynomial import polynomial

if TYPE_CHECKING:
    import fractions
else:
    fractions = LazyModule("fractions")

_STEPS = 16  # tabulated slopes in an octant
_ATAN_TAYLOR: Table = {FLOAT64: (-1 / 3, 1 / 5, -1 / 7, 1 / 9, -1 / 11, 1 / 13)}
_LARGEST_WHOLE_EXPONENT = 99  # as in NumPy


def _as_pairs(numbers: list[fractions.Fraction]) -> tuple[HostArray, HostArray]:
    """Tables of the high and the low parts."""
    return np.array(numbers, float), np.array([number - fractions.Fraction(float(number)) for number in numbers], float)


def _constant(b: Builder, parts: Sequence[float]) -> Pair:
    return Pair(b.constant(parts[0], FLOAT64), b.constant(parts[1], FLOAT64))


def _arctangent(step: int) -> fractions.Fraction:
    """atan(step / _STEPS) to 120 bits, by Euler's series in fixed point."""
    norm = _STEPS**2 + step**2
    term, total, n = (step * _STEPS << 128) // norm, 0, 0
    while term:
        total, n = total + term, n + 2
        term = term * n * step**2 // ((n + 1) * norm)
    return fractions.Fraction(total, 1 << 128)


@cache
def _angle_tables() -> tuple[HostArray, HostArray]:
    """The high and low parts of the tabulated angles, octant by octant: flat or steep, on the right or the left."""
    flat = [_arctangent(step) for step in range(_STEPS + 1)]
    right = flat + [2 * flat[-1] - angle for angle in flat]
    angles = right + [4 * flat[-1] - angle for angle in right]
    return _as_pairs(angles)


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
    return _narrowed(b, b.select(whole & (total > 2.0**-1018) & (total < math.inf), repeated, general), z.dtype)


@cache
def _turn_tables() -> tuple[HostArray, HostArray]:
    """For each exponent e from 0 to 1023, the phase of 2^(i 2^(e - 52)) as a fraction of a turn."""
    places = 64 * (len(TWO_OVER_PI) - 1)
    two_over_pi = sum(word << 64 * k for k, word in enumerate(reversed(TWO_OVER_PI)))
    ln2 = sum((1 << places - n) // n for n in range(1, places))
    scaled = ((ln2 * two_over_pi >> 2 * places - 128 + 54 - e) % (1 << 128) for e in range(1024))
    turns = [fractions.Fraction(turn, 1 << 128) for turn in scaled]
    return _as_pairs([turn - round(turn) for turn in turns])


def _reduced_phase(b: Builder, y: Value) -> Values:
    """y log(2) less whole turns, for a finite `y` of at least 1. Its significand, an integer, multiplies a table."""
    field = bits(b, y) & (0x7FF << 52)
    significand = from_bits(b, bits(b, y) - field + ((1023 + 52) << 52))
    row = ((field >> 52) - 1023) & 1023
    coarse, fine = (exact_product(b, significand, b.lookup(table, row)) for table in _turn_tables())
    turns = add(exact_sum(coarse.high - b.rint(coarse.high), coarse.low), fine)
    return product(b, turns, _constant(b, [4 * part for part in HALF_PI[FLOAT64]]))


def exp2(b: Builder, z: Value) -> Value:
    x, y = _widened(b, z)
    usual = product(b, exactly(y), _constant(b, LN2[FLOAT64]))
    angle = Pair(*b.rarely((b.abs(y) > 2.0**20) & (b.abs(y) < math.inf), _reduced_phase, [y], usual))
    return _narrowed(b, polar(b, x, *_direction(b, angle, b.constant(0, FLOAT64)), base=2), z.dtype)
