"""Sums of two floats, for the steps of complex functions that need more bits than one float has."""

from __future__ import annotations

from typing import NamedTuple

from ndfuse._ir.builder import Builder, Value


class Pair(NamedTuple):
    """A number as a float and a much smaller correction. The correction of an infinity is NaN."""

    high: Value
    low: Value

    def negated(self) -> Pair:
        return Pair(-self.high, -self.low)

    def normalised(self) -> Pair:
        """The same number, with the nearest float first."""
        builder = self.high.builder
        low = builder.select(self.low == self.low, self.low, 0)
        high = builder.select(low == 0, self.high, self.high + low)
        return Pair(high, low - (high - self.high))


def exactly(x: Value) -> Pair:
    return Pair(x, x.builder.constant(0, x.dtype))


def exact_sum(x: Value, y: Value) -> Pair:
    total = x + y
    share = total - x
    return Pair(total, (x - (total - share)) + (y - share))


def exact_product(b: Builder, x: Value, y: Value) -> Pair:
    high = x * y
    return Pair(high, b.fma(x, y, -high))


def product(b: Builder, x: Pair, y: Pair) -> Pair:
    high, low = exact_product(b, x.high, y.high)
    return Pair(high, b.fma(x.high, y.low, b.fma(x.low, y.high, low)))


def add(x: Pair, y: Pair) -> Pair:
    high, low = exact_sum(x.high, y.high)
    return Pair(high, low + (x.low + y.low))


def quotient(b: Builder, x: Pair, y: Pair) -> Value:
    inverse = 1 / y.high
    rough = x.high * inverse
    return b.fma(b.fma(-rough, y.high, x.high) + b.fma(-rough, y.low, x.low), inverse, rough)


def multiply(b: Builder, z: tuple[Pair, Pair], w: tuple[Pair, Pair]) -> tuple[Pair, Pair]:
    """The product of two complex numbers, each given as its real and imaginary parts."""
    (x, y), (u, v) = z, w
    return add(product(b, x, u), product(b, y, v).negated()), add(product(b, x, v), product(b, y, u))
