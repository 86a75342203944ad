"""The ufuncs that are a primitive or two, and `where`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, overload

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host
from ndfuse._array.demands import require
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL
from ndfuse._core.errors import ArgumentError
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives import arithmetic, bitwise, comparison, complex_parts, division, floating, transcendental
from ndfuse._ir.primitives.sources import CONSTANT
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import asarray, operand
from ndfuse._numpy.elementwise.broadcasting import Operand, common_dtype, elementwise, weak_or_array, wrapped
from ndfuse._numpy.elementwise.ufunc import from_nodes, from_primitive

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
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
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
    "fabs",
    "float_power",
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
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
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
        message = "power: integers to negative integer powers are not allowed; make one operand a float"
        if isinstance(x, Array) and not x.size:
            return x, exponent
        if not isinstance(exponent, Array):
            if exponent.real < 0:
                raise ArgumentError(message)
        elif exponent.dtype.kind == "i":
            require((exponent >= 0).all(), ArgumentError, message)
    return x, exponent


def _logical(primitive: Elementwise) -> Callable[..., Node]:
    return lambda *inputs: bind(primitive, tuple(nodes.cast(x, BOOL) for x in inputs))


def _float_power(x: Node, exponent: Node) -> Node:
    """Unlike `power`, NumPy's takes no square root for 0.5, and the two differ at -inf. An alias hides the number."""
    is_half = exponent.primitive is CONSTANT and exponent.params[0] == 0.5
    return bind(transcendental.POWER, (x, nodes.alias(exponent) if is_half else exponent))


def _reciprocal(x: Node) -> Node:
    wide = dtypes.inexact_dtype(x.dtype)
    return nodes.cast(bind(arithmetic.DIVIDE, (nodes.number(1, wide), nodes.cast(x, wide))), x.dtype)


add = from_primitive(np.add, arithmetic.ADD)
subtract = from_primitive(np.subtract, arithmetic.SUBTRACT)
multiply = from_primitive(np.multiply, arithmetic.MULTIPLY)
divide = from_primitive(np.divide, arithmetic.DIVIDE)
negative = from_primitive(np.negative, arithmetic.NEGATIVE)
absolute = from_primitive(np.absolute, arithmetic.ABSOLUTE)
sign = from_primitive(np.sign, arithmetic.SIGN)
sqrt = from_primitive(np.sqrt, arithmetic.SQRT)
maximum = from_primitive(np.maximum, arithmetic.MAXIMUM)
minimum = from_primitive(np.minimum, arithmetic.MINIMUM)
fmax = from_primitive(np.fmax, arithmetic.FMAX)
fmin = from_primitive(np.fmin, arithmetic.FMIN)

floor_divide = from_primitive(np.floor_divide, division.FLOOR_DIVIDE)
remainder = from_primitive(np.remainder, division.REMAINDER)
fmod = from_primitive(np.fmod, division.FMOD)
gcd = from_primitive(np.gcd, division.GCD)

bitwise_and = from_primitive(np.bitwise_and, bitwise.BITWISE_AND)
bitwise_or = from_primitive(np.bitwise_or, bitwise.BITWISE_OR)
bitwise_xor = from_primitive(np.bitwise_xor, bitwise.BITWISE_XOR)
invert = from_primitive(np.invert, bitwise.INVERT)
left_shift = from_primitive(np.left_shift, bitwise.LEFT_SHIFT)
right_shift = from_primitive(np.right_shift, bitwise.RIGHT_SHIFT)
bitwise_count = from_primitive(np.bitwise_count, bitwise.BITWISE_COUNT)

floor = from_primitive(np.floor, floating.FLOOR)
ceil = from_primitive(np.ceil, floating.CEIL)
trunc = from_primitive(np.trunc, floating.TRUNC)
rint = from_primitive(np.rint, floating.RINT)
isnan = from_primitive(np.isnan, floating.ISNAN)
isinf = from_primitive(np.isinf, floating.ISINF)
isfinite = from_primitive(np.isfinite, floating.ISFINITE)
signbit = from_primitive(np.signbit, floating.SIGNBIT)
copysign = from_primitive(np.copysign, floating.COPYSIGN)
ldexp = from_primitive(np.ldexp, floating.LDEXP)

conjugate = from_primitive(np.conjugate, complex_parts.CONJUGATE)

