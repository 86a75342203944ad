"""Values of piecewise linear functions and of polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import COMPLEX128, FLOAT64
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._ir.primitives.complex_parts import IMAG, REAL
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import applied, from_parts, scalar_if_0d
from ndfuse._numpy.elementwise.composed import clip
from ndfuse._numpy.elementwise.elementwise import isnan, where
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse._numpy.indexing.advanced_indexing import take_found

__all__ = ["interp", "polyval"]


def _polyline(x: Array, knots: Array, values: Array, left: Array, right: Array) -> Array:
    if dtypes.is_complex(values.dtype):
        parts = (_polyline(x, knots, *(applied(part, y) for y in (values, left, right))) for part in (REAL, IMAG))
        return from_parts(*parts)
    if knots.size == 1:
        inside = values[0]
    else:
        piece = clip(ops.searchsorted(knots, x, side="right") - 1, 0, knots.size - 2)
        x0, x1, y0, y1 = (take_found(table, piece) for table in (knots, knots[1:], values, values[1:]))
        slope = (y1 - y0) / (x1 - x0)
        line = slope * (x - x0) + y0
        # An infinite value spoils the line from its own end, but perhaps not from the other.
        inside = where(isnan(line), slope * (x - x1) + y1, line)
        inside = where(isnan(inside) & (y0 == y1) & ~isnan(x), y0, inside)
        inside = with_derivative_of(where(x == x1, y1, where(x == x0, y0, inside)), lambda: line)
    return where(x < knots[0], left, where(x > knots[-1], right, inside))


@gated(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    """The values at `x` of the straight lines through the points `(xp, fp)`, where `xp` rises.

    Beyond the ends they are `left` and `right`, or the end values. With a `period`, the lines wrap around.
    """
    x, knots, values = operand(x), operand(xp), operand(fp)
    if dtypes.is_complex(x.dtype) or dtypes.is_complex(knots.dtype):
        raise DTypeError(f"interp: x and xp must be real, but they are {x.dtype} and {knots.dtype}")
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ShapeError(
            f"interp: xp and fp must be vectors of one length above 0, not {knots.shape} and {values.shape}"
        )
    dtype = COMPLEX128 if dtypes.is_complex(values.dtype) else FLOAT64
    x, knots, values = astype(x, FLOAT64, copy=False), astype(knots, FLOAT64), astype(values, dtype)
    if period is not None:
        if period == 0:
            raise ArgumentError("interp: the period cannot be zero")
        period, left, right = abs(period), None, None
        order = ops.argsort(knots % period)
        x, knots, values = x % period, knots[order] % period, values[order]
        knots = ops.concatenate([knots[-1:] - period, knots, knots[:1] + period])
        values = ops.concatenate([values[-1:], values, values[:1]])
    left, right = (values[end] if value is None else astype(value, dtype) for end, value in ((0, left), (-1, right)))
    return scalar_if_0d(_polyline(x, knots, values, left, right))


def polyval(p: Any, x: Any) -> Any:
    """The polynomial with the coefficients `p`, highest power first, at `x`, by Horner's rule."""
    if isinstance(x, np.poly1d):
        raise DTypeError("polyval: x must be an array; numpy.polyval composes polynomials")
    x = operand(x)
    value = ops.zeros_like(x)
    for coefficient in operand(p):
        value = value * x + coefficient
    return value
