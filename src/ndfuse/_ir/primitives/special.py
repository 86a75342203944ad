"""The functions of `scipy.special` that kernels compute themselves."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ndfuse._core.dtypes import HALF, DType, HostArray, compute_dtype
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.transcendental import EXP
from ndfuse._ir.rules.gamma import digamma
from ndfuse._ir.vmath import error_function, exponential, gamma


def _special(
    name: str, lower: Callable[[Builder, Value], Value], cost: int, derivative: Callable[[Node, Node], Node]
) -> Elementwise:
    def direct(shape: Shape, dtype: DType) -> Any:
        # SciPy is slow to import, and has no loops for half floats.
        return None if dtype in HALF else getattr(import_module("scipy.special"), name)

    def reference(x: HostArray) -> HostArray:
        wide = compute_dtype(x.dtype)
        result: HostArray = direct(x.shape, wide)(x.astype(wide, copy=False))
        return result.astype(x.dtype, copy=False)

    return Elementwise(name, reference, lower, cost=cost, direct=direct, derivatives=(derivative,))


def _erf_slope(x: Node) -> Node:
    return nodes.apply(EXP, -x * x) * (2 / math.sqrt(math.pi))


ERF = _special("erf", error_function.erf, 34, lambda out, x: _erf_slope(x))
ERFC = _special("erfc", error_function.erfc, 60, lambda out, x: -_erf_slope(x))
ERFINV = _special("erfinv", error_function.erfinv, 42, lambda out, x: 1 / _erf_slope(out))
EXPIT: Elementwise = _special("expit", exponential.expit, 28, lambda out, x: out * nodes.apply(EXPIT, -x))
GAMMA = _special("gamma", gamma.gamma, 120, lambda out, x: out * digamma(x))
GAMMALN = _special("gammaln", gamma.gammaln, 170, lambda out, x: digamma(x))
