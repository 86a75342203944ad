"""Folds within runs of equal neighbouring keys."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import shapes
from ndfuse._core.dtypes import BOOL, HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._ir.primitives.reduction import IDENTITIES
from ndfuse._numpy.calls.library import find_positions
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.elementwise import add, logical_and, logical_or, maximum, minimum, multiply, where
from ndfuse._numpy.elementwise.ufunc import ufunc
from ndfuse._numpy.elementwise.ufunc_methods import fold_dtype
from ndfuse._numpy.reductions.nan_functions import without_nan

__all__ = ["reduce_by_key", "scan_by_key"]

_OPERATIONS = {
    "sum": add,
    "prod": multiply,
    "min": minimum,
    "max": maximum,
    "all": logical_and,
    "any": logical_or,
    "count": add,
}
_OPERATIONS |= {function.__name__: function for function in _OPERATIONS.values()}


def _prepared(values: Any, op: Any, nan: Any, call: str) -> tuple[Array, ufunc[Array]]:
    name = getattr(op, "__name__", op)
    if name not in _OPERATIONS:
        raise ArgumentError(f"{call}: op must be one of {', '.join(_OPERATIONS)}, or such a ufunc, not {op!r}")
    x = operand(values) if nan is None else without_nan(values, nan)
    return astype(x, BOOL) if name == "count" else x, _OPERATIONS[name]


def _run_heads(keys: Array, axis: int) -> Array:
    """Where a key differs from the one before it, or there is none."""
    places = ops.reshape(ops.arange(keys.shape[axis]), [n if k == axis else 1 for k, n in enumerate(keys.shape)])
    return (keys != ops.roll(keys, 1, axis)) | (places == 0)


def reduce_by_key(keys: Any, values: Any, op: Any = "sum", axis: int = -1, *, nan: Any = None) -> tuple[Array, Array]:
    """The key of each run of equal neighbouring keys, and the fold of the run's values along an axis.

    `op` is "sum", "prod", "min", "max", "all", "any", "count" (of the values that are not zero), or the ufunc that
    does one of them. `nan`, if given, stands in for each NaN.
    """
    call, keys = "reduce_by_key", operand(keys)
    x, function = _prepared(values, op, nan, call)
    axis = shapes.normalize_axis(axis, x.ndim, call)
    if keys.shape != (x.shape[axis],):
        raise ShapeError(f"{call}: keys of shape {keys.shape} do not fit axis {axis} of values of shape {x.shape}")
    (starts,) = ops.nonzero(_run_heads(keys, 0))
    return keys[starts], function.reduceat(x, starts, axis)


def _farthest(distances: HostArray) -> list[HostArray]:
    return [np.asarray(distances.max(initial=0))]


def scan_by_key(keys: Any, values: Any, op: Any = "sum", axis: int = -1, *, inclusive: bool = True) -> Array:
    """The running fold along an axis, begun anew at each change of key. `op` is as for `reduce_by_key`.

    The keys have the shape of the values, or the length of the axis. Unless `inclusive`, each result leaves out its
    own element, and a run begins with the fold's identity.
    """
    call, keys = "scan_by_key", operand(keys)
    x, function = _prepared(values, op, None, call)
    axis = shapes.normalize_axis(axis, x.ndim, call)
    lane = [n if k == axis else 1 for k, n in enumerate(x.shape)]
    if keys.shape not in (x.shape, (x.shape[axis],)):
        raise ShapeError(f"{call}: keys of shape {keys.shape} do not fit axis {axis} of values of shape {x.shape}")
    places = ops.reshape(ops.arange(x.shape[axis]), lane)
    heads = _run_heads(keys if keys.shape == x.shape else ops.reshape(keys, lane), axis)
    distances = places - maximum.accumulate(where(heads, places, 0), axis)
    (farthest,) = find_positions(call, _farthest, distances)
    x = astype(x, fold_dtype(function, x, None, None, call))
    # Each pass doubles the number of earlier elements that a result covers.
    for reach in (2**step for step in range(int(farthest).bit_length())):
        x = where(distances >= reach, function(ops.roll(x, reach, axis), x), x)
    if inclusive:
        return x
    assert function.combiner is not None
    return where(heads, astype(IDENTITIES[function.combiner](x.dtype), x.dtype), ops.roll(x, 1, axis))