exp = from_primitive(np.exp, transcendental.EXP)
expm1 = from_primitive(np.expm1, transcendental.EXPM1)
exp2 = from_primitive(np.exp2, transcendental.EXP2)
log = from_primitive(np.log, transcendental.LOG)
log1p = from_primitive(np.log1p, transcendental.LOG1P)
log2 = from_primitive(np.log2, transcendental.LOG2)
log10 = from_primitive(np.log10, transcendental.LOG10)
sin = from_primitive(np.sin, transcendental.SIN)
cos = from_primitive(np.cos, transcendental.COS)
tan = from_primitive(np.tan, transcendental.TAN)
arcsin = from_primitive(np.arcsin, transcendental.ARCSIN)
arccos = from_primitive(np.arccos, transcendental.ARCCOS)
arctan = from_primitive(np.arctan, transcendental.ARCTAN)
arctan2 = from_primitive(np.arctan2, transcendental.ARCTAN2)
sinh = from_primitive(np.sinh, transcendental.SINH)
cosh = from_primitive(np.cosh, transcendental.COSH)
tanh = from_primitive(np.tanh, transcendental.TANH)
arcsinh = from_primitive(np.arcsinh, transcendental.ARCSINH)
arccosh = from_primitive(np.arccosh, transcendental.ARCCOSH)
arctanh = from_primitive(np.arctanh, transcendental.ARCTANH)
cbrt = from_primitive(np.cbrt, transcendental.CBRT)
hypot = from_primitive(np.hypot, transcendental.HYPOT)
logaddexp = from_primitive(np.logaddexp, transcendental.LOGADDEXP)
logaddexp2 = from_primitive(np.logaddexp2, transcendental.LOGADDEXP2)

equal = from_primitive(np.equal, comparison.EQUAL, _comparable)
not_equal = from_primitive(np.not_equal, comparison.NOT_EQUAL, _comparable)
less = from_primitive(np.less, comparison.LESS, _comparable)
less_equal = from_primitive(np.less_equal, comparison.LESS_EQUAL, _comparable)
greater = from_primitive(np.greater, comparison.GREATER, _comparable)
greater_equal = from_primitive(np.greater_equal, comparison.GREATER_EQUAL, _comparable)

logical_and = from_nodes(np.logical_and, _logical(bitwise.BITWISE_AND), bitwise.BITWISE_AND)
logical_or = from_nodes(np.logical_or, _logical(bitwise.BITWISE_OR), bitwise.BITWISE_OR)
logical_xor = from_nodes(np.logical_xor, _logical(bitwise.BITWISE_XOR), bitwise.BITWISE_XOR)
logical_not = from_nodes(np.logical_not, _logical(bitwise.INVERT))

power = from_primitive(np.power, transcendental.POWER, _without_negative_integer_powers)
float_power = from_nodes(np.float_power, _float_power, transcendental.POWER)
fabs = from_primitive(np.fabs, arithmetic.ABSOLUTE)
positive = from_nodes(np.positive, lambda x: x)
square = from_nodes(np.square, lambda x: bind(arithmetic.MULTIPLY, (x, x)))
reciprocal = from_nodes(np.reciprocal, _reciprocal)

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
bitwise_not = invert
conj = conjugate
mod = remainder
pow = power
true_divide = divide

_OMITTED = object()  # None is a value that NumPy can choose


@overload
def where(condition: Any, /) -> tuple[Array, ...]: ...
@overload
def where(condition: Any, x: Any, y: Any, /) -> Array: ...
@gated(np.where)
def where(condition: Any, x: Any = _OMITTED, y: Any = _OMITTED, /) -> Any:
    """`x` where the condition holds, and `y` elsewhere. With the condition alone, `nonzero`."""
    if x is _OMITTED:
        return ops.nonzero(condition)
    if y is _OMITTED:
        raise ArgumentError("where: give both x and y, or neither")
    choices = weak_or_array(x), weak_or_array(y)
    dtype = common_dtype(choices)
    operands = (operand(condition), *(wrapped(choice, dtype, partial(np.where, False)) for choice in choices))
    chosen = elementwise(lambda *inputs: bind(comparison.WHERE, inputs), operands, (BOOL, dtype, dtype), "where")
    return asarray(chosen)
