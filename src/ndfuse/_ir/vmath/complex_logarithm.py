"""Complex logarithms. The cut runs along the negative real axis, and the sign of a zero picks its side."""

from __future__ import annotations

import math
from collections.abc import Callable

from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.vmath import logarithm
from ndfuse._ir.vmath.complex_arithmetic import Rescaled, is_infinite
from ndfuse._ir.vmath.extended import Pair, add, exact_product, exact_sum, exactly, product
from ndfuse._ir.vmath.inverse_trigonometric import atan2


def split_square(b: Builder, x: Pair, y: Value) -> tuple[Value, Value, Value]:
    """f, e and d such that x^2 + y^2 = (1 + f) 2^e (1 + d), where d restores what rounding took.

    Without d the logarithm would lose all its bits near the unit circle. If the logarithm is not finite, then
    e is that logarithm, and f and d are finite.
    """
    scaled = Rescaled(b, x.high, y)
    real = Pair(scaled.x, x.low * scaled.factor)
    square = add(product(b, real, real), exact_product(b, scaled.y, scaled.y)).normalised()
    f, e = logarithm.split_normal(b, square.high)
    regular = (square.high > 0) & (square.high < math.inf)
    limit = b.select(is_infinite(b, x.high, y), math.inf, b.select(square.high == 0, -math.inf, square.high))
    e = b.select(regular, e - scaled.of_factor(lambda factor: 2 * math.log2(factor)), limit)
    return f, e, b.select(regular, square.low / square.high, 0)


def _logarithm(b: Builder, x: Pair, y: Value, real_log: Callable[[float], float]) -> Value:
    """The logarithm of x + iy, in the base of a real logarithm."""
    f, e, correction = split_square(b, x, y)
    real = b.fma(e, real_log(2), (logarithm.log1p(b, f) + correction) * real_log(math.e)) * 0.5
    return b.complex(real, atan2(b, y, x.high) * real_log(math.e))


def log(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    return _logarithm(b, exactly(x), y, math.log)


def log1p(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    return _logarithm(b, exact_sum(x, b.constant(1, x.dtype)), y, math.log)


def log2(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    return _logarithm(b, exactly(x), y, math.log2)


def log10(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    return _logarithm(b, exactly(x), y, math.log10)
