"""NumPy's exponentials, logarithms, powers, and circular and hyperbolic functions."""

import math
from typing import Any

import numpy as np

from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import SQRT
from ndfuse._ir.primitives.floating import ISINF
from ndfuse._ir.vmath import (
    complex_exponential,
    complex_inverse,
    complex_logarithm,
    complex_power,
    exponential,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    trigonometric,
)

_LN2, _LN10 = math.log(2), math.log(10)


def _nonzero(x: Node) -> Node:
    """1 in place of 0, at a point where a derivative is taken to be 0."""
    return nodes.where(nodes.equal(x, 0), 1, x)


def _inverse_square(x: Node) -> Node:
    inverse = 1 / x
    return inverse * inverse


def _inverse_roots(x: Node, y: Node) -> Node:
    """1 / sqrt(x y). Separate roots do not overflow, and have the branch cuts of the inverse functions."""
    return 1 / (nodes.apply(SQRT, x) * nodes.apply(SQRT, y))


def _weight(x: Node, y: Node, rate: float = 1) -> Node:
    """The share of exp(rate x) in its sum with exp(rate y). Equal infinities share evenly."""
    gap = nodes.where(nodes.equal(x, y) & nodes.apply(ISINF, x), 0, x - y)
    return 1 / (1 + nodes.apply(EXP, gap * -rate))


def _over_squared_radius(numerator: Node, x: Node, y: Node) -> Node:
    radius = _nonzero(nodes.apply(HYPOT, x, y))
    return numerator / radius / radius


def _tan_derivative(out: Node, x: Node) -> Node:
    return _inverse_square(nodes.apply(COS, x)) if x.dtype.kind == "c" else 1 + out * out


def _arcsinh_derivative(out: Node, x: Node) -> Node:
    return _inverse_roots(1 + x * 1j, 1 - x * 1j) if x.dtype.kind == "c" else 1 / nodes.apply(HYPOT, x, 1)


def _expm1_reference(x: Any) -> Any:
    """NumPy's complex expm1 misses the standard's zeros, infinities and NaNs, which its exp has."""
    result = np.expm1(x)
    return np.where(np.isfinite(result) & (x != 0), result, np.exp(x) - 1) if result.dtype.kind == "c" else result


def _tanh_reference(x: Any) -> Any:
    """At an infinite real part the standard gives the zero the imaginary part's sign, and NumPy that of its sine."""
    result = np.tanh(x)
    if result.dtype.kind == "c":
        result = np.asarray(result)
        np.copysign(0, np.imag(x), out=result.imag, where=np.isinf(np.real(x)))
    return result


EXP = Elementwise(
    "exp", np.exp, exponential.exp, lower_complex=complex_exponential.exp, cost=20, derivatives=(lambda out, x: out,)
)
EXP2 = Elementwise(
    "exp2",
    np.exp2,
    exponential.exp2,
    lower_complex=complex_power.exp2,
    cost=20,
    derivatives=(lambda out, x: out * _LN2,),
)
EXPM1 = Elementwise(
    "expm1",
    _expm1_reference,
    exponential.expm1,
    lower_complex=complex_exponential.expm1,
    cost=22,
    derivatives=(lambda out, x: nodes.apply(EXP, x),),
)

LOG = Elementwise(
    "log", np.log, logarithm.log, lower_complex=complex_logarithm.log, cost=22, derivatives=(lambda out, x: 1 / x,)
)
LOG2 = Elementwise(
    "log2",
    np.log2,
    logarithm.log2,
    lower_complex=complex_logarithm.log2,
    cost=24,
    derivatives=(lambda out, x: 1 / _LN2 / x,),
)
LOG10 = Elementwise(
    "log10",
    np.log10,
    logarithm.log10,
    lower_complex=complex_logarithm.log10,
    cost=25,
    derivatives=(lambda out, x: 1 / _LN10 / x,),
)
LOG1P = Elementwise(
    "log1p",
    np.log1p,
    logarithm.log1p,
    lower_complex=complex_logarithm.log1p,
    cost=28,
    derivatives=(lambda out, x: 1 / (1 + x),),
)
LOGADDEXP = Elementwise(
    "logaddexp",
    np.logaddexp,
    logarithm.logaddexp,
    cost=46,
    derivatives=(lambda out, x, y: _weight(x, y), lambda out, x, y: _weight(y, x)),
)
LOGADDEXP2 = Elementwise(
    "logaddexp2",
    np.logaddexp2,
    logarithm.logaddexp2,
    cost=46,
    derivatives=(lambda out, x, y: _weight(x, y, _LN2), lambda out, x, y: _weight(y, x, _LN2)),
)

