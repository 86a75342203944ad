"""Distributions of vectors. The result has the shape of `size`, and then one more axis."""

from __future__ import annotations

import warnings
from typing import Any, cast

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import shapes
from ndfuse._core.dtypes import FLOAT64, INT64
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.loading import LazyModule
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse.random import _formulas as formulas
from ndfuse.random import _probabilities as probabilities
from ndfuse.random._dispatch import follows_numpy, from_twin, sample
from ndfuse.random._parameters import result_shape
from ndfuse.random._source import Source

_INVALID = "multivariate_normal: cov is not symmetric and positive semidefinite (check_valid='ignore' allows that)"
_USER_LEVEL = 7  # the frames from the warning up to the caller of the generator's method

linalg = LazyModule("ndfuse.linalg")


def _vectors(size: Any, model: Array, call: str, what: str) -> Shape:
    if model.ndim != 1:
        raise ShapeError(f"{call}: {what} must be 1-d, but has shape {model.shape}")
    return (*result_shape(size, (), call), len(model))


def dirichlet(source: Source, alpha: Any, size: Any) -> Any:
    alpha = ops.asarray(alpha, FLOAT64)
    shape = _vectors(size, alpha, "dirichlet", "alpha")
    return sample(source, formulas.dirichlet, shape, (alpha,)) if alpha.size else ops.zeros(shape)


def multinomial(source: Source, n: Any, pvals: Any, size: Any) -> Array:
    pvals = probabilities.for_multinomial(pvals, keep_float32=follows_numpy(source))
    if follows_numpy(source):
        return cast(Array, from_twin(source, "multinomial", (n, pvals, size)))
    n = ops.asarray(n)
    shape = result_shape(size, (n.shape, pvals.shape[:-1]), "multinomial")
    operands = (n if n.ndim else ops.astype(n, INT64), pvals)
    return source._seeded("multinomial", operands, (*shape, pvals.shape[-1]), INT64, size=shape)


def multivariate_hypergeometric(source: Source, colors: Any, nsample: Any, size: Any, method: str) -> Array:
    call, colors = "multivariate_hypergeometric", ops.asarray(colors)
    shape = _vectors(size, colors, call, "colors")
    return source._seeded(call, (colors, nsample), shape, INT64, size=shape[:-1], method=method)


def _factor(cov: Array, method: str, check: str, tolerance: float) -> Any:
    """A matrix whose product with its transpose is `cov`."""
    if method == "cholesky":
        return linalg.cholesky(cov)
    values, vectors = linalg.eigh(cov)
    factor = (vectors * ops.sqrt(ops.abs(values))) @ vectors.T  # the same for any signs that LAPACK gives the vectors
    if check != "ignore":
        _check_covariance(ops.isclose(factor @ factor.T, cov, rtol=tolerance, atol=tolerance).all(), check)
    return factor


def _check_covariance(is_valid: Array, check: str) -> None:
    """A traced function has no way to warn, so there it raises."""
    recorders = current_mode().recorders
    if check == "raise" or any(x.abstract for x in recorders):
        require(is_valid, ArgumentError, _INVALID)
    elif not recorders:
        _warn_unless(is_valid)
    else:
        from ndfuse._transforms.compile.callback import callback  # slow to load, and loaded already under compile

        callback(_warn_unless, is_valid)


def _warn_unless(is_valid: Any) -> None:
    if not is_valid:
        warnings.warn(_INVALID, RuntimeWarning, stacklevel=_USER_LEVEL)


def multivariate_normal(source: Source, mean: Any, cov: Any, size: Any, check: str, tol: float, method: str) -> Any:
    call = "multivariate_normal"
    if method not in ("svd", "eigh", "cholesky"):
        raise ArgumentError(f"{call}: method must be 'svd', 'eigh' or 'cholesky', not {method!r}")
    if check not in ("warn", "raise", "ignore"):
        raise ArgumentError(f"{call}: check_valid must be 'warn', 'raise' or 'ignore', not {check!r}")
    mean, cov = ops.asarray(mean), ops.asarray(cov)
    if "c" in (mean.dtype.kind, cov.dtype.kind):
        raise DTypeError(f"{call}: mean and cov must not be complex")
    shape = shapes.checked_size(_vectors(size, mean, call, "mean"), call)
    if cov.shape != mean.shape * 2:
        raise ShapeError(f"{call}: cov must have shape {mean.shape * 2} to suit the mean, but has shape {cov.shape}")
    factor = _factor(ops.astype(cov, FLOAT64), method, check, tol)
    return sample(source, formulas.standard_normal, shape) @ factor.T + mean
