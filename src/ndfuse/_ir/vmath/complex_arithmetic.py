"""Complex quotients, moduli, signs and square roots, free of spurious overflow and underflow."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.vmath.floats import bits, from_bits
from ndfuse._ir.vmath.power import hypot


class Rescaled:
    """The parts of a number times an even power of two, such that their squares can be summed safely."""

    def __init__(self, b: Builder, x: Value, y: Value) -> None:
        # Just wide enough for one step to bring the smallest subnormal within the limits.
        self._limit = 2.0 ** (np.finfo(x.dtype).maxexp * 25 // 64)
        size = b.max(b.abs(x), b.abs(y))
        self._builder, self._dtype = b, x.dtype
        self._huge, self._tiny = size > self._limit, size < 1 / self._limit
        self.factor = self.of_factor(float)
        self.x, self.y = x * self.factor, y * self.factor

    def of_factor(self, function: Callable[[float], float]) -> Value:
        """A function of the factor, worked out while compiling."""
        b = self._builder
        down, same, up = (b.constant(function(self._limit**k), self._dtype) for k in (-2, 0, 2))
        return b.select(self._huge, down, b.select(self._tiny, up, same))

    def modulus(self) -> Value:
        return self._builder.sqrt(self._builder.fma(self.x, self.x, self.y * self.y))


def is_infinite(b: Builder, x: Value, y: Value) -> Value:
    """Whether either part is infinite, which makes the modulus infinite even if the other is NaN."""
    return (b.abs(x) == math.inf) | (b.abs(y) == math.inf)


def mirrored(b: Builder, z: Value) -> Value:
    """The number with its parts exchanged. For an odd f that is real on the real axis, it turns f(z) into f(iz) / i."""
    x, y = b.parts(z)
    return b.complex(y, x)


def absolute(b: Builder, z: Value) -> Value:
    return hypot(b, *b.parts(z))


def _moderated(b: Builder, z: Value) -> tuple[Value, Value, Value]:
    """The parts times a power of two that keeps them off both ends of the range, and that power."""
    x, y = b.parts(z)
    info = np.finfo(x.dtype)
    size = b.max(b.abs(x), b.abs(y))
    raised = b.select(size < float(info.tiny) * 4, 4 / float(info.eps), b.constant(1, x.dtype))
    factor = b.select(size > float(info.max) / 8, 1 / 8, raised)
    return x * factor, y * factor, factor


def divide(b: Builder, z: Value, w: Value) -> Value:
    """Smith's method. Away from the ends of the range it rounds exactly as NumPy does."""
    x, y, numerator_factor = _moderated(b, z)
    u, v, denominator_factor = _moderated(b, w)
    wide = b.abs(u) >= b.abs(v)
    larger, smaller = b.select(wide, u, v), b.select(wide, v, u)
    ratio = smaller / larger
    real = b.select(wide, x + y * ratio, x * ratio + y)
    imag = b.select(wide, y - x * ratio, y * ratio - x)
    reciprocal = 1 / (larger + smaller * ratio)
    # The difference of the bits divides one power of two by another.
    one = bits(b, b.constant(1, x.dtype))
    restore = from_bits(b, bits(b, denominator_factor) - bits(b, numerator_factor) + one)
    quotient = b.complex(real * reciprocal * restore, imag * reciprocal * restore)
    return b.select((u == 0) & (v == 0), b.complex(x * math.inf, y * math.inf), quotient)


def sign(b: Builder, z: Value) -> Value:
    """z / |z|. One infinite part gives the unit along its axis, and two give NaN."""
    x, y = b.parts(z)
    scaled = Rescaled(b, x, y)
    modulus = scaled.modulus()
    on_axis = (modulus == math.inf) & (b.abs(x) != b.abs(y))

    def component(part: Value) -> Value:
        unit = b.select(b.abs(part) == math.inf, b.copysign(1, part), 0)
        return b.select(on_axis | (modulus == 0), unit, part / modulus)

    return b.complex(component(scaled.x), component(scaled.y))


def sqrt(b: Builder, z: Value) -> Value:
    x, y = b.parts(z)
    scaled = Rescaled(b, x, y)
    larger = b.sqrt((b.abs(scaled.x) + scaled.modulus()) * 0.5) * scaled.of_factor(lambda factor: factor**-0.5)
    larger = b.select(is_infinite(b, x, y), math.inf, larger)
    smaller = b.select(b.abs(y) == math.inf, math.inf, b.select(larger == 0, 0, b.abs(y) / (larger + larger)))
    return b.complex(b.select(x < 0, smaller, larger), b.copysign(b.select(x < 0, larger, smaller), y))
