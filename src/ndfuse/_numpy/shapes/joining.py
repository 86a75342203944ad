"""New arrays made of pieces of others. A kernel that reads one reads the pieces, so they cost no copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array import direct_calls
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._array.demands import evaluate_collected
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.layout import Layout
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.primitives.movement import ROLL
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import array, asarray, axis_order, kept_order, operand
from ndfuse._numpy.elementwise.broadcasting import (
    can_cast,
    check_casting,
    common_dtype,
    deliver,
    destination,
    weak_or_array,
    wrapped,
)
from ndfuse._numpy.shapes.views import atleast_1d, atleast_2d, atleast_3d, expand_dims, ravel, reshape

__all__ = [
    "append",
    "block",
    "column_stack",
    "concat",
    "concatenate",
    "dstack",
    "hstack",
    "roll",
    "row_stack",
    "stack",
    "vstack",
]


def _items(arrays: Any, call: str) -> list[Any]:
    """The arrays to join, with a loop's many small results evaluated while they are still themselves, and not views."""
    if not hasattr(arrays, "__getitem__") or isinstance(arrays, dict):
        raise DTypeError(f"{call}: the arrays must be in a sequence, such as a list, not a {type(arrays).__name__}")
    items = list(arrays)
    evaluate_collected([x for x in items if isinstance(x, Array)])
    return items


def _joined(
    parts: list[Array], axis: Any, call: str, out: Any = None, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if not parts:
        raise ArgumentError(f"{call}: need at least one array")
    check_casting(casting, call)
    first = parts[0].shape
    if not first:
        raise ShapeError(f"{call}: 0-d arrays cannot be concatenated")
    k = shapes.normalize_axis(axis, len(first), call)
    for number, x in enumerate(parts):
        if x.ndim != len(first) or x.shape[:k] != first[:k] or x.shape[k + 1 :] != first[k + 1 :]:
            raise ShapeError(
                f"{call}: along axis {k}, array 0 of shape {first} does not fit array {number} of shape {x.shape}"
            )
    if out is not None:
        if dtype is not None:
            raise DTypeError(f"{call}: give either out or dtype, not both")
        dtype = destination(out, call).dtype
    dtype = common_dtype(parts) if dtype is None else dtypes.as_dtype(dtype)
    for source in {x.dtype for x in parts}:
        if not can_cast(source, dtype, casting):
            raise DTypeError(f"{call}: cannot cast from {source} to {dtype} under the rule {casting!r}")
    layouts = [layout_of(x) for x in parts]
    order = axis_order(list(dict.fromkeys(layouts)), "K", call)
    for source in {x.dtype for x in parts}:
        dtypes.warn_of_cast(source, dtype)
    pieces = [nodes.cast(to_node(x, _in_order(layout, order)), dtype) for x, layout in zip(parts, layouts, strict=True)]
    return deliver(from_node(nodes.concat(pieces, order.index(k) if order else k), order), out, call)


def _in_order(layout: Layout, order: tuple[int, ...] | None) -> Layout:
    return layout.permuted(order) if order else layout


@gated(np.concatenate, direct=direct_calls.Join())
def concatenate(
    arrays: Any, /, axis: int | None = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    """The arrays end to end along an axis, or flattened if it is None."""
    arrays = _items(arrays, "concatenate")
    if axis is not None:
        return _joined([operand(x) for x in arrays], axis, "concatenate", out, dtype, casting)
    items = [weak_or_array(x) for x in arrays]
    common = common_dtype(items or [0])
    parts = [ravel(x if isinstance(x, Array) else asarray(wrapped(x, common), common)) for x in items]
    return _joined(parts, 0, "concatenate", out, dtype, casting)


concat = concatenate


@gated(np.stack, direct=direct_calls.Join(is_new_axis=True))
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    """Arrays of one shape, side by side along a new axis."""
    return stacked([operand(x) for x in _items(arrays, "stack")], axis, out, dtype, casting)


def stacked(parts: list[Array], axis: int, out: Any = None, dtype: Any = None, casting: str = "same_kind") -> Array:
    if len(found := list(dict.fromkeys(x.shape for x in parts))) > 1:
        raise ShapeError(f"stack: all arrays must have the same shape, but there are {found[0]} and {found[1]}")
    axis = shapes.normalize_axis(axis, parts[0].ndim + 1, "stack") if parts else 0
    return _joined([expand_dims(x, axis) for x in parts], axis, "stack", out, dtype, casting)


@gated(np.vstack, direct=direct_calls.Join(0, least_rank=2))
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    """The arrays joined along the first axis, with vectors as rows."""
    return _joined([atleast_2d(x) for x in _items(tup, "vstack")], 0, "vstack", None, dtype, casting)


row_stack = vstack


@gated(np.hstack, direct=direct_calls.Join(1, least_rank=1))
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    """The arrays joined along the second axis, or end to end if they are vectors."""
    parts = [atleast_1d(x) for x in _items(tup, "hstack")]
    return _joined(parts, 1 if parts and parts[0].ndim > 1 else 0, "hstack", None, dtype, casting)


@gated(np.dstack)
def dstack(tup: Any) -> Array:
    """The arrays joined along the third axis."""
    return _joined([atleast_3d(x) for x in _items(tup, "dstack")], 2, "dstack")


@gated(np.column_stack)
def column_stack(tup: Any) -> Array:
    """The arrays joined along the second axis, with vectors as columns."""
    parts = map(operand, _items(tup, "column_stack"))
    return _joined([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in parts], 1, "column_stack")


@gated(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    """A new array with the values after the old ones. Without an axis, both are flattened."""
    return _joined([ravel(x) if axis is None else operand(x) for x in (arr, values)], axis or 0, "append")


def _nesting(blocks: Any) -> tuple[int, int]:
    """How deep the lists go, and the most axes that an array in them has."""
    if isinstance(blocks, tuple):
        raise DTypeError("block: only lists arrange blocks, and there is a tuple among them")
    if not isinstance(blocks, list):
        return 0, operand(blocks).ndim
    if not blocks:
        raise ArgumentError("block: a list of blocks cannot be empty")
    depths, ranks = zip(*map(_nesting, blocks), strict=True)
    if min(depths) != max(depths):
        raise ArgumentError(f"block: the depths of the lists are mismatched: {min(depths)} and {max(depths)}")
    return depths[0] + 1, max(ranks)


@gated(np.block)
def block(arrays: Any) -> Array:
    """An array from nested lists of blocks: the innermost lists join along the last axis, and so on outwards."""
    depth, rank = _nesting(arrays)

    def assemble(blocks: Any, levels: int) -> Array:
        if not levels:
            return array(blocks, ndmin=max(depth, rank))
        return _joined([assemble(item, levels - 1) for item in _items(blocks, "block")], -levels, "block")

    return assemble(arrays, depth)


@gated(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    """The elements moved along axes, with those that pass the end coming back at the start."""
    x = operand(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    amounts, axes = shapes.as_integers(shift, "roll", "a shift"), shapes.as_integers(axis, "roll", "an axis")
    (count,) = shapes.broadcast([(len(amounts),), (len(axes),)], "roll")
    order = kept_order(layout_of(x), "K", "roll")
    node = to_node(x, _in_order(layout_of(x), order))
    for number in range(count):
        k = shapes.normalize_axis(axes[number % len(axes)], x.ndim, "roll")
        if x.size and (amount := amounts[number % len(amounts)] % x.shape[k]):
            node = bind(ROLL, (node,), order.index(k) if order else k, amount)
    return from_node(node, order, scalar=False)
