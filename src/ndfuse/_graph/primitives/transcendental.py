"""NumPy's exponentials, logarithms, powers, and circular and hyperbolic functions."""

import numpy as np

from ndfuse._graph.primitive import Elementwise
from ndfuse._graph.vmath import (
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

EXP = Elementwise("exp", np.exp, exponential.exp, lower_complex=complex_exponential.exp, cost=20)
EXP2 = Elementwise("exp2", np.exp2, exponential.exp2, lower_complex=complex_power.exp2, cost=20)
EXPM1 = Elementwise("expm1", np.expm1, exponential.expm1, lower_complex=complex_exponential.expm1, cost=22)

LOG = Elementwise("log", np.log, logarithm.log, lower_complex=complex_logarithm.log, cost=22)
LOG2 = Elementwise("log2", np.log2, logarithm.log2, lower_complex=complex_logarithm.log2, cost=24)
LOG10 = Elementwise("log10", np.log10, logarithm.log10, lower_complex=complex_logarithm.log10, cost=25)
LOG1P = Elementwise("log1p", np.log1p, logarithm.log1p, lower_complex=complex_logarithm.log1p, cost=28)
LOGADDEXP = Elementwise("logaddexp", np.logaddexp, logarithm.logaddexp, cost=46)
LOGADDEXP2 = Elementwise("logaddexp2", np.logaddexp2, logarithm.logaddexp2, cost=46)

POWER = Elementwise("power", np.power, power.power, lower_complex=complex_power.power, cost=70)
CBRT = Elementwise("cbrt", np.cbrt, power.cbrt, cost=38)
HYPOT = Elementwise("hypot", np.hypot, power.hypot, cost=16)

SIN = Elementwise("sin", np.sin, trigonometric.sin, lower_complex=complex_exponential.sin, cost=26)
COS = Elementwise("cos", np.cos, trigonometric.cos, lower_complex=complex_exponential.cos, cost=26)
TAN = Elementwise("tan", np.tan, trigonometric.tan, lower_complex=complex_exponential.tan, cost=26)
ARCSIN = Elementwise("arcsin", np.arcsin, inverse_trigonometric.asin, lower_complex=complex_inverse.arcsin, cost=26)
ARCCOS = Elementwise("arccos", np.arccos, inverse_trigonometric.acos, lower_complex=complex_inverse.arccos, cost=28)
ARCTAN = Elementwise("arctan", np.arctan, inverse_trigonometric.atan, lower_complex=complex_inverse.arctan, cost=28)
ARCTAN2 = Elementwise("arctan2", np.arctan2, inverse_trigonometric.atan2, cost=38)

SINH = Elementwise("sinh", np.sinh, hyperbolic.sinh, lower_complex=complex_exponential.sinh, cost=26)
COSH = Elementwise("cosh", np.cosh, hyperbolic.cosh, lower_complex=complex_exponential.cosh, cost=24)
TANH = Elementwise("tanh", np.tanh, hyperbolic.tanh, lower_complex=complex_exponential.tanh, cost=26)
ARCSINH = Elementwise("arcsinh", np.arcsinh, hyperbolic.asinh, lower_complex=complex_inverse.arcsinh, cost=46)
ARCCOSH = Elementwise("arccosh", np.arccosh, hyperbolic.acosh, lower_complex=complex_inverse.arccosh, cost=42)
ARCTANH = Elementwise("arctanh", np.arctanh, hyperbolic.atanh, lower_complex=complex_inverse.arctanh, cost=38)
