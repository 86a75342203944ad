"""Rounding to whole numbers, classification, and the sign and exponent fields of floats."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from ndfuse._core.dtypes import BOOL, INT32, signed_dtype
from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.primitive import Elementwise, boolean
from ndfuse._ir.primitives.complex_parts import partwise


def _rounding(ufunc: np.ufunc, rule: Callable[[Builder, Value], Value]) -> Elementwise:
    return Elementwise(
        ufunc.__name__, ufunc, lambda b, x: rule(b, x) if x.dtype.kind == "f" else x, derivatives=(None,)
    )


def _classification(
    ufunc: np.ufunc, test: Callable[[Builder, Value], Value], join: Callable[[Value, Value], Value]
) -> Elementwise:
    """A test of floats. `join` combines the answers for the parts of a complex number."""
    holds_for_integers = bool(ufunc(0))
    return Elementwise(
        ufunc.__name__,
        ufunc,
        lambda b, x: test(b, x) if x.dtype.kind == "f" else b.constant(holds_for_integers, BOOL),
        lower_complex=lambda b, z: join(*(test(b, part) for part in b.parts(z))),
        result=boolean,
    )


def _signbit(b: Builder, x: Value) -> Value:
    return b.bitcast(x, signed_dtype(x.dtype)) < 0


def _ldexp(b: Builder, x: Value, exponent: Value) -> Value:
    """Multiply by three normal powers of two, which together span every float.

    The most extreme factor comes last, so an earlier product is inexact only if the result is zero or infinite.
    """
    info = np.finfo(x.dtype)
    limit = -info.minexp
    rest = b.cast(b.min(b.max(exponent, -3 * limit), 3 * limit), INT32)
    last = b.min(b.max(rest, -limit), limit)
    middle = b.min(b.max(rest - last, -limit), limit)
    for step in (rest - last - middle, middle, last):
        x = x * b.bitcast(b.cast(step + (limit + 1), signed_dtype(x.dtype)) << info.nmant, x.dtype)
    return x


FLOOR = _rounding(np.floor, Builder.floor)
CEIL = _rounding(np.ceil, Builder.ceil)
TRUNC = _rounding(np.trunc, Builder.trunc)
RINT = Elementwise("rint", np.rint, Builder.rint, lower_complex=partwise(Builder.rint), derivatives=(None,))
ISNAN = _classification(np.isnan, lambda b, x: x != x, operator.or_)
ISINF = _classification(np.isinf, lambda b, x: b.abs(x) == math.inf, operator.or_)
ISFINITE = _classification(np.isfinite, lambda b, x: b.abs(x) < math.inf, operator.and_)
SIGNBIT = Elementwise("signbit", np.signbit, _signbit, result=boolean)
COPYSIGN: Elementwise = Elementwise(
    "copysign",
    np.copysign,
    Builder.copysign,
    cost=2,
    derivatives=(lambda out, x, y: nodes.apply(COPYSIGN, 1, x) * nodes.apply(COPYSIGN, 1, y), None),
)
LDEXP: Elementwise = Elementwise(
    "ldexp",
    np.ldexp,
    _ldexp,
    cost=20,
    transpose=lambda cotangent, inputs, k: nodes.apply(LDEXP, cotangent, inputs[1]),
    linear=lambda k: k == 0,
)
