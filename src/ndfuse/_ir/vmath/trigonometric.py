"""Sine, cosine and tangent. Each writes its argument as k pi / 2 + r, with |r| about pi / 4 at most."""

from __future__ import annotations

import math

import numpy as np

from ndfuse._core.dtypes import FLOAT32, INT64, UINT64, unsigned_dtype
from ndfuse._ir.builder import Builder, Value, Values
from ndfuse._ir.vmath.coefficients import COS, COT, HALF_PI, SIN, TWO_OVER_PI
from ndfuse._ir.vmath.floats import bits, by_width, flip_sign, layout, sign_bit, signed_bits
from ndfuse._ir.vmath.polynomial import odd_series, polynomial

_TWO_OVER_PI = np.array(TWO_OVER_PI, UINT64)
_LOW_HALF = 2**32 - 1


def _multiply_high(x: Value, y: Value) -> Value:
    """The upper half of the product of two uint64s, of which `x` is below 2^63."""
    x_high, x_low, y_high, y_low = x >> 32, x & _LOW_HALF, y >> 32, y & _LOW_HALF
    cross = x_low * y_high
    middle = x_high * y_low + (cross & _LOW_HALF) + (x_low * y_low >> 32)
    return x_high * y_high + (cross >> 32) + (middle >> 32)


def _reduce_huge(b: Builder, x: Value) -> Values:
    """Payne and Hanek's reduction: x 2 / pi modulo 4 in fixed point, from just the bits of 2 / pi that matter."""
    form = layout(x)
    magnitude = b.cast(bits(b, b.max(b.abs(x), 1.0)), UINT64)
    significand = magnitude & ((1 << form.fraction) - 1) | (1 << form.fraction)
    # Earlier bits of 2 / pi add only multiples of 4 to the product.
    start = (magnitude >> form.fraction) + (62 - form.bias - form.fraction)
    words = [b.lookup(_TWO_OVER_PI, (start >> 6) + k) for k in range(3 if x.dtype == FLOAT32 else 4)]
    window = [(words[k] << (start & 63)) | (words[k + 1] >> 1 >> (~start & 63)) for k in range(len(words) - 1)]

    if x.dtype == FLOAT32:
        product = significand * window[0] + (significand * (window[1] >> 32) >> 32)
        beyond = b.constant(0.0, x.dtype)
    else:
        partial = significand * window[1]
        lower = partial + _multiply_high(significand, window[2])
        product = significand * window[0] + _multiply_high(significand, window[1]) + b.cast(lower < partial, UINT64)
        beyond = b.cast(b.bitcast(lower >> 1, INT64), x.dtype) * 2.0**-63

    k = (product + 2**61) >> 62
    remainder = b.bitcast(product - (k << 62), INT64)
    high = b.cast(remainder, x.dtype)
    low = b.cast(remainder - b.cast(high, INT64), x.dtype) + beyond
    unit, unit_low, _ = (piece * 2.0**-62 for piece in HALF_PI[x.dtype])
    r = b.fma(high, unit, b.fma(low, unit, high * unit_low))
    # x - x makes the result of an infinity NaN.
    return b.cast(b.select(x < 0, -k, k), unsigned_dtype(x.dtype)), flip_sign(b, r, sign_bit(b, x)) + (x - x)


def _reduce(b: Builder, x: Value) -> Values:
    """An integer whose two low bits are those of k, and r."""
    shifter = layout(x).shifter
    shifted = b.fma(x, 2 / math.pi, shifter)
    k, r = shifted - shifter, x
    for piece in HALF_PI[x.dtype]:
        r = b.fma(k, -piece, r)
    return b.rarely(b.abs(x) > by_width(x, 2.0**20, 2.0**44), _reduce_huge, [x], [bits(b, shifted), r])


def _bit_as_sign(k: Value, bit: int) -> Value:
    """`k`, shifted so that this bit is the highest."""
    return k << (8 * k.dtype.itemsize - 1 - bit)


def _is_odd(b: Builder, k: Value) -> Value:
    return signed_bits(b, _bit_as_sign(k, 0)) < 0


def _sincos_reduced(b: Builder, r: Value) -> tuple[Value, Value]:
    square = r * r
    return odd_series(b, r, square, SIN), b.fma(square, polynomial(b, square, COS), 1.0)


def _sin_in_quadrant(b: Builder, k: Value, sine: Value, cosine: Value) -> Value:
    """sin(k pi / 2 + r) from the sine and cosine of r."""
    return flip_sign(b, b.select(_is_odd(b, k), cosine, sine), _bit_as_sign(k & 2, 1))


def sin(b: Builder, x: Value) -> Value:
    k, r = _reduce(b, x)
    return _sin_in_quadrant(b, k, *_sincos_reduced(b, r))


def cos(b: Builder, x: Value) -> Value:
    k, r = _reduce(b, x)
    return _sin_in_quadrant(b, k + 1, *_sincos_reduced(b, r))


def sincos(b: Builder, x: Value) -> tuple[Value, Value]:
    k, r = _reduce(b, x)
    pair = _sincos_reduced(b, r)
    return _sin_in_quadrant(b, k, *pair), _sin_in_quadrant(b, k + 1, *pair)


def sinpi(b: Builder, x: Value) -> Value:
    """sin(pi x) for finite x. A zero result may have either sign."""
    x = b.fma(b.rint(x * 0.5), -2.0, x)
    shifter = layout(x).shifter
    shifted = b.fma(x, 2.0, shifter)
    quarters = b.fma(x, 2.0, shifter - shifted)
    high, low, _ = HALF_PI[x.dtype]
    return _sin_in_quadrant(b, bits(b, shifted), *_sincos_reduced(b, b.fma(quarters, high, quarters * low)))


def tan(b: Builder, x: Value) -> Value:
    # r cot(r) has its poles twice as far out as tan(r), so it needs half of the terms.
    k, r = _reduce(b, x)
    square = r * r
    ratio = b.fma(square, polynomial(b, square, COT), 1.0)
    odd = _is_odd(b, k)
    return b.select(odd, -ratio, r) / b.select(odd, r, ratio)