POWER: Elementwise = Elementwise(
    "power",
    np.power,
    power.power,
    lower_complex=complex_power.power,
    cost=70,
    derivatives=(
        lambda out, x, y: nodes.scale(y, nodes.apply(POWER, x, y - 1)),
        lambda out, x, y: out * nodes.apply(LOG, _nonzero(x)),
    ),
)
CBRT = Elementwise("cbrt", np.cbrt, power.cbrt, cost=38, derivatives=(lambda out, x: _inverse_square(out) / 3,))
HYPOT = Elementwise(
    "hypot",
    np.hypot,
    power.hypot,
    cost=16,
    derivatives=(lambda out, x, y: x / _nonzero(out), lambda out, x, y: y / _nonzero(out)),
)

SIN = Elementwise(
    "sin",
    np.sin,
    trigonometric.sin,
    lower_complex=complex_exponential.sin,
    cost=26,
    derivatives=(lambda out, x: nodes.apply(COS, x),),
)
COS: Elementwise = Elementwise(
    "cos",
    np.cos,
    trigonometric.cos,
    lower_complex=complex_exponential.cos,
    cost=26,
    derivatives=(lambda out, x: -nodes.apply(SIN, x),),
)
TAN = Elementwise(
    "tan", np.tan, trigonometric.tan, lower_complex=complex_exponential.tan, cost=26, derivatives=(_tan_derivative,)
)
ARCSIN = Elementwise(
    "arcsin",
    np.arcsin,
    inverse_trigonometric.asin,
    lower_complex=complex_inverse.arcsin,
    cost=26,
    derivatives=(lambda out, x: _inverse_roots(1 - x, 1 + x),),
)
ARCCOS = Elementwise(
    "arccos",
    np.arccos,
    inverse_trigonometric.acos,
    lower_complex=complex_inverse.arccos,
    cost=28,
    derivatives=(lambda out, x: -_inverse_roots(1 - x, 1 + x),),
)
ARCTAN = Elementwise(
    "arctan",
    np.arctan,
    inverse_trigonometric.atan,
    lower_complex=complex_inverse.arctan,
    cost=28,
    derivatives=(lambda out, x: 1 / (1 + x * x),),
)
ARCTAN2 = Elementwise(
    "arctan2",
    np.arctan2,
    inverse_trigonometric.atan2,
    cost=38,
    derivatives=(lambda out, y, x: _over_squared_radius(x, x, y), lambda out, y, x: _over_squared_radius(-y, x, y)),
)

SINH = Elementwise(
    "sinh",
    np.sinh,
    hyperbolic.sinh,
    lower_complex=complex_exponential.sinh,
    cost=26,
    derivatives=(lambda out, x: nodes.apply(COSH, x),),
)
COSH: Elementwise = Elementwise(
    "cosh",
    np.cosh,
    hyperbolic.cosh,
    lower_complex=complex_exponential.cosh,
    cost=24,
    derivatives=(lambda out, x: nodes.apply(SINH, x),),
)
TANH = Elementwise(
    "tanh",
    _tanh_reference,
    hyperbolic.tanh,
    lower_complex=complex_exponential.tanh,
    direct=lambda shape, dtype: np.tanh if dtype.kind == "f" else None,
    cost=26,
    derivatives=(lambda out, x: _inverse_square(nodes.apply(COSH, x)),),
)
ARCSINH = Elementwise(
    "arcsinh",
    np.arcsinh,
    hyperbolic.asinh,
    lower_complex=complex_inverse.arcsinh,
    cost=46,
    derivatives=(_arcsinh_derivative,),
)
ARCCOSH = Elementwise(
    "arccosh",
    np.arccosh,
    hyperbolic.acosh,
    lower_complex=complex_inverse.arccosh,
    cost=42,
    derivatives=(lambda out, x: _inverse_roots(x - 1, x + 1),),
)
ARCTANH = Elementwise(
    "arctanh",
    np.arctanh,
    hyperbolic.atanh,
    lower_complex=complex_inverse.arctanh,
    cost=38,
    derivatives=(lambda out, x: 1 / ((1 - x) * (1 + x)),),
)
