"""The functions of `scipy.special` that kernels compute themselves."""

from collections.abc import Callable
from importlib import import_module

from ndfuse._core.dtypes import HostArray, compute_dtype
from ndfuse._graph.builder import Builder, Value
from ndfuse._graph.primitive import Elementwise
from ndfuse._graph.vmath import error_function, exponential, gamma


def _special(name: str, lower: Callable[[Builder, Value], Value], cost: int) -> Elementwise:
    def reference(x: HostArray) -> HostArray:
        # SciPy is slow to import, and has no loops for half floats.
        function = getattr(import_module("scipy.special"), name)
        result: HostArray = function(x.astype(compute_dtype(x.dtype), copy=False))
        return result.astype(x.dtype, copy=False)

    return Elementwise(name, reference, lower, cost=cost)


ERF = _special("erf", error_function.erf, cost=34)
ERFC = _special("erfc", error_function.erfc, cost=60)
ERFINV = _special("erfinv", error_function.erfinv, cost=42)
EXPIT = _special("expit", exponential.expit, cost=28)
GAMMA = _special("gamma", gamma.gamma, cost=120)
GAMMALN = _special("gammaln", gamma.gammaln, cost=170)
