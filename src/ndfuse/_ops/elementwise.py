"""The elementwise functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL
from ndfuse._core.errors import ArgumentError
from ndfuse._graph import nodes
from ndfuse._graph.bind import bind
from ndfuse._graph.node import Node
from ndfuse._graph.primitive import Elementwise
from ndfuse._graph.primitives import arithmetic, bitwise, comparison, complex_parts, division, floating, transcendental
from ndfuse._ops.broadcasting import Operand, common_dtype, deliver, elementwise, weak_or_array
from ndfuse._ops.conversion import astype, operand
from ndfuse._ops.shortcut import shortcut
from ndfuse._ops.ufunc import ufunc

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_count",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "clip",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "gcd",
    "greater",
    "greater_equal",
    "hypot",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "ldexp",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "positive",
    "pow",
    "power",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]


def _is_integral(x: Operand) -> bool:
    return x.dtype.kind in "biu" if isinstance(x, Array) else isinstance(x, int)


def _comparable(x: Operand, y: Operand) -> Sequence[Operand]:
    """A Python integer that the other side's dtype cannot hold compares as an infinity does."""

    def clamped(number: Operand, other: Operand) -> Operand:
        if isinstance(number, int) and isinstance(other, Array) and other.dtype.kind in "iu":
            limits = np.iinfo(other.dtype)
            if not limits.min <= number <= limits.max:
                return from_host(np.float64(np.inf if number > 0 else -np.inf))
        return number

    return clamped(x, y), clamped(y, x)


def _without_negative_integer_powers(x: Operand, exponent: Operand) -> Sequence[Operand]:
    if _is_integral(x) and _is_integral(exponent) and common_dtype((x, exponent)).kind in "iu":
        negative = (
            exponent.dtype.kind == "i" and (exponent < 0).any() if isinstance(exponent, Array) else exponent.real < 0
        )
        if negative and np.size(x):
            raise ArgumentError("power: integers to negative integer powers are not allowed; make one operand a float")
    return x, exponent


def _logical(primitive: Elementwise) -> Callable[..., Node]:
    return lambda *inputs: bind(primitive, tuple(nodes.cast(x, BOOL) for x in inputs))


def _reciprocal(x: Node) -> Node:
    wide = x.dtype if dtypes.is_inexact(x.dtype) else dtypes.FLOAT64
    return nodes.cast(bind(arithmetic.DIVIDE, (nodes.number(1, wide), nodes.cast(x, wide))), x.dtype)


add = ufunc(np.add, arithmetic.ADD)
subtract = ufunc(np.subtract, arithmetic.SUBTRACT)
multiply = ufunc(np.multiply, arithmetic.MULTIPLY)
divide = ufunc(np.divide, arithmetic.DIVIDE)
negative = ufunc(np.negative, arithmetic.NEGATIVE)
absolute = ufunc(np.absolute, arithmetic.ABSOLUTE)
sign = ufunc(np.sign, arithmetic.SIGN)
sqrt = ufunc(np.sqrt, arithmetic.SQRT)
maximum = ufunc(np.maximum, arithmetic.MAXIMUM)
minimum = ufunc(np.minimum, arithmetic.MINIMUM)
fmax = ufunc(np.fmax, arithmetic.FMAX)
fmin = ufunc(np.fmin, arithmetic.FMIN)

floor_divide = ufunc(np.floor_divide, division.FLOOR_DIVIDE)
remainder = ufunc(np.remainder, division.REMAINDER)
fmod = ufunc(np.fmod, division.FMOD)
gcd = ufunc(np.gcd, division.GCD)

bitwise_and = ufunc(np.bitwise_and, bitwise.BITWISE_AND)
bitwise_or = ufunc(np.bitwise_or, bitwise.BITWISE_OR)
bitwise_xor = ufunc(np.bitwise_xor, bitwise.BITWISE_XOR)
invert = ufunc(np.invert, bitwise.INVERT)
left_shift = ufunc(np.left_shift, bitwise.LEFT_SHIFT)
right_shift = ufunc(np.right_shift, bitwise.RIGHT_SHIFT)
bitwise_count = ufunc(np.bitwise_count, bitwise.BITWISE_COUNT)

floor = ufunc(np.floor, floating.FLOOR)
ceil = ufunc(np.ceil, floating.CEIL)
trunc = ufunc(np.trunc, floating.TRUNC)
rint = ufunc(np.rint, floating.RINT)
isnan = ufunc(np.isnan, floating.ISNAN)
isinf = ufunc(np.isinf, floating.ISINF)
isfinite = ufunc(np.isfinite, floating.ISFINITE)
signbit = ufunc(np.signbit, floating.SIGNBIT)
copysign = ufunc(np.copysign, floating.COPYSIGN)
ldexp = ufunc(np.ldexp, floating.LDEXP)

