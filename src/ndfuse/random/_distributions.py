"""The methods that `Generator` and `RandomState` share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.placement import placed
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import FLOAT64, INT64, DType
from ndfuse._core.errors import ArgumentError
from ndfuse._core.loading import LazyModule, imported
from ndfuse.random import _formulas as formulas
from ndfuse.random._dispatch import sample, standard
from ndfuse.random._parameters import as_inexact, as_parameter, result_shape
from ndfuse.random._source import Source, mirrored

if TYPE_CHECKING:
    from ndfuse.random import _multivariate as multivariate
else:
    multivariate = LazyModule("ndfuse.random._multivariate")

_WITHIN_TWO_SIGMA = math.erf(math.sqrt(2))


def _in_parts(draw: Callable[[DType], Any], dtype: DType) -> Any:
    """Complex numbers: all the real parts are drawn, and then all the imaginary parts."""
    part = dtypes.real_dtype(dtype)
    return draw(part) + 1j * draw(part)


class Distributions(Source):
    """Parameters broadcast against each other and to `size`. Without `size`, numbers give a Python number."""

    _UNIFORM = formulas.uniform

    def _from_library(self, call: str, size: Any, given: Sequence[Any], dtype: DType, kind: DType = FLOAT64) -> Any:
        """Variates of `dtype` from parameters of the dtype `kind`."""
        given = [as_parameter(x, kind, call) for x in given]
        shape = result_shape(size, [ops.shape(x) for x in given], call)
        result = self._seeded(call, given, shape, dtype, size=shape)
        if shape or size is not None:
            return ops.asarray(result)
        return result[()] if any(isinstance(x, Array) for x in given) else self._number(result)

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Floats in [0, 1), evenly spaced at the dtype's full precision."""
        return standard(self, formulas.random, size, (), dtype, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, *, dtype: Any = np.float64) -> Any:
        """Floats from `low` up to `high`. A complex dtype has both of its parts in that range."""
        dtype = as_inexact(dtype, "uniform")
        if dtype.kind == "c":
            return _in_parts(partial(sample, self, self._UNIFORM, size, (low, high)), dtype)
        return sample(self, self._UNIFORM, size, (low, high), dtype)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Normal variates with mean 0 and standard deviation 1."""
        return standard(self, formulas.standard_normal, size, (), dtype, out)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, dtype: Any = np.float64) -> Any:
        """Normal variates. With a complex dtype, each part has half of the variance `scale ** 2`."""
        dtype = as_inexact(dtype, "normal")
        if dtype.kind != "c":
            return sample(self, formulas.normal, size, (loc, scale), dtype)
        centre, spread = ops.astype(loc, dtype), as_parameter(scale, FLOAT64, "normal") * math.sqrt(0.5)
        shape = result_shape(size, (centre.shape, ops.shape(spread)), "normal")
        result = _in_parts(partial(sample, self, formulas.normal, shape, (0.0, spread)), dtype) + centre
        return result if shape or size is not None else self._number(result)

    def truncated_normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, dtype: Any = np.float64) -> Any:
        """Normal variates, given that they are within two times `scale` of `loc`."""
        call = "truncated_normal"
        dtype = as_inexact(dtype, call, real=True)
        loc, scale = as_parameter(loc, FLOAT64, call), as_parameter(scale, FLOAT64, call)
        for check in formulas.normal.checks:
            check.enforce(call, loc, scale)
        shape = result_shape(size, (ops.shape(loc), ops.shape(scale)), call)
        uniform = self.uniform(-_WITHIN_TWO_SIGMA, _WITHIN_TWO_SIGMA, shape)
        standard = imported("ndfuse.special").erfinv(uniform) * math.sqrt(2)
        result = ops.astype(ops.clip(standard, -2, 2) * scale + loc, dtype, copy=False)
        return self._number(result) if size is None and type(loc) is type(scale) is float else result

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "zig", out: Any = None
    ) -> Any:
        """Exponential variates with mean 1. `method` matters only for NumPy's streams."""
        if method not in ("zig", "inv"):
            raise ArgumentError(f"standard_exponential: method must be 'zig' or 'inv', not {method!r}")
        return standard(self, formulas.standard_exponential, size, (), dtype, out, method)

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Gamma variates with scale 1."""
        return standard(self, formulas.standard_gamma, size, (shape,), dtype, out)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        """Beta variates, between 0 and 1."""
        return sample(self, formulas.beta, size, (a, b))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        """The number of successes in `n` trials that each have the chance `p`."""
        return sample(self, formulas.binomial, size, (n, p))

    def chisquare(self, df: Any, size: Any = None) -> Any:
        """Chi-squared variates with `df` degrees of freedom."""
        return sample(self, formulas.chisquare, size, (df,))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        """Exponential variates with mean `scale`."""
        return sample(self, formulas.exponential, size, (scale,))

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Any:
        """Ratios of two chi-squared variates, each over its degrees of freedom."""
        return sample(self, formulas.f, size, (dfnum, dfden))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        """Gamma variates, with mean `shape * scale`."""
        return sample(self, formulas.gamma, size, (shape, scale))

    def geometric(self, p: Any, size: Any = None) -> Any:
        """The number of trials up to and including the first success."""
        return sample(self, formulas.geometric, size, (p,))

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Gumbel variates, for maxima, with mode `loc`."""
        return sample(self, formulas.gumbel, size, (loc, scale))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Double exponential variates around `loc`."""
        return sample(self, formulas.laplace, size, (loc, scale))

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Logistic variates around `loc`."""
        return sample(self, formulas.logistic, size, (loc, scale))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        """Variates whose logarithm is normal with this mean and standard deviation."""
        return sample(self, formulas.lognormal, size, (mean, sigma))

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        """The number of failures before the `n`th success."""
        return sample(self, formulas.negative_binomial, size, (n, p))

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Any = None) -> Any:
        """Chi-squared variates whose normal terms have squared means that sum to `nonc`."""
        return sample(self, formulas.noncentral_chisquare, size, (df, nonc))

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Any:
        """F variates whose numerator is a noncentral chi-squared variate."""
        return sample(self, formulas.noncentral_f, size, (dfnum, dfden, nonc))

    def pareto(self, a: Any, size: Any = None) -> Any:
        """Lomax variates: Pareto variates with shape `a` and minimum 1, less 1."""
        return sample(self, formulas.pareto, size, (a,))

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        """Poisson counts with mean `lam`."""
        return sample(self, formulas.poisson, size, (lam,))

    def power(self, a: Any, size: Any = None) -> Any:
        """Variates between 0 and 1 with density `a * x ** (a - 1)`."""
        return sample(self, formulas.power, size, (a,))

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        """Rayleigh variates with mode `scale`."""
        return sample(self, formulas.rayleigh, size, (scale,))

    def standard_cauchy(self, size: Any = None) -> Any:
        """Cauchy variates with median 0 and quartiles at -1 and 1."""
        return sample(self, formulas.standard_cauchy, size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        """Student's t variates with `df` degrees of freedom."""
        return sample(self, formulas.standard_t, size, (df,))

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        """Variates whose density rises from `left` to `mode` and falls to `right`."""
        return sample(self, formulas.triangular, size, (left, mode, right))

    def wald(self, mean: Any, scale: Any, size: Any = None) -> Any:
        """Inverse Gaussian variates."""
        return sample(self, formulas.wald, size, (mean, scale))

    def weibull(self, a: Any, size: Any = None) -> Any:
        """Weibull variates with shape `a` and scale 1."""
        return sample(self, formulas.weibull, size, (a,))

    @mirrored
    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        """The number of good items among `nsample` that are taken without replacement."""
        return self._from_library("hypergeometric", size, (ngood, nbad, nsample), INT64, INT64)

    @mirrored
    def logseries(self, p: Any, size: Any = None) -> Any:
        """Positive integers `k` with chances in proportion to `p ** k / k`."""
        return self._from_library("logseries", size, (p,), INT64)

    @mirrored
    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Any:
        """Angles from -pi to pi, around `mu` with concentration `kappa`."""
        return self._from_library("vonmises", size, (mu, kappa), FLOAT64)

    @mirrored
    def zipf(self, a: Any, size: Any = None) -> Any:
        """Positive integers `k` with chances in proportion to `k ** -a`."""
        return self._from_library("zipf", size, (a,), INT64)

    @mirrored
    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        """Vectors that sum to 1, with means in proportion to `alpha`."""
        return multivariate.dirichlet(self, alpha, size)

    @placed
    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        """How many of `n` trials have each outcome, where the last axis of `pvals` has the outcomes' chances."""
        return multivariate.multinomial(self, n, pvals, size)

    @mirrored
    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        """Normal vectors with this mean and covariance. `check_valid` says what an impossible covariance does."""
        return multivariate.multivariate_normal(self, mean, cov, size, check_valid, tol, method)

    @mirrored
    def bytes(self, length: int) -> Any:
        """Random bytes."""
        (length,) = shapes.as_shape(length, "bytes")
        self._stream.check_not_repeated("draws bytes")
        return np.asarray(self._words((-(-length // 8),)), "<u8").tobytes()[:length]
