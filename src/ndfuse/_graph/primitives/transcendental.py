"""NumPy's exponentials, logarithms, powers, and circular and hyperbolic functions."""

import numpy as np

from ndfuse._graph.primitive import Elementwise
from ndfuse._graph.vmath import exponential, hyperbolic, inverse_trigonometric, logarithm, power, trigonometric

EXP = Elementwise("exp", np.exp, exponential.exp, cost=20)
EXP2 = Elementwise("exp2", np.exp2, exponential.exp2, cost=20)
EXPM1 = Elementwise("expm1", np.expm1, exponential.expm1, cost=22)

LOG = Elementwise("log", np.log, logarithm.log, cost=22)
LOG2 = Elementwise("log2", np.log2, logarithm.log2, cost=24)
LOG10 = Elementwise("log10", np.log10, logarithm.log10, cost=25)
LOG1P = Elementwise("log1p", np.log1p, logarithm.log1p, cost=28)
LOGADDEXP = Elementwise("logaddexp", np.logaddexp, logarithm.logaddexp, cost=46)
LOGADDEXP2 = Elementwise("logaddexp2", np.logaddexp2, logarithm.logaddexp2, cost=46)

POWER = Elementwise("power", np.power, power.power, cost=70)
CBRT = Elementwise("cbrt", np.cbrt, power.cbrt, cost=38)
HYPOT = Elementwise("hypot", np.hypot, power.hypot, cost=16)

SIN = Elementwise("sin", np.sin, trigonometric.sin, cost=26)
COS = Elementwise("cos", np.cos, trigonometric.cos, cost=26)
TAN = Elementwise("tan", np.tan, trigonometric.tan, cost=26)
ARCSIN = Elementwise("arcsin", np.arcsin, inverse_trigonometric.asin, cost=26)
ARCCOS = Elementwise("arccos", np.arccos, inverse_trigonometric.acos, cost=28)
ARCTAN = Elementwise("arctan", np.arctan, inverse_trigonometric.atan, cost=28)
ARCTAN2 = Elementwise("arctan2", np.arctan2, inverse_trigonometric.atan2, cost=38)

SINH = Elementwise("sinh", np.sinh, hyperbolic.sinh, cost=26)
COSH = Elementwise("cosh", np.cosh, hyperbolic.cosh, cost=24)
TANH = Elementwise("tanh", np.tanh, hyperbolic.tanh, cost=26)
ARCSINH = Elementwise("arcsinh", np.arcsinh, hyperbolic.asinh, cost=46)
ARCCOSH = Elementwise("arccosh", np.arccosh, hyperbolic.acosh, cost=42)
ARCTANH = Elementwise("arctanh", np.arctanh, hyperbolic.atanh, cost=38)
