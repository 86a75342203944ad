"""Evaluating the polynomials of `coefficients`."""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._ir.builder import Builder, Operand, Value
from ndfuse._ir.vmath.coefficients import Table

_LONGEST_CHAIN = 8
_LAST_STEPS = 2


def _horner(b: Builder, x: Value, coefficients: Sequence[Operand]) -> Value:
    total = b.fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = b.fma(total, x, coefficient)
    return total


def polynomial(b: Builder, x: Value, table: Table) -> Value:
    """The polynomial that the table holds for the dtype of `x`.

    A long one is split into its even and odd powers, which halves the latency. The lowest powers, whose
    rounding matters most, stay in one chain.
    """
    coefficients = table[x.dtype]
    if len(coefficients) <= _LONGEST_CHAIN:
        return _horner(b, x, coefficients)
    square = x * x
    even, odd = (_horner(b, square, coefficients[_LAST_STEPS + parity :: 2]) for parity in (0, 1))
    return _horner(b, x, [*coefficients[:_LAST_STEPS], even, odd])


def odd_series(b: Builder, x: Value, square: Value, table: Table) -> Value:
    """x + x^3 P(x^2), with the sign of a zero kept."""
    # Adding +0 costs nothing, and turns a product of -0 into +0, which then leaves x's sign alone.
    return b.fma(x, b.fma(square, polynomial(b, square, table), 0.0), x)
