"""Weighted means, covariance and correlation."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import FLOAT64
from ndfuse._core.errors import ArgumentError, DTypeError, MismatchError, ShapeError, ZeroWeightError
from ndfuse._core.layout import inverse_order
from ndfuse._ir.primitives.complex_parts import IMAG, REAL
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import applied, from_parts, promote, scalar_if_0d
from ndfuse._numpy.elementwise.composed import clip
from ndfuse._numpy.elementwise.elementwise import maximum, multiply, rint, sqrt
from ndfuse._numpy.products.products import conjugated
from ndfuse._numpy.reductions.folding import folded_count
from ndfuse._numpy.reductions.reduction import mean, sum

__all__ = ["average", "corrcoef", "cov"]


def aligned_weights(weights: Any, x: Array, axis: Any, call: str) -> Array:
    """Weights that have the array's shape, or that of the given axes, in a shape that broadcasts to the array's."""
    weights = operand(weights)
    if weights.shape == x.shape:
        return operand(weights)
    if axis is None:
        raise DTypeError(
            f"{call}: axis must be given, as the shapes {x.shape} and, of the weights, {weights.shape} differ"
        )
    axes = shapes.normalize_axes(axis, x.ndim, call)
    if weights.shape != tuple(x.shape[k] for k in axes):
        raise ShapeError(f"{call}: weights of shape {weights.shape} do not fit the axes {axes} of shape {x.shape}")
    return ops.reshape(
        ops.transpose(weights, inverse_order(axes)), [n if k in axes else 1 for k, n in enumerate(x.shape)]
    )


def weighted_mean(x: Array, weights: Any, axis: Any, keepdims: bool, call: str) -> tuple[Array, Array]:
    """The mean, and the sum of the weights, which broadcasts to it."""
    weights = aligned_weights(weights, x, axis, call)
    dtype = promote([x.dtype, weights.dtype] if dtypes.is_inexact(x.dtype) else [FLOAT64, weights.dtype])
    total = sum(weights, axis, dtype, keepdims=keepdims)
    require(total.all(), ZeroWeightError, f"{call}: the weights add up to zero")
    return sum(multiply(x, weights, dtype=dtype), axis, keepdims=keepdims) / total, total


@gated(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    """The weighted mean over some axes, or all. With `returned`, also the sum of the weights."""
    x = operand(a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        return (result, scalar_if_0d(ops.full_like(result, folded_count(x, axis, "average")))) if returned else result
    result, total = weighted_mean(x, weights, axis, keepdims, "average")
    return (result, scalar_if_0d(ops.copy(ops.broadcast_to(total, result.shape)))) if returned else result


def _variables(data: Array, rowvar: bool, call: str) -> Array:
    """A row for each variable."""
    if data.ndim > 2:
        raise ShapeError(f"{call}: the data must have at most two axes, but their shape is {data.shape}")
    return ops.reshape(data, (1, data.size)) if data.ndim < 2 else data if rowvar else data.T


def _observation_weights(weights: Any, count: int, name: str) -> Array:
    weights = astype(weights, FLOAT64)
    if weights.shape != (count,):
        raise MismatchError(
            f"cov: {name} must have one entry for each of {count} observations, not shape {weights.shape}"
        )
    require(~(weights < 0).any(), ArgumentError, f"cov: {name} cannot be negative")
    if name == "fweights":
        require((weights == rint(weights)).all(), DTypeError, "cov: fweights must be whole numbers")
    return operand(weights)


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    """The covariance matrix of the variables in `m` and `y`: their rows, or without `rowvar` their columns.

    `fweights` counts how often each observation was made, and `aweights` says how reliable it is.
    """
    if ddof is not None and ddof != int(ddof):
        raise ArgumentError(f"cov: ddof must be a whole number, not {ddof}")
    ddof = int(not bias) if ddof is None else int(ddof)
    parts = [_variables(operand(part), rowvar, "cov") for part in (m, y) if part is not None]
    dtype = promote([FLOAT64, *(part.dtype for part in parts)]) if dtype is None else dtypes.as_dtype(dtype)
    data = ops.concatenate([astype(part, dtype, copy=False) for part in parts])
    count = data.shape[1]
    if fweights is None and aweights is None:
        data = data - mean(data, 1, keepdims=True)
        products, freedom = data @ conjugated(data).T, count - ddof
    else:
        reliability = 1.0 if aweights is None else _observation_weights(aweights, count, "aweights")
        weights = reliability * (1.0 if fweights is None else _observation_weights(fweights, count, "fweights"))
        centre, total = weighted_mean(data, weights, 1, True, "cov")
        data, total = astype(data - centre, dtype, copy=False), applied(REAL, total)
        products, freedom = data @ conjugated(data * weights).T, total - ddof * sum(weights * reliability) / total
    return ops.squeeze(products * astype(1 / maximum(freedom, 0.0), dtypes.real_dtype(products.dtype)))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    """The matrix of Pearson's correlation coefficients of the variables, which are laid out as for `cov`."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = sqrt(applied(REAL, ops.diagonal(covariance)))
    ratios = covariance / spread[:, None] / spread
    if dtypes.is_complex(ratios.dtype):
        return from_parts(*(clip(applied(part, ratios), -1, 1) for part in (REAL, IMAG)))
    return clip(ratios, -1, 1)
