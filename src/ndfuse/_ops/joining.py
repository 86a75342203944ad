"""New arrays made of pieces of others. A kernel that reads one reads the pieces, so they cost no copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._graph import nodes
from ndfuse._graph.bind import bind
from ndfuse._graph.primitives.movement import ROLL
from ndfuse._ops.broadcasting import common_dtype, deliver
from ndfuse._ops.conversion import operand
from ndfuse._ops.shortcut import shortcut
from ndfuse._ops.views import expand_dims, reshape

__all__ = ["concat", "concatenate", "roll", "stack"]


@shortcut(np.concatenate)
def concatenate(arrays: Any, /, axis: int | None = 0, out: Any = None, *, dtype: Any = None) -> Array:
    """The arrays end to end along an axis, or flattened if it is None."""
    parts = [operand(x) if axis is not None else reshape(x, -1) for x in arrays]
    if not parts:
        raise ArgumentError("concatenate: need at least one array")
    first = parts[0].shape
    if not first:
        raise ShapeError("concatenate: 0-d arrays cannot be concatenated")
    k = shapes.normalize_axis(axis or 0, len(first), "concatenate")
    for number, x in enumerate(parts):
        if x.ndim != len(first) or x.shape[:k] != first[:k] or x.shape[k + 1 :] != first[k + 1 :]:
            raise ShapeError(
                f"concatenate: along axis {k}, array 0 of shape {first} does not fit array {number} of shape {x.shape}"
            )
    dtype = common_dtype(parts) if dtype is None else dtypes.as_dtype(dtype)
    return deliver(from_node(nodes.concat([nodes.cast(to_node(x), dtype) for x in parts], k)), out, "concatenate")


concat = concatenate


@shortcut(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Array:
    """Arrays of one shape, side by side along a new axis."""
    parts = [operand(x) for x in arrays]
    if len(found := list(dict.fromkeys(x.shape for x in parts))) > 1:
        raise ShapeError(f"stack: all arrays must have the same shape, but there are {found[0]} and {found[1]}")
    return concatenate([expand_dims(x, axis) for x in parts], axis, out, dtype=dtype)


@shortcut(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    """The elements moved along axes, with those that pass the end coming back at the start."""
    x = operand(a)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    amounts, axes = shapes.as_integers(shift, "roll", "a shift"), shapes.as_integers(axis, "roll", "an axis")
    (count,) = shapes.broadcast([(len(amounts),), (len(axes),)], "roll")
    node = to_node(x)
    for number in range(count):
        k = shapes.normalize_axis(axes[number % len(axes)], x.ndim, "roll")
        if x.size and (amount := amounts[number % len(amounts)] % x.shape[k]):
            node = bind(ROLL, (node,), k, amount)
    return from_node(node, scalar=False)
