"""Values between the samples of an evenly spaced grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import add, and_
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.arguments import one_of
from ndfuse._core.dtypes import FLOAT32, FLOAT64, INT32, INT64
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise import blending
from ndfuse._numpy.elementwise.broadcasting import promote
from ndfuse._numpy.indexing.keys import along

_WEIGHTS: dict[str, Callable[[Array], list[Array]]] = {
    "linear": blending.linear,
    "cosine": blending.cosine,
    "cubic": blending.lagrange,
    "cubic_spline": blending.catmull_rom,
}
_SHIFTS = {"nearest": 0.5, "lower": 0.0}
_PLANAR_NAMES = {"bilinear": "linear", "bicubic": "cubic", "bicubic_spline": "cubic_spline"}


def _extrapolated(values: Array, axis: int) -> Array:
    """One more sample at each end, on the parabola through the three nearest, or the line through two."""

    def before(side: Array) -> Array:
        first, second, third = (along(side, axis, k, k + 1) for k in range(3))
        return 3 * (first - second) + third if third.size else 2 * first - second

    result: Array = ops.concatenate([before(values), values, before(ops.flip(values, axis))], axis)
    return result


def _weighted(table: Array, axis: int, index: Array, stencils: Sequence[tuple[int, list[Array]]]) -> Array:
    """The sum over the samples from `index` on, with a stride and weights for each interpolated axis."""
    if not stencils:
        taken: Array = ops.take(table, index, axis, mode="clip")
        return taken
    (stride, weights), *rest = stencils
    return reduce(add, (w * _weighted(table, axis, index + k * stride, rest) for k, w in enumerate(weights)))


def _interpolated(
    values: Array, points: Sequence[Array], axes: tuple[int, ...], method: Any, fill_value: Any, call: str
) -> Array:
    """`points` are in units of samples, and have one shape, which takes the place of the axes."""
    one_of([*_SHIFTS, *_WEIGHTS], method, call, "the method")
    lengths, first = [values.shape[axis] for axis in axes], min(axes)
    if not all(lengths):
        raise ShapeError(f"{call}: values of shape {values.shape} have no samples to interpolate")
    dtype = values.dtype if dtypes.is_inexact(values.dtype) else promote([x.dtype for x in points])
    wide, trailing = dtypes.compute_dtype(dtype), (..., *[None] * (values.ndim - len(axes) - first))
    is_inside = reduce(and_, [(x >= 0) & (x <= n - 1) for x, n in zip(points, lengths, strict=True)])
    values = ops.moveaxis(ops.astype(values, wide, copy=False), axes, range(first, first + len(axes)))
    index: Any = 0
    index_dtype = INT32 if prod(n + 2 for n in lengths) < 2**31 else INT64
    stencils: list[tuple[int, list[Array]]] = []
    for axis, (x, n) in enumerate(zip(points, lengths, strict=True), first):
        x, weights = ops.where(is_inside, x, 0), []
        if method in _SHIFTS or n == 1:
            low = ops.floor(x + _SHIFTS.get(method, 0.0))
        else:
            low = ops.minimum(ops.floor(x), n - 2)
            weights = _WEIGHTS[method](ops.astype(x - low, dtypes.real_dtype(wide))[trailing])
            values = _extrapolated(values, axis) if len(weights) > 2 else values
        index = index * values.shape[axis] + ops.astype(low, index_dtype)
        stencils = [(stride * values.shape[axis], others) for stride, others in stencils]
        stencils += [(1, weights)] if weights else []
    before, merged, after = values.shape[:first], values.shape[first:][: len(axes)], values.shape[first + len(axes) :]
    found = _weighted(ops.reshape(values, (*before, prod(merged), *after)), first, index, stencils)
    result: Array = ops.astype(ops.where(is_inside[trailing], found, fill_value), dtype, copy=False)
    return result


def _in_samples(positions: Any, start: Any, step: Any, call: str) -> Array:
    x = operand(positions)
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"{call}: positions must be real, not {x.dtype}")
    if not isinstance(step, Array) and step == 0:
        raise ArgumentError(f"{call}: the grid's step cannot be 0")
    x = ops.astype(x, promote([x.dtype, FLOAT32]) if dtypes.is_floating(x.dtype) else FLOAT64, copy=False)
    result: Array = (x - start) / step
    return result


def interp1d(
    values: Any,
    positions: Any,
    method: str = "linear",
    *,
    axis: int = -1,
    start: Any = 0,
    step: Any = 1,
    fill_value: Any = 0,
) -> Array:
    """The values at `positions`, where sample `k` lies at `start + k * step`, and `fill_value` off the grid.

    The method is "nearest", "lower", "linear", "cosine", "cubic" (Lagrange) or "cubic_spline" (Catmull-Rom).
    The axes of `positions` take the place of `axis`.
    """
    call, values = "signal.interp1d", operand(values)
    axes = (shapes.normalize_axis(axis, values.ndim, call),)
    return _interpolated(values, [_in_samples(positions, start, step, call)], axes, method, fill_value, call)


def _pair(setting: Any, name: str, call: str) -> Sequence[Any]:
    pair = setting if isinstance(setting, tuple | list) else (setting, setting)
    if len(pair) != 2:
        raise ArgumentError(f"{call}: {name} must be a number or a pair, not {setting!r}")
    return pair


def interp2d(
    values: Any,
    rows: Any,
    columns: Any,
    method: str = "linear",
    *,
    axes: tuple[int, int] = (-2, -1),
    start: Any = 0,
    step: Any = 1,
    fill_value: Any = 0,
) -> Array:
    """`interp1d` over two axes at once, at the points `(rows, columns)`, which broadcast.

    `start` and `step` may be pairs. The methods also go by "bilinear", "bicubic" and "bicubic_spline".
    """
    call, values = "signal.interp2d", operand(values)
    chosen = tuple(shapes.normalize_axis(axis, values.ndim, call) for axis in shapes.as_integers(axes, call, "an axis"))
    if len(chosen) != 2 or chosen[0] == chosen[1]:
        raise ArgumentError(f"{call}: axes must be two different axes, not {axes}")
    grids = zip((rows, columns), _pair(start, "start", call), _pair(step, "step", call), strict=True)
    points = [_in_samples(*grid, call) for grid in grids]
    shape = shapes.broadcast([x.shape for x in points], call)
    points = [ops.broadcast_to(x, shape) for x in points]
    return _interpolated(values, points, chosen, _PLANAR_NAMES.get(str(method), method), fill_value, call)
