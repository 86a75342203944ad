"""Functions that give another view of the same memory, with its axes reshaped, reordered or reversed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import direct_calls
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, pending_node, to_node, with_layout
from ndfuse._array.gate import small_result
from ndfuse._array.scalar import Scalar
from ndfuse._array.subclasses import Subclassed
from ndfuse._core import shapes
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, AxisError, ShapeError
from ndfuse._core.layout import Layout
from ndfuse._ir import nodes
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import asarray, axis_order, kept_order, operand

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "diagonal",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "rollaxis",
    "rot90",
    "squeeze",
    "swapaxes",
    "transpose",
]


def _viewed(x: Array, layout: Layout) -> Array:
    """`with_layout`, except that a scalar that gains no axis stays a scalar."""
    return x if isinstance(x, Scalar) and not layout.shape else with_layout(x, layout)


def with_axes(a: Any, least: int, call: str) -> Array:
    """An operand that must have at least this many axes."""
    x = operand(a)
    if x.ndim < least:
        raise ShapeError(f"{call}: the array must be at least {least}-dimensional, but its shape is {x.shape}")
    return x


def _copied_by_reshape(host: HostArray, shape: Any) -> HostArray:
    result: HostArray = host.reshape(shape)
    if np.may_share_memory(result, host):
        raise ValueError("the result is a view")
    return result


@gated(viewer=direct_calls.reshaped)
def reshape(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Array:
    """The same elements, read and placed in `order`, under another shape: a view if the strides allow, or a copy."""
    x = operand(a)
    if order == "C" and copy is None and shape is not None and x.size > 1 and pending_node(x) is None:
        small = small_result(x.size, _copied_by_reshape, x, shape)
        if small is not None:
            return small
    shape, source = shapes.resolve_shape(shape, x.shape, "reshape"), layout_of(x)
    if order != "C":
        if order in ("K", "k"):
            raise ArgumentError("reshape: order must be 'C', 'F' or 'A', not 'K'")
        if order in ("F", "f") or axis_order([source], order or "C", "reshape"):
            return transpose(reshape(transpose(x), shape[::-1], copy=copy))
    layout = None if copy else source.reshaped(shape)
    if layout is not None:
        return _viewed(x, layout)
    if copy is False:
        raise ArgumentError(f"reshape: this view of shape {x.shape} cannot take the shape {shape} without a copy")
    return from_node(nodes.reshape(to_node(x), shape), scalar=False)


def flattened(x: Array, order: str | None, call: str, *, copy: bool) -> Array:
    """The elements in one contiguous axis."""
    layout = layout_of(x)
    if order != "C":
        layout = layout.permuted(kept_order(layout, order or "C", call) or range(x.ndim))
    if layout.is_contiguous and not copy:
        return with_layout(x, Layout((layout.size,), (1,), layout.offset))
    small = small_result(x.size, np.ndarray.flatten, x) if order == "C" else None
    return from_node(nodes.reshape(to_node(x, layout), (layout.size,))) if small is None else small


@gated(viewer=direct_calls.raveled)
def ravel(a: Any, order: str | None = "C") -> Array:
    """The elements in one axis: a view if they are contiguous in that order, and otherwise a copy."""
    return flattened(operand(a), order, "ravel", copy=False)


@gated(viewer=lambda host, axes=None: host.transpose(axes))
def transpose(a: Any, axes: Any = None) -> Array:
    """The axes in another order; by default, reversed."""
    x = operand(a)
    order = range(x.ndim)[::-1] if axes is None else shapes.normalize_axes(axes, x.ndim, "transpose")
    if len(order) != x.ndim:
        raise ShapeError(f"transpose: the axes {axes} do not match an array of shape {x.shape}")
    return _viewed(x, layout_of(x).permuted(order))


permute_dims = transpose


@gated(viewer=np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    """Two axes exchanged."""
    x = operand(a)
    first, second = (shapes.normalize_axis(axis, x.ndim, "swapaxes") for axis in (axis1, axis2))
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return with_layout(x, layout_of(x).permuted(order))


def matrix_transpose(x: Any, /) -> Array:
    """Each matrix in the last two axes transposed."""
    return swapaxes(with_axes(x, 2, "matrix_transpose"), -1, -2)


def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    """Some axes moved to new positions, with the others in their old order."""
    x = operand(a)
    sources, places = (shapes.normalize_axes(axes, x.ndim, "moveaxis") for axes in (source, destination))
    if len(sources) != len(places):
        raise ArgumentError(f"moveaxis: source {source} and destination {destination} differ in length")
    moved, others = dict(zip(places, sources, strict=True)), (k for k in range(x.ndim) if k not in sources)
    return _viewed(x, layout_of(x).permuted([moved[k] if k in moved else next(others) for k in range(x.ndim)]))


def rollaxis(a: Any, axis: int, start: int = 0) -> Array:
    """An axis moved to lie before the one that is now at `start`."""
    x = operand(a)
    axis, start = shapes.normalize_axis(axis, x.ndim, "rollaxis"), shapes.as_integer(start, "rollaxis", "start")
    if not -x.ndim <= start <= x.ndim:
        raise AxisError(start, x.ndim, "rollaxis")
    place = start + x.ndim if start < 0 else start
    return moveaxis(x, axis, place - (axis < place))


@gated(viewer=np.expand_dims)
def expand_dims(a: Any, axis: Any = 0) -> Array:
    """New axes of length 1, at these positions of the result."""
    x = operand(a)
    ndim = x.ndim + len(shapes.as_integers(axis, "expand_dims", "an axis"))
    added, extents = shapes.normalize_axes(axis, ndim, "expand_dims"), iter(x.shape)
    return reshape(x, [1 if k in added else next(extents) for k in range(ndim)])


@gated(viewer=np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> Array:
    """Some axes of length 1 removed, or all of them."""
    x = operand(a)
    if axis is None or (not x.shape and axis in (0, -1)):
        dropped = tuple(k for k, n in enumerate(x.shape) if n == 1)
    else:
        dropped = shapes.normalize_axes(axis, x.ndim, "squeeze")
    if any(x.shape[k] != 1 for k in dropped):
        raise ShapeError(f"squeeze: only axes of length 1 can go, but the shape is {x.shape} and the axis is {axis}")
    return _viewed(x, layout_of(x).permuted([k for k in range(x.ndim) if k not in dropped])) if dropped else x


def _at_least(arrays: tuple[Any, ...], keys: tuple[Any, ...]) -> Any:
    """`keys[n]` gives the new axes to an array that has `n`."""
    if len(arrays) != 1:
        return tuple(_at_least((a,), keys) for a in arrays)
    x = asarray(arrays[0])
    return x[keys[x.ndim]] if x.ndim < len(keys) else x


def atleast_1d(*arys: Any) -> Any:
    """Each argument as an array with one axis or more. Several give a tuple."""
    return _at_least(arys, (None,))


def atleast_2d(*arys: Any) -> Any:
    """Each argument as an array with two axes or more; a vector becomes a row. Several give a tuple."""
    return _at_least(arys, ((None, None), None))


def atleast_3d(*arys: Any) -> Any:
    """Each argument with three axes or more: (n,) becomes (1, n, 1) and (m, n) becomes (m, n, 1)."""
    return _at_least(arys, ((None, None, None), (None, ..., None), (..., None)))


@gated(viewer=direct_calls.flipped)
def flip(m: Any, axis: Any = None) -> Array:
    """The elements in reverse along some axes, or all."""
    x = operand(m)
    axes = shapes.normalize_axes(axis, x.ndim, "flip")
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


def flipud(m: Any) -> Array:
    """The first axis reversed."""
    return with_axes(m, 1, "flipud")[::-1]


def fliplr(m: Any) -> Array:
    """The second axis reversed."""
    return with_axes(m, 2, "fliplr")[:, ::-1]


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Array:
    """The array turned by `k` right angles, from the first of two axes towards the second."""
    x = operand(m)
    plane = shapes.normalize_axes(axes, x.ndim, "rot90")
    if len(plane) != 2:
        raise ArgumentError(f"rot90: axes must name two axes, not {axes}")
    turns = shapes.as_integer(k, "rot90", "k") % 4
    flipped = flip(x, ((), plane[1], plane, plane[0])[turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@gated(viewer=np.ndarray.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A read-only view of the elements at `[i, i + offset]` of two axes, with `i` as the last axis."""
    x, offset = with_axes(a, 2, "diagonal"), shapes.as_integer(offset, "diagonal", "the offset")
    rows, columns = shapes.normalize_axes((axis1, axis2), x.ndim, "diagonal")
    corner = layout_of(x).sliced(columns if offset > 0 else rows, slice(abs(offset), None))
    rest = corner.permuted([k for k in range(x.ndim) if k not in (rows, columns)])
    length, step = min(corner.shape[rows], corner.shape[columns]), corner.strides[rows] + corner.strides[columns]
    return with_layout(x, Layout((*rest.shape, length), (*rest.strides, step), rest.offset), writeable=False)


def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    """A read-only view that repeats the elements to fill a shape."""
    x, shape = operand(array), shapes.as_shape(shape, "broadcast_to")
    if not shapes.fits(x.shape, shape):
        raise ShapeError(f"broadcast_to: an array of shape {x.shape} cannot be broadcast to {shape}")
    return with_layout(x, layout_of(x).broadcast(shape), writeable=False)


def broadcast_shapes(*args: Any) -> shapes.Shape:
    """The shape that all of these shapes broadcast to."""
    return shapes.broadcast([shapes.as_shape(shape, "broadcast_shapes") for shape in args], "broadcast_shapes")


def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    """The arrays with one shape. Those that had to stretch are read-only views."""
    arrays = [x if subok and isinstance(x, Subclassed) else asarray(x) for x in args]
    shape = shapes.broadcast([x.shape for x in arrays], "broadcast_arrays")
    return tuple(x if x.shape == shape else ops.broadcast_to(x, shape, subok=subok) for x in arrays)