conjugate = ufunc(np.conjugate, complex_parts.CONJUGATE)

exp = ufunc(np.exp, transcendental.EXP)
expm1 = ufunc(np.expm1, transcendental.EXPM1)
exp2 = ufunc(np.exp2, transcendental.EXP2)
log = ufunc(np.log, transcendental.LOG)
log1p = ufunc(np.log1p, transcendental.LOG1P)
log2 = ufunc(np.log2, transcendental.LOG2)
log10 = ufunc(np.log10, transcendental.LOG10)
sin = ufunc(np.sin, transcendental.SIN)
cos = ufunc(np.cos, transcendental.COS)
tan = ufunc(np.tan, transcendental.TAN)
arcsin = ufunc(np.arcsin, transcendental.ARCSIN)
arccos = ufunc(np.arccos, transcendental.ARCCOS)
arctan = ufunc(np.arctan, transcendental.ARCTAN)
arctan2 = ufunc(np.arctan2, transcendental.ARCTAN2)
sinh = ufunc(np.sinh, transcendental.SINH)
cosh = ufunc(np.cosh, transcendental.COSH)
tanh = ufunc(np.tanh, transcendental.TANH)
arcsinh = ufunc(np.arcsinh, transcendental.ARCSINH)
arccosh = ufunc(np.arccosh, transcendental.ARCCOSH)
arctanh = ufunc(np.arctanh, transcendental.ARCTANH)
cbrt = ufunc(np.cbrt, transcendental.CBRT)
hypot = ufunc(np.hypot, transcendental.HYPOT)
logaddexp = ufunc(np.logaddexp, transcendental.LOGADDEXP)
logaddexp2 = ufunc(np.logaddexp2, transcendental.LOGADDEXP2)

equal = ufunc(np.equal, comparison.EQUAL, _comparable)
not_equal = ufunc(np.not_equal, comparison.NOT_EQUAL, _comparable)
less = ufunc(np.less, comparison.LESS, _comparable)
less_equal = ufunc(np.less_equal, comparison.LESS_EQUAL, _comparable)
greater = ufunc(np.greater, comparison.GREATER, _comparable)
greater_equal = ufunc(np.greater_equal, comparison.GREATER_EQUAL, _comparable)

logical_and = ufunc(np.logical_and, _logical(bitwise.BITWISE_AND))
logical_or = ufunc(np.logical_or, _logical(bitwise.BITWISE_OR))
logical_xor = ufunc(np.logical_xor, _logical(bitwise.BITWISE_XOR))
logical_not = ufunc(np.logical_not, _logical(bitwise.INVERT))

power = ufunc(np.power, transcendental.POWER, _without_negative_integer_powers)
positive = ufunc(np.positive, lambda x: x)
square = ufunc(np.square, lambda x: bind(arithmetic.MULTIPLY, (x, x)))
reciprocal = ufunc(np.reciprocal, _reciprocal)

abs = absolute
acos = arccos
acosh = arccosh
asin = arcsin
asinh = arcsinh
atan = arctan
atan2 = arctan2
atanh = arctanh
bitwise_invert = invert
bitwise_left_shift = left_shift
bitwise_right_shift = right_shift
conj = conjugate
mod = remainder
pow = power


@shortcut(np.where)
def where(condition: Any, x: Any, y: Any, /) -> Array:
    """`x` where the condition holds, and `y` elsewhere."""
    choices = weak_or_array(x), weak_or_array(y)
    dtype = common_dtype(choices)
    operands = (operand(condition), *choices)
    return elementwise(lambda *inputs: bind(comparison.WHERE, inputs), operands, (BOOL, dtype, dtype), "where")


@shortcut(np.clip)
def clip(x: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Array:
    """The elements, kept between two bounds. None is no bound."""
    result = operand(x)
    result = result if min is None else maximum(result, min)
    return deliver(positive(result) if max is None else minimum(result, max), out, "clip", broadcasts=True)


@shortcut(np.round)
def round(x: Any, /, decimals: int = 0, out: Any = None) -> Array:
    """The nearest multiple of 10**-decimals, with ties to even."""
    x = operand(x)
    if not dtypes.is_inexact(x.dtype) and decimals >= 0:
        return deliver(astype(x, x.dtype), out, "round")
    scale = 10.0 ** max(decimals, -decimals)
    rounded = rint(x) if decimals == 0 else rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale
    return deliver(astype(rounded, x.dtype, copy=False), out, "round")
