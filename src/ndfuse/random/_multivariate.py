"""Distributions of vectors. The result has the shape of `size`, and then one more axis."""

from __future__ import annotations

from typing import Any

from ndfuse import _ops as ops
from ndfuse import linalg
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.dtypes import FLOAT64, INT64
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.shapes import Shape
from ndfuse.random import _formulas as formulas
from ndfuse.random._parameters import result_shape
from ndfuse.random._source import Source


def _vectors(size: Any, model: Array, call: str, what: str) -> Shape:
    if model.ndim != 1:
        raise ShapeError(f"{call}: {what} must be 1-d, but has shape {model.shape}")
    return (*result_shape(size, (), call), len(model))


def dirichlet(source: Source, alpha: Any, size: Any) -> Any:
    alpha = ops.asarray(alpha, FLOAT64)
    shape = _vectors(size, alpha, "dirichlet", "alpha")
    return source._sample(formulas.dirichlet, shape, (alpha,)) if alpha.size else ops.zeros(shape)


def multinomial(source: Source, n: Any, pvals: Any, size: Any) -> Array:
    n, pvals = ops.asarray(n), ops.asarray(pvals, FLOAT64)
    if not pvals.ndim or not pvals.shape[-1]:
        raise ShapeError(f"multinomial: pvals needs a last axis with entries, but has shape {pvals.shape}")
    shape = result_shape(size, (n.shape, pvals.shape[:-1]), "multinomial")
    operands = (n if n.ndim else ops.astype(n, INT64), pvals)
    return source._seeded("multinomial", operands, (*shape, pvals.shape[-1]), INT64, size=shape)


def multivariate_hypergeometric(source: Source, colors: Any, nsample: Any, size: Any, method: str) -> Array:
    call, colors = "multivariate_hypergeometric", ops.asarray(colors)
    shape = _vectors(size, colors, call, "colors")
    return source._seeded(call, (colors, nsample), shape, INT64, size=shape[:-1], method=method)


def _factor(cov: Array, method: str, tolerance: float | None) -> Any:
    """A matrix whose product with its transpose is `cov`."""
    if method == "cholesky":
        return linalg.cholesky(cov)
    values, vectors = linalg.eigh(cov)
    factor = (vectors * ops.sqrt(ops.abs(values))) @ vectors.T  # the same for any signs that LAPACK gives the vectors
    if tolerance is not None and not ops.allclose(factor @ factor.T, cov, rtol=tolerance, atol=tolerance):
        raise ArgumentError("multivariate_normal: cov is not symmetric and positive semidefinite")
    return factor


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
    factor = _factor(ops.astype(cov, FLOAT64), method, tol if check == "raise" else None)
    return source._sample(formulas.standard_normal, shape) @ factor.T + mean
