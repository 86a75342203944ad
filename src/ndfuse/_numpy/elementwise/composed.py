"""Elementwise functions that are made of others."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BOOL
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._ir.primitives.complex_parts import IMAG, REAL
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import asarray, astype, operand
from ndfuse._numpy.elementwise.broadcasting import (
    Operand,
    applied,
    check_cast,
    common_dtype,
    deliver,
    from_parts,
    scalar_if_0d,
    typed,
    weak_or_array,
)
from ndfuse._numpy.elementwise.elementwise import (
    arctan2,
    floor_divide,
    gcd,
    isinf,
    isnan,
    maximum,
    minimum,
    remainder,
    rint,
    sin,
    sqrt,
    trunc,
    where,
)
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse._numpy.elementwise.ufunc import composed

__all__ = [
    "angle",
    "around",
    "clip",
    "deg2rad",
    "degrees",
    "divmod",
    "fix",
    "heaviside",
    "iscomplex",
    "isneginf",
    "isposinf",
    "isreal",
    "lcm",
    "nan_to_num",
    "rad2deg",
    "radians",
    "real_if_close",
    "round",
    "rsqrt",
    "sinc",
]


@composed(np.divmod)
def divmod(x: Array, y: Array) -> tuple[Array, Array]:
    quotient, rest = floor_divide(x, y), remainder(x, y)
    if dtypes.is_floating(x.dtype):
        # With an infinite operand `floor_divide` follows the standard. Here the quotient must go with the remainder.
        quotient = where(isnan(rest) & (y != 0), rest, where(isinf(rest), -1, quotient))
    return quotient, rest


@composed(np.lcm)
def lcm(x: Array, y: Array) -> Array:
    # Unsigned, so that the lowest integer has a magnitude. A divisor of zero gives zero.
    a, b = (astype(abs(z), dtypes.unsigned_dtype(z.dtype)) for z in (x, y))
    return astype(a // gcd(a, b) * b, x.dtype)


@composed(np.heaviside)
def heaviside(x: Array, at_zero: Array) -> Array:
    return where(isnan(x), x, where(x == 0, at_zero, x > 0))


def _scaled(x: Array, numerator: float, denominator: float) -> Array:
    working = dtypes.compute_dtype(x.dtype)
    factor = working.type(numerator) / working.type(denominator)
    return astype(astype(x, working, copy=False) * factor, x.dtype, copy=False)


deg2rad = composed(np.deg2rad)(lambda x: _scaled(x, math.pi, 180))
radians = composed(np.radians)(lambda x: _scaled(x, math.pi, 180))
rad2deg = composed(np.rad2deg)(lambda x: _scaled(x, 180, math.pi))
degrees = composed(np.degrees)(lambda x: _scaled(x, 180, math.pi))


def _bound(value: Any, x: Array, *, upper: bool) -> Operand | None:
    """None also for a Python integer that lies beyond every integer of the dtype."""
    if value.__class__ is int and dtypes.is_integer(x.dtype):
        limits = np.iinfo(x.dtype)
        return None if (value >= limits.max if upper else value <= limits.min) else value
    return None if value is None else weak_or_array(value)


def _precedes(z: Array, w: Array) -> Array:
    (a, b), (c, d) = ((applied(REAL, x), applied(IMAG, x)) for x in (z, w))
    return (a < c) | ((a == c) & (b < d))


@gated(np.clip)
def _clipped(x: Array, low: Any, high: Any) -> Array:
    low, high = _bound(low, x, upper=False), _bound(high, x, upper=True)
    if low is None or high is None:
        return maximum(x, low) if low is not None else minimum(x, high) if high is not None else astype(x, x.dtype)
    dtype = common_dtype([x, low, high])
    x, low, high = (typed(y, dtype, "clip") for y in (x, low, high))
    shapes.broadcast([x.shape, low.shape, high.shape], "clip")
    if dtypes.is_complex(dtype):  # unlike `maximum`, it compares a bound with one NaN part by its other part
        x = where(isnan(x) | _precedes(low, x), x, low)
        return scalar_if_0d(where(isnan(x) | _precedes(x, high), x, high))
    # Of two zeros, NumPy keeps the element if the bounds are single numbers, and otherwise takes the bound.
    return minimum(high, maximum(low, x)) if low.size == high.size == 1 else minimum(maximum(x, low), high)


def clip(
    a: Any,
    min: Any = None,
    max: Any = None,
    out: Any = None,
    *,
    a_min: Any = None,
    a_max: Any = None,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    """The elements, kept between two bounds. None is no bound. `a_min` and `a_max` are NumPy's names for them."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ArgumentError("clip: a_min and min are two names for one bound, as are a_max and max; give one of each")
    result = _clipped(operand(a), a_min if min is None else min, a_max if max is None else max)
    if dtype is not None:
        check_cast(result.dtype, dtypes.as_dtype(dtype), casting, "clip")
        result = astype(result, dtype, copy=False)
    return deliver(result, out, "clip", casting, broadcasts=True)


