"""Special functions, with the names and dtypes of `scipy.special`. All of them fuse, and take real numbers only."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BFLOAT16, FLOAT32, FLOAT64
from ndfuse._core.errors import DTypeError
from ndfuse._ir.primitives import special as primitives
from ndfuse._numpy.calls.entry import install
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import applied, common_dtype, deliver, scalar_if_0d, typed, weak_or_array
from ndfuse._numpy.elementwise.surrogates import with_derivative_of

__all__ = [
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "factorial",
    "gamma",
    "gammaln",
    "ieee_remainder",
    "log_softmax",
    "logit",
    "logsumexp",
    "softmax",
    "xlogy",
]


def _in_scipy(name: str) -> Callable[..., Any]:
    """SciPy's function, whose module is imported only when it is needed."""
    return lambda *args, **kwargs: getattr(import_module("scipy.special"), name)(*args, **kwargs)


# These keep an operand's mask or labels, as NumPy's ufuncs do, so they get the calls that have one.
_SCIPY_UFUNCS = SimpleNamespace(
    **{name: _in_scipy(name) for name in ("erf", "erfc", "erfinv", "expit", "gamma", "gammaln", "logit", "xlogy")}
)


def _reals(call: str, *arguments: Any, keep_float16: bool = False) -> list[Array]:
    """The arguments in one dtype: float32 and bfloat16 stay as they are, and any other becomes float64."""
    operands = [weak_or_array(x) for x in arguments]
    dtype = common_dtype(operands)
    if dtypes.is_complex(dtype):
        raise DTypeError(f"special.{call} is not defined for {dtype}")
    kept = dtypes.FLOATING if keep_float16 else (FLOAT32, BFLOAT16)
    return [typed(x, dtype if dtype in kept else FLOAT64, call) for x in operands]


def _result(value: Array, out: Any, call: str) -> Array:
    return deliver(scalar_if_0d(value), out, call, broadcasts=True)


def erf(x: Any, /, out: Any = None) -> Array:
    """The error function."""
    return _result(applied(primitives.ERF, *_reals("erf", x)), out, "erf")


def erfc(x: Any, /, out: Any = None) -> Array:
    """`1 - erf(x)`, without the cancellation."""
    return _result(applied(primitives.ERFC, *_reals("erfc", x)), out, "erfc")


def erfinv(y: Any, /, out: Any = None) -> Array:
    """The inverse of `erf`. As in SciPy, it alone gives float32 for every narrower dtype."""
    y = operand(y)
    y = astype(y, FLOAT32) if y.itemsize < 4 and y.dtype != BFLOAT16 else y
    return _result(applied(primitives.ERFINV, *_reals("erfinv", y)), out, "erfinv")


def expit(x: Any, /, out: Any = None) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return _result(applied(primitives.EXPIT, *_reals("expit", x)), out, "expit")


def gamma(x: Any, /, out: Any = None) -> Array:
    """The gamma function."""
    return _result(applied(primitives.GAMMA, *_reals("gamma", x)), out, "gamma")


def gammaln(x: Any, /, out: Any = None) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return _result(applied(primitives.GAMMALN, *_reals("gammaln", x)), out, "gammaln")


def factorial(n: Any) -> Array:
    """`gamma(n + 1)`, which is a whole number where `n` is."""
    (x,) = _reals("factorial", n)
    value = gamma(x + 1)
    return scalar_if_0d(with_derivative_of(ops.where(x == ops.rint(x), ops.rint(value), value), lambda: value))


def logit(x: Any, /, out: Any = None) -> Array:
    """The inverse of `expit`, `log(x / (1 - x))`."""
    (p,) = _reals("logit", x)
    # Near a half the ratio is near 1, so its logarithm needs the difference, which `2 * p - 1` gives exactly.
    return _result(ops.where(p < 0.25, ops.log(p / (1 - p)), ops.log1p((2 * p - 1) / (1 - p))), out, "logit")


def xlogy(x: Any, y: Any, /, out: Any = None) -> Array:
    """`x * log(y)`, which is 0 where `x` is 0 and `y` is not NaN."""
    x, y = _reals("xlogy", x, y)
    product = x * ops.log(y)
    value = ops.where((x == 0) & ~ops.isnan(y), 0, product)
    return _result(with_derivative_of(value, lambda: ops.where(y > 0, product, value)), out, "xlogy")


def ieee_remainder(x: Any, y: Any, /, out: Any = None) -> Array:
    """`x - n * y` exactly, for the whole number `n` nearest to `x / y`, with ties to even: `math.remainder`."""
    x, y = _reals("ieee_remainder", x, y)
    size = abs(y)
    # What is left of twice the divisor shows whether the quotient is odd. If that overflows, `x` is what is left.
    rest = ops.fmod(abs(x), size + size)
    odd = rest >= size
    rest = ops.where(odd, rest - size, rest)
    rest = ops.where((rest > size - rest) | (rest == size - rest) & odd, rest - size, rest)
    return _result(ops.where(ops.signbit(x), -rest, rest), out, "ieee_remainder")


def _finite_peak(x: Array, axis: Any) -> Array:
    """What to subtract so that no exponential overflows."""
    peak = ops.max(x, axis, keepdims=True, initial=None if x.size else -np.inf)
    return ops.where(ops.isfinite(peak), peak, 0)


def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    """`log(sum(b * exp(a)))` without overflow. With `return_sign`, the logarithm of the magnitude, and the sign."""
    x, *weights = _reals("logsumexp", *((a,) if b is None else (a, b)), keep_float16=True)
    x = ops.where(weights[0] == 0, -np.inf, x) if weights else x
    peak = _finite_peak(x, axis)
    if weights:
        total = ops.sum(weights[0] * ops.exp(x - peak), axis, keepdims=keepdims)
        logarithm, sign = ops.log(abs(total) if return_sign else total), ops.sign(total)
    else:
        # One of the largest terms, which are 1, is left out of the sum so that it cannot swamp the others.
        excess = ops.sum(ops.exp(x - peak) - (x == peak), axis, keepdims=keepdims)
        excess = excess + (ops.sum(x == peak, axis, x.dtype, keepdims=keepdims) - 1)
        logarithm, sign = ops.log1p(excess), ops.sign(excess + 1)
    result = logarithm + ops.reshape(peak, logarithm.shape)
    return (result, sign) if return_sign else result


def softmax(x: Any, axis: Any = None) -> Array:
    """`exp(x)`, scaled so that it adds up to 1 over some axes, or all."""
    (x,) = _reals("softmax", x, keep_float16=True)
    powers = ops.exp(x - ops.max(x, axis, keepdims=True))
    return powers / ops.sum(powers, axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    (scores,) = _reals("log_softmax", x, keep_float16=True)
    shifted = scores - _finite_peak(scores, axis)
    return shifted - ops.log(ops.sum(ops.exp(shifted), axis, keepdims=True))


install(sys.modules[__name__], __name__, _SCIPY_UFUNCS)
