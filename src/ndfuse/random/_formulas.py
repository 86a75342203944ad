"""Each distribution as a formula over a draw's variates, with NumPy's checks of its parameters."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.dtypes import FLOAT64, INT64, DType
from ndfuse._core.errors import RangeError
from ndfuse._core.loading import LazyModule
from ndfuse._ir.primitives.random import NORMAL, UNIFORM, centred
from ndfuse.random._draws import Draw
from ndfuse.random._parameters import LARGEST_POISSON_MEAN, Check, Distribution, not_negative, outside, positive

if TYPE_CHECKING:
    from ndfuse._ir.primitives import sampling
else:
    sampling = LazyModule("ndfuse._ir.primitives.sampling")


def distribution(*checks: Check, first: DType = FLOAT64) -> Callable[[Callable[..., Any]], Distribution]:
    return lambda formula: Distribution(formula, checks, first)


def _affine(d: Draw, x: Any, scale: Any, offset: Any) -> Any:
    """x * scale + offset in the dtype that the draw computes in, without the steps that would change nothing."""
    if type(scale) is not float:
        x = x * d.cast(scale, dtypes.compute_dtype(d.dtype))
    elif scale != 1:
        x = x * scale
    if type(offset) is not float:
        return x + d.cast(offset, dtypes.compute_dtype(d.dtype))
    return x + offset if offset else x


def _exponential(d: Draw) -> Any:
    """Positive and finite."""
    return -d.xp.log1p(-d.xp.fmax(d.variates(UNIFORM), 2.0**-54))


def _normal(d: Draw) -> Any:
    return d.variates(NORMAL, FLOAT64 if d.dtype is FLOAT64 else dtypes.FLOAT32)


def _noncentral_gamma(d: Draw, df: Any, nonc: Any) -> Any:
    # The last term passes on a NaN.
    return d.apply(sampling.STANDARD_GAMMA, d.apply(sampling.POISSON, nonc / 2) + df / 2) + 0 * nonc


@distribution()
def random(d: Draw) -> Any:
    return d.variates(UNIFORM, d.dtype)


@distribution(
    Check("high - low must be finite", lambda low, high: (high - low) * 0 != 0, RangeError),
    Check("high must not be below low", lambda low, high: high < low),
)
def uniform(d: Draw, low: Any, high: Any) -> Any:
    if d.dtype is FLOAT64:
        return _affine(d, d.variates(UNIFORM), high - low, low)
    if type(low) is type(high) is float and (low, high) == (0, 1):
        return d.variates(UNIFORM, d.dtype)
    # Narrow floats would often round up to `high`.
    x = d.cast(_affine(d, d.variates(UNIFORM, dtypes.compute_dtype(d.dtype)), high - low, low), d.dtype)
    xp = np if type(low) is type(high) is float else d.xp
    first, end = xp.asarray(low, d.dtype), xp.asarray(high, d.dtype)
    return d.xp.where(x == end, xp.nextafter(end, first), x)


# The legacy functions let `high` be below `low`.
legacy_uniform = Distribution(uniform.formula, uniform.checks[:1])


@distribution()
def standard_normal(d: Draw) -> Any:
    return _normal(d)


@distribution(not_negative("scale", 1))
def normal(d: Draw, loc: Any, scale: Any) -> Any:
    return _affine(d, _normal(d), scale, loc)


@distribution(not_negative("sigma", 1))
def lognormal(d: Draw, mean: Any, sigma: Any) -> Any:
    return d.xp.exp(normal.formula(d, mean, sigma))


@distribution()
def standard_exponential(d: Draw) -> Any:
    return _exponential(d)


@distribution(not_negative("scale"))
def exponential(d: Draw, scale: Any) -> Any:
    return _exponential(d) * scale


@distribution(not_negative("scale", 1))
def laplace(d: Draw, loc: Any, scale: Any) -> Any:
    x = centred(d.variates(UNIFORM))
    return _affine(d, d.xp.copysign(d.xp.log1p(-abs(x)), x), scale, loc)


@distribution(not_negative("scale", 1))
def logistic(d: Draw, loc: Any, scale: Any) -> Any:
    x = centred(d.variates(UNIFORM))
    return _affine(d, d.xp.log((1 + x) / (1 - x)), scale, loc)


@distribution(not_negative("scale", 1))
def gumbel(d: Draw, loc: Any, scale: Any) -> Any:
    return _affine(d, -d.xp.log(_exponential(d)), scale, loc)


@distribution()
def standard_cauchy(d: Draw) -> Any:
    return d.xp.tan(centred(d.variates(UNIFORM)) * (math.pi / 2))


@distribution(not_negative("scale"))
def rayleigh(d: Draw, scale: Any) -> Any:
    return d.xp.sqrt(2 * _exponential(d)) * scale


@distribution(not_negative("a"))
def weibull(d: Draw, a: Any) -> Any:
    return d.xp.where(a == 0, 0.0, d.xp.power(_exponential(d), d.xp.divide(1.0, a)))


@distribution(positive("a"))
def pareto(d: Draw, a: Any) -> Any:
    return d.xp.expm1(_exponential(d) / a)


@distribution(positive("a"))
def power(d: Draw, a: Any) -> Any:
    return d.xp.exp(-_exponential(d) / a)


@distribution(
    Check("mode must be between left and right", lambda left, mode, right: (left > mode) | (mode > right)),
    Check("left and right must differ", lambda left, mode, right: left == right),
)
def triangular(d: Draw, left: Any, mode: Any, right: Any) -> Any:
    u, width = d.variates(UNIFORM), right - left
    rising = left + d.xp.sqrt(u * ((mode - left) * width))
    return d.xp.where(u * width < mode - left, rising, right - d.xp.sqrt((1 - u) * ((right - mode) * width)))


@distribution(positive("mean"), positive("scale", 1))
def wald(d: Draw, mean: Any, scale: Any) -> Any:
    """Michael, Schucany and Haas (1976): one of the two roots, which are mean / ratio and mean * ratio."""
    x = d.variates(NORMAL)
    half = x * x * (mean / (2 * scale))
    ratio = 1 + half + d.xp.sqrt(half * (half + 2))
    return d.xp.where(d.variates(UNIFORM) * (1 + ratio) < ratio, mean / ratio, mean * ratio)


@distribution(Check("p must be in (0, 1]", lambda p: outside(p, 0, 1) | (p == 0)))
def geometric(d: Draw, p: Any) -> Any:
    failures = _exponential(d) / -d.xp.log1p(-p)
    return d.xp.where(failures < 2.0**63, d.cast(d.xp.fmin(failures, 2.0**63 - 1024), INT64) + 1, 2**63 - 1)


@distribution(not_negative("shape"))
def standard_gamma(d: Draw, shape: Any) -> Any:
    return d.apply(sampling.STANDARD_GAMMA, shape)


@distribution(not_negative("shape"), not_negative("scale", 1))
def gamma(d: Draw, shape: Any, scale: Any) -> Any:
    return d.apply(sampling.STANDARD_GAMMA, shape) * scale


@distribution(Check("alpha must not be negative or NaN", lambda alpha: outside(alpha, 0, math.inf)))
def dirichlet(d: Draw, alpha: Any) -> Any:
    logarithms = d.apply(sampling.LOG_STANDARD_GAMMA, alpha)
    weights = d.xp.exp(logarithms - logarithms.max(-1, keepdims=True)) * (alpha > 0)
    return weights / d.xp.fmax(weights.sum(-1, keepdims=True), 1.0)


@distribution(positive("a"), positive("b", 1))
def beta(d: Draw, a: Any, b: Any) -> Any:
    return 1 / (1 + d.xp.exp(-d.apply(sampling.LOG_STANDARD_GAMMA, a) + d.apply(sampling.LOG_STANDARD_GAMMA, b)))


@distribution(positive("df"))
def chisquare(d: Draw, df: Any) -> Any:
    return 2 * d.apply(sampling.STANDARD_GAMMA, df / 2)


@distribution(positive("df"), not_negative("nonc", 1))
def noncentral_chisquare(d: Draw, df: Any, nonc: Any) -> Any:
    return 2 * _noncentral_gamma(d, df, nonc)


@distribution(positive("dfnum"), positive("dfden", 1))
def f(d: Draw, dfnum: Any, dfden: Any) -> Any:
    return d.xp.divide(d.apply(sampling.STANDARD_GAMMA, dfnum / 2), d.apply(sampling.STANDARD_GAMMA, dfden / 2)) * (
        dfden / dfnum
    )


@distribution(positive("dfnum"), positive("dfden", 1), not_negative("nonc", 2))
def noncentral_f(d: Draw, dfnum: Any, dfden: Any, nonc: Any) -> Any:
    return d.xp.divide(_noncentral_gamma(d, dfnum, nonc), d.apply(sampling.STANDARD_GAMMA, dfden / 2)) * (dfden / dfnum)


@distribution(positive("df"))
def standard_t(d: Draw, df: Any) -> Any:
    return d.variates(NORMAL) * d.xp.sqrt(d.xp.divide(df / 2, d.apply(sampling.STANDARD_GAMMA, df / 2)))


@distribution(Check("lam must be from 0 to 9.2e18", lambda lam: outside(lam, 0, LARGEST_POISSON_MEAN)))
def poisson(d: Draw, lam: Any) -> Any:
    return d.cast(d.apply(sampling.POISSON, lam), INT64)


@distribution(not_negative("n"), Check("p must be in [0, 1]", lambda n, p: outside(p, 0, 1)), first=INT64)
def binomial(d: Draw, n: Any, p: Any) -> Any:
    chance = min(p, 1 - p) if type(p) is float else d.xp.fmin(p, 1 - p)
    single = type(n) is int and n == 1  # the sampler's search would end after this comparison
    rarer = d.variates(UNIFORM) >= 1 - chance if single else d.apply(sampling.BINOMIAL, n * 1.0, chance)
    rarer = d.cast(rarer, INT64)
    return d.xp.where(p > 0.5, n - rarer, rarer)


@distribution(
    Check("n must be positive", lambda n, p: (n <= 0) | (n != n)),
    Check("p must be in (0, 1]", lambda n, p: outside(p, 0, 1) | (p == 0)),
    Check("n is too large or p too small", lambda n, p: (1 - p) / p * (n + 10 * n**0.5) > LARGEST_POISSON_MEAN),
)
def negative_binomial(d: Draw, n: Any, p: Any) -> Any:
    return poisson.formula(d, d.xp.fmin(d.apply(sampling.STANDARD_GAMMA, n) * ((1 - p) / p), LARGEST_POISSON_MEAN))
