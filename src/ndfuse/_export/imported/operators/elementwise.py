"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._export.imported.operators.table import Tensor, as_array, cast, choice, on_host, operator, widened
from ndfuse._ir.primitives.special import ERF, EXPIT
from ndfuse._numpy.elementwise.broadcasting import applied
from ndfuse._numpy.elementwise.surrogates import with_derivative_of

_UFUNCS = """
    Abs:absolute Acos:arccos Acosh:arccosh Add:add And:logical_and Asin:arcsin Asinh:arcsinh Atan:arctan Atanh:arctanh
    BitwiseAnd:bitwise_and BitwiseNot:invert BitwiseOr:bitwise_or BitwiseXor:bitwise_xor Ceil:ceil Cos:cos Cosh:cosh
    Equal:equal Exp:exp Expm1:expm1 Floor:floor Greater:greater GreaterOrEqual:greater_equal IsNaN:isnan Less:less
    LessOrEqual:less_equal Log:log Log1p:log1p Mul:multiply Neg:negative Not:logical_not Or:logical_or
    Reciprocal:reciprocal Round:rint Sign:sign Sin:sin Sinh:sinh Sqrt:sqrt Sub:subtract Tan:tan Tanh:tanh
    Xor:logical_xor
"""


def _ufunc(name: str) -> Callable[..., Tensor]:
    ufunc = getattr(np, name)
    return (lambda x: ufunc(x)) if ufunc.nin == 1 else lambda a, b: ufunc(a, b)


def _folded(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return lambda *x: reduce(ufunc, x)


for _theirs, _ours in (pair.split(":") for pair in _UFUNCS.split()):
    operator(_theirs, "alike")(_ufunc(_ours))
for _theirs, _combiner in (("Max", np.maximum), ("Min", np.minimum), ("Sum", np.add)):
    operator(_theirs, "alike")(_folded(_combiner))


@operator("Mean")
def mean(*x: Tensor) -> Tensor:
    return cast(reduce(ops.add, map(widened, x)) / len(x), x[0].dtype)


@operator("Identity", "mixed")
def identity(x: Tensor) -> Tensor:
    return x


@operator("Div", "alike")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    return (a - np.fmod(a, b)) // b if dtypes.is_integer(a.dtype) else a / b


@operator("Mod", "alike")
def modulo(a: Tensor, b: Tensor, fmod: int = 0) -> Tensor:
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@operator("Pow", "mixed")
def power(x: Tensor, y: Tensor) -> Tensor:
    if dtypes.is_floating(x.dtype) and on_host(y) and not y.ndim:
        return cast(widened(x) ** y.item(), x.dtype)  # a square is then a product
    if not (on_host(x) and on_host(y)):
        x, y = as_array(x), as_array(y)
    if dtypes.is_floating(x.dtype):
        return cast(widened(x) ** (widened(y) if dtypes.is_floating(y.dtype) else y), x.dtype)
    if dtypes.is_floating(y.dtype):
        return cast(cast(x, np.float64) ** cast(y, np.float64), x.dtype)
    # NumPy refuses negative powers of integers. Truncated, they are 0 for all but 1 and -1.
    whole = cast(x, np.int64) ** cast(abs(y), np.int64)
    return cast(np.where((y < 0) & (abs(x) != 1), 0, whole), x.dtype)


@operator("BitShift", "alike")
def shift(x: Tensor, y: Tensor, direction: str) -> Tensor:
    return choice("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})(x, y)


@operator("Where", "alike")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return np.where(condition, x, y)


@operator("IsInf", "alike")
def is_infinite(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


@operator("Cast", "mixed")
def cast_to(x: Tensor, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The two options concern only floats of 8 bits."""
    return cast(x, to)


@operator("CastLike", "mixed")
def cast_like(x: Tensor, target: Tensor, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, target.dtype)


@operator("BitCast", "alike")
def bit_cast(x: Tensor, to: DType) -> Tensor:
    if to.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {to} differ in width")
    return x.view(to)


@operator("Clip", "alike", untrained="min max")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    return cast(applied(ERF, widened(x) if dtypes.is_floating(x.dtype) else x.astype(np.float64)), x.dtype)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return cast(applied(EXPIT, widened(x)), x.dtype)


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    rectified = ops.maximum(x, 0)
    # The slope at 0 is then 0, as it is in the frameworks that models come from.
    return with_derivative_of(rectified, lambda: ops.where(rectified > 0, x, 0))


@operator("LeakyRelu")
def leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return ops.where(x > 0, x, x * alpha)


@operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.where(x > 0, x, x * slope)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.clip(x * alpha + beta, 0, 1)


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return ops.logaddexp(x, 0)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@operator("Elu")
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return ops.where(x < 0, alpha * ops.expm1(x), x)


@operator("Gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    wide = widened(x)
    if choice("approximate", approximate, ("none", "tanh")) == "tanh":
        return cast(wide * sigmoid(math.sqrt(8 / math.pi) * (wide + 0.044715 * wide * wide * wide)), x.dtype)
    return cast(wide * (0.5 + 0.5 * erf(wide * math.sqrt(0.5))), x.dtype)
