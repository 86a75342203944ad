"""Differences, derivatives and integrals of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BOOL
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import check_cast, common_dtype, weak_or_array
from ndfuse._numpy.elementwise.elementwise import where
from ndfuse._numpy.indexing.keys import along
from ndfuse._numpy.reductions.cumulative import cumsum
from ndfuse._numpy.reductions.reduction import sum

__all__ = ["diff", "ediff1d", "gradient", "trapezoid", "unwrap"]


def _end(value: Any, x: Array, axis: int) -> list[Array]:
    if value is None:
        return []
    end = operand(value)
    return [end if end.ndim else ops.broadcast_to(end, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))]


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """The differences of neighbours along an axis, taken `n` times, after `prepend` and `append` are joined on."""
    x, n = operand(a), shapes.as_integer(n, "diff", "the order")
    if n < 0:
        raise ArgumentError(f"diff: the order cannot be negative, but it is {n}")
    if n == 0:
        return a  # type: ignore[no-any-return]
    if not x.ndim:
        raise ShapeError("diff: the array must have at least one axis")
    axis = shapes.normalize_axis(axis, x.ndim, "diff")
    if prepend is not None or append is not None:
        x = ops.concatenate([*_end(prepend, x, axis), x, *_end(append, x, axis)], axis)
    for _ in range(n):
        later, earlier = along(x, axis, 1, None), along(x, axis, None, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@gated(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    """The differences of neighbours in the flattened array, with values joined on before and after."""
    x = ops.reshape(ary, -1)
    parts = [ops.reshape(part, -1) for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    for part in parts:
        check_cast(part.dtype, x.dtype, "same_kind", "ediff1d")
    return ops.concatenate([astype(part, x.dtype, copy=False) for part in parts])


def _turned_to_axis(vector: Array, axis: int, ndim: int) -> Array:
    return ops.reshape(vector, [vector.size if k == axis else 1 for k in range(ndim)])


def _steps(spacing: Any, f: Array, axis: int) -> Any:
    """One step, or the step between each pair of coordinates if they differ."""
    spacing = weak_or_array(spacing)
    if not isinstance(spacing, Array) or not spacing.ndim:
        return spacing
    if spacing.shape != (f.shape[axis],):
        raise ShapeError(f"gradient: coordinates of shape {spacing.shape} do not fit axis {axis} of shape {f.shape}")
    steps = diff(astype(spacing, dtypes.inexact_dtype(spacing.dtype), copy=False))
    return steps[0] if (steps == steps[0]).all() else _turned_to_axis(steps, axis, f.ndim)


def _even_slopes(f: Array, axis: int, step: Any, edge_order: int) -> list[Array]:
    inner = (along(f, axis, 2, None) - along(f, axis, None, -2)) / (2.0 * step)
    head = [along(f, axis, k, k + 1) for k in range(edge_order + 1)]
    tail = [along(f, axis, k, k + 1 or None) for k in range(-edge_order - 1, 0)]
    if edge_order == 1:
        return [(head[1] - head[0]) / step, inner, (tail[1] - tail[0]) / step]
    first = -1.5 / step * head[0] + 2.0 / step * head[1] + -0.5 / step * head[2]
    return [first, inner, 0.5 / step * tail[0] + -2.0 / step * tail[1] + 1.5 / step * tail[2]]


def _uneven_slopes(f: Array, axis: int, steps: Array, edge_order: int) -> list[Array]:
    """The slopes of the parabola through three neighbours, whose steps are `g` and `h`."""
    g, h = along(steps, axis, None, -1), along(steps, axis, 1, None)
    left, middle, right = along(f, axis, None, -2), along(f, axis, 1, -1), along(f, axis, 2, None)
    inner = -h / (g * (g + h)) * left + (h - g) / (g * h) * middle + g / (h * (g + h)) * right
    if edge_order == 1:
        at_left = at_right = diff(f, axis=axis) / steps
    else:
        at_left = -(2 * g + h) / (g * (g + h)) * left + (g + h) / (g * h) * middle - g / (h * (g + h)) * right
        at_right = h / (g * (g + h)) * left - (g + h) / (g * h) * middle + (2 * h + g) / (h * (g + h)) * right
    return [along(at_left, axis, 0, 1), inner, along(at_right, axis, -1, None)]


@gated(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Central differences along each axis, one-sided at the ends: an array for one axis, and a tuple for several.

    The other arguments give one step for all axes, or for each axis a step or the coordinates.
    """
    x = operand(f)
    x = astype(x, dtypes.inexact_dtype(x.dtype), copy=False)
    axes = shapes.normalize_axes(axis, x.ndim, "gradient")
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not operand(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise DTypeError(f"gradient: {len(varargs)} spacings do not fit {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ArgumentError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    results = []
    for k, spacing in zip(axes, spacings, strict=True):
        if x.shape[k] <= edge_order:
            raise ShapeError(f"gradient: axis {k} of shape {x.shape} needs at least {edge_order + 1} elements")
        steps = _steps(spacing, x, k)
        slopes = _uneven_slopes if getattr(steps, "ndim", 0) else _even_slopes
        results.append(ops.concatenate([astype(part, x.dtype) for part in slopes(x, k, steps, edge_order)], k))
    return results[0] if len(results) == 1 else tuple(results)


@gated(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    """The integral along an axis by the trapezoidal rule, over the points `x` or at steps of `dx`."""
    y = operand(y)
    k = shapes.normalize_axis(axis, y.ndim, "trapezoid")
    if x is not None:
        x = operand(x)
        dx = _turned_to_axis(diff(x), k, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return sum(weak_or_array(dx) * (along(y, k, 1, None) + along(y, k, None, -1)) / 2.0, axis)


@gated(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Array:
    """The phases, moved by whole periods so that no jump along an axis exceeds `discont` and half a period."""
    x, period = operand(p), weak_or_array(period)
    jumps = diff(x, axis=axis)
    axis, dtype = axis % x.ndim, common_dtype([jumps, period])
    half = period // 2 if dtypes.is_integer(dtype) else period / 2
    wrapped = (jumps + half) % period - half
    # A rise of exactly half a period stays a rise.
    wrapped = where((wrapped == -half) & (jumps > 0) & (2 * half == period), half, wrapped)
    shifts = cumsum(where(abs(jumps) < (period / 2 if discont is None else discont), 0, wrapped - jumps), axis)
    return ops.concatenate(
        [astype(part, dtype) for part in (along(x, axis, 0, 1), along(x, axis, 1, None) + shifts)], axis
    )