def _rounded(x: Array, decimals: int) -> Array:
    if dtypes.is_complex(x.dtype):
        return from_parts(*(_rounded(applied(part, x), decimals) for part in (REAL, IMAG)))
    if not decimals:
        return rint(x)
    # Multiplied up as NumPy does it: past 10**22 that is not the nearest float. It is infinite from 10**309.
    scale = math.prod([10.0] * min(abs(decimals), 309))
    return astype(rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale, x.dtype, copy=False)


@gated(np.round)
def round(a: Any, decimals: int = 0, out: Any = None) -> Array:
    """The nearest multiple of 10**-decimals, with ties to even."""
    x, decimals = operand(a), shapes.as_integer(decimals, "round", "decimals")
    if x.dtype == BOOL and decimals:
        raise DTypeError("round: booleans have no decimals")
    exact = dtypes.is_integer(x.dtype) and decimals >= 0
    return deliver(astype(x, x.dtype) if exact else _rounded(x, decimals), out, "round")


around = round


def fix(x: Any, out: Any = None) -> Array:
    """The nearest whole number towards zero."""
    return trunc(x, out=out)


def rsqrt(x: Any, /, out: Any = None) -> Array:
    """The reciprocal of the square root."""
    return deliver(1 / sqrt(x), out, "rsqrt", broadcasts=True)


@gated(np.angle)
def angle(z: Any, deg: bool = False) -> Array:
    """The angle of each complex number from the positive real axis, in radians or degrees."""
    z = operand(z)
    result = arctan2(applied(IMAG, z), applied(REAL, z)) if dtypes.is_complex(z.dtype) else arctan2(0, z)
    return result * (180 / math.pi) if deg else result


@gated(np.sinc)
def sinc(x: Any) -> Array:
    """sin(pi x) / (pi x), which is 1 at 0."""
    phase = math.pi * operand(x)
    value = where(phase == 0, 1, sin(phase) / phase)

    def without_cancellation() -> Array:
        square = phase * phase
        series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
        return where(abs(phase) < 0.1, series, value)

    return scalar_if_0d(with_derivative_of(value, without_cancellation))


@gated(lambda x, *values: np.nan_to_num(x, True, *values))
def _finite(x: Array, nan: Any, posinf: Any, neginf: Any) -> Array:
    if dtypes.is_complex(x.dtype):
        return from_parts(*(_finite(applied(part, x), nan, posinf, neginf) for part in (REAL, IMAG)))
    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    values = (nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)
    nan, posinf, neginf = (astype(value, x.dtype) for value in values)
    return where(isnan(x), nan, where(x == math.inf, posinf, where(x == -math.inf, neginf, x)))


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    """The elements with NaN replaced by zero and infinities by the largest floats, or by the values given."""
    array = operand(x)
    result = _finite(array, nan, posinf, neginf) if dtypes.is_inexact(array.dtype) else astype(array, array.dtype)
    if not copy and type(x) in (Array, np.ndarray):
        result = deliver(result, x, "nan_to_num")
    return scalar_if_0d(result)


def _real(x: Any, call: str) -> Array:
    array = operand(x)
    if dtypes.is_complex(array.dtype):
        raise DTypeError(f"{call}: an infinity of dtype {array.dtype} has no sign")
    return array


@gated(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Array:
    """Where the elements are positive infinity."""
    return deliver(_real(x, "isposinf") == math.inf, out, "isposinf", broadcasts=True)


@gated(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Array:
    """Where the elements are negative infinity."""
    return deliver(_real(x, "isneginf") == -math.inf, out, "isneginf", broadcasts=True)


@gated(np.isreal)
def isreal(x: Any) -> Array:
    """Where the imaginary part is zero."""
    return ~iscomplex(x)


@gated(np.iscomplex)
def iscomplex(x: Any) -> Array:
    """Where the imaginary part is not zero."""
    return astype(applied(IMAG, operand(x)), BOOL)


def real_if_close(a: Any, tol: float = 100) -> Array:
    """The real part if every imaginary part is below `tol`, which counts in machine epsilons when it is above 1."""
    x = asarray(a)
    if not dtypes.is_complex(x.dtype):
        return x
    limit = tol * np.finfo(x.dtype).eps if tol > 1 else tol
    return ops.real(x) if (abs(applied(IMAG, x)) < limit).all() else x
