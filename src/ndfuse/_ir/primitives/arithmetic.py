"""Sums, products, quotients, magnitudes and extremes."""

from __future__ import annotations

from collections.abc import Sequence
from math import isnan
from typing import Any

import numpy as np

from ndfuse._core.dtypes import BFLOAT16, BOOL, HostArray, real_dtype
from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.comparison import GREATER_EQUAL, LESS_EQUAL
from ndfuse._ir.primitives.complex_parts import IMAG, REAL, partwise
from ndfuse._ir.primitives.floating import ISNAN
from ndfuse._ir.rules.chain import minus_one, one
from ndfuse._ir.vmath import complex_arithmetic


def _add(b: Builder, x: Value, y: Value) -> Value:
    return x | y if x.dtype == BOOL else x + y


def _subtract(b: Builder, x: Value, y: Value) -> Value:
    return x - y


def _multiply(b: Builder, x: Value, y: Value) -> Value:
    return x & y if x.dtype == BOOL else x * y


def _multiply_complex(b: Builder, z: Value, w: Value) -> Value:
    (x, y), (u, v) = b.parts(z), b.parts(w)
    return b.complex(b.fma(x, u, -(y * v)), b.fma(x, v, y * u))


def _negative(b: Builder, x: Value) -> Value:
    return -x


def _absolute(b: Builder, x: Value) -> Value:
    if x.dtype.kind == "f":
        return b.abs(x)
    return b.max(x, -x) if x.dtype.kind == "i" else x


def _sign(b: Builder, x: Value) -> Value:
    if x.dtype.kind == "f":
        # Adding zero turns -0.0 into 0.0 and keeps NaN.
        return b.select(b.abs(x) > 0, b.copysign(1, x), x + 0)
    return b.min(b.max(x, -1) if x.dtype.kind == "i" else x, 1)


def _sign_reference(x: HostArray) -> Any:
    """The standard lets a NaN part outweigh an infinite one, where NumPy does the reverse."""
    sign = np.sign(x)
    if sign.dtype == BFLOAT16:
        return sign + sign.dtype.type(0)  # ml_dtypes alone keeps the sign of a zero
    return np.where(np.isnan(x), complex(np.nan, np.nan), sign) if sign.dtype.kind == "c" else sign


def _absolute_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
    return nodes.apply(REAL, nodes.scale(tangents[0], nodes.conjugate(nodes.apply(SIGN, inputs[0]))))


def _sign_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
    """A complex sign turns by the change in its operand's angle."""
    turn = nodes.apply(IMAG, nodes.scale(tangents[0], 1 / inputs[0]))
    return nodes.scale(nodes.cast(turn, out.dtype), out * 1j)


def _share(out: Node, x: Node, other: Node) -> Node:
    """The part of an extreme that one operand accounts for. Equal operands share evenly."""
    return nodes.where(nodes.equal(x, other), 0.5, nodes.cast(nodes.equal(x, out), out.dtype))


def _extreme(ufunc: np.ufunc, *, largest: bool, skip_nan: bool) -> Elementwise:
    """One of the four functions that pick an operand by order. Of two real zeros, the second is picked."""
    order = GREATER_EQUAL if largest else LESS_EQUAL

    def lower(b: Builder, x: Value, y: Value) -> Value:
        if x.dtype == BOOL:
            return x | y if largest else x & y
        picked = b.max(x, y) if largest else b.min(x, y)
        if x.dtype.kind != "f":
            return picked
        if x.lanes < y.lanes and not skip_nan:  # LLVM would make a mask of the scalar's test in every turn
            return picked - b.select(x != x, x, 0)
        return b.select(y != y if skip_nan else x != x, x, picked)

    def lower_complex(b: Builder, z: Value, w: Value) -> Value:
        return b.select(ISNAN.rule(z.dtype)(b, w if skip_nan else z) | order.rule(z.dtype)(b, z, w), z, w)

    shares = _share, lambda out, x, y: _share(out, y, x)
    return Elementwise(ufunc.__name__, ufunc, lower, lower_complex=lower_complex, cost=2, derivatives=shares)


ADD = Elementwise("add", np.add, _add, lower_complex=partwise(_add), derivatives=(one, one))
SUBTRACT = Elementwise(
    "subtract", np.subtract, _subtract, lower_complex=partwise(_subtract), derivatives=(one, minus_one)
)
MULTIPLY = Elementwise(
    "multiply",
    np.multiply,
    _multiply,
    lower_complex=_multiply_complex,
    derivatives=(lambda out, x, y: y, lambda out, x, y: x),
)
DIVIDE = Elementwise(
    "divide",
    np.divide,
    lambda b, x, y: x / y,
    lower_complex=complex_arithmetic.divide,
    cost=8,
    derivatives=(lambda out, x, y: 1 / y, lambda out, x, y: -out / y),
)
NEGATIVE = Elementwise("negative", np.negative, _negative, lower_complex=partwise(_negative), derivatives=(minus_one,))
ABSOLUTE = Elementwise(
    "absolute",
    np.absolute,
    _absolute,
    lower_complex=complex_arithmetic.absolute,
    result=real_dtype,
    derivatives=(lambda out, x: nodes.apply(SIGN, x),),
    jvp=_absolute_jvp,
)
SIGN: Elementwise = Elementwise(
    "sign", _sign_reference, _sign, lower_complex=complex_arithmetic.sign, cost=4, derivatives=(None,), jvp=_sign_jvp
)
SQRT = Elementwise(
    "sqrt",
    np.sqrt,
    Builder.sqrt,
    lower_complex=complex_arithmetic.sqrt,
    cost=8,
    derivatives=(lambda out, x: 0.5 / out,),
)
MAXIMUM = _extreme(np.maximum, largest=True, skip_nan=False)
MINIMUM = _extreme(np.minimum, largest=False, skip_nan=False)
FMAX = _extreme(np.fmax, largest=True, skip_nan=True)
FMIN = _extreme(np.fmin, largest=False, skip_nan=True)


_ZERO = np.zeros((), np.float32)  # NumPy takes three times as long over a Python number


def _scale_reference(x: Any, y: Any) -> Any:
    product = np.multiply(x, y)
    # `argmax` stops at a NaN. Without one, the product is right but for the signs of its zeros.
    if product.dtype.kind == "f" and product.size and not isnan(product.item(product.argmax())):
        return np.add(product, _ZERO, product) if product.ndim else product + 0.0
    return np.where((x == 0) | (y == 0), np.zeros_like(product), product)


def _lower_scale(b: Builder, x: Value, y: Value) -> Value:
    return b.select((x == 0) | (y == 0), 0, x * y)


def _lower_scale_complex(b: Builder, x: Value, y: Value) -> Value:
    (p, q), (r, s) = b.parts(x), b.parts(y)
    zero = b.constant(0, p.dtype)
    return b.choose(
        ((p == 0) & (q == 0)) | ((r == 0) & (s == 0)), b.complex(zero, zero), MULTIPLY.rule(x.dtype)(b, x, y)
    )


# The product of the chain rule. A zero wins over NaN and infinity, so a branch that is not taken adds nothing.
SCALE = Elementwise(
    "scale",
    _scale_reference,
    _lower_scale,
    lower_complex=_lower_scale_complex,
    cost=3,
    derivatives=(lambda out, x, y: y, lambda out, x, y: x),
)
