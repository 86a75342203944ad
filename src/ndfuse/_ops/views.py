"""Functions that give another view of the same memory."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node, with_layout
from ndfuse._core import shapes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.layout import Layout
from ndfuse._graph import nodes
from ndfuse._ops.conversion import operand

__all__ = ["broadcast_to", "expand_dims", "flip", "permute_dims", "reshape", "sliding_window_view", "transpose"]


def reshape(a: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    """The same elements in C order under another shape: a view where the strides allow, and otherwise a copy."""
    x = operand(a)
    shape = shapes.resolve_shape(shape, x.shape, "reshape")
    layout = None if copy else layout_of(x).reshaped(shape)
    if layout is not None:
        return with_layout(x, layout)
    if copy is False:
        raise ArgumentError(f"reshape: this view of shape {x.shape} cannot take the shape {shape} without a copy")
    return from_node(nodes.reshape(to_node(x), shape), scalar=False)


def transpose(a: Any, axes: Any = None) -> Array:
    """The axes in another order; by default, reversed."""
    x = operand(a)
    order = range(x.ndim)[::-1] if axes is None else shapes.normalize_axes(axes, x.ndim, "transpose")
    if len(order) != x.ndim:
        raise ShapeError(f"transpose: the axes {axes} do not match an array of shape {x.shape}")
    return with_layout(x, layout_of(x).permuted(order))


permute_dims = transpose


def expand_dims(a: Any, axis: Any = 0) -> Array:
    """New axes of length 1, at these positions of the result."""
    x = operand(a)
    ndim = x.ndim + len(shapes.as_integers(axis, "expand_dims", "an axis"))
    added, extents = shapes.normalize_axes(axis, ndim, "expand_dims"), iter(x.shape)
    return reshape(x, [1 if k in added else next(extents) for k in range(ndim)])


def flip(m: Any, axis: Any = None) -> Array:
    """The elements in reverse along some axes, or all."""
    x = operand(m)
    axes = shapes.normalize_axes(axis, x.ndim, "flip")
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


def broadcast_to(array: Any, shape: Any) -> Array:
    """A read-only view that repeats the elements to fill a shape."""
    x, shape = operand(array), shapes.as_shape(shape, "broadcast_to")
    if not shapes.fits(x.shape, shape):
        raise ShapeError(f"broadcast_to: an array of shape {x.shape} cannot be broadcast to {shape}")
    return with_layout(x, layout_of(x).broadcast(shape), writeable=False)


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, *, writeable: bool = False) -> Array:
    """Every window over some axes, or all, with the window's axes last."""
    call = "sliding_window_view"
    x, window = operand(x), shapes.as_shape(window_shape, call)
    axes = range(x.ndim) if axis is None else shapes.as_integers(axis, call, "an axis")
    axes = [shapes.normalize_axis(k, x.ndim, call) for k in axes]
    if len(axes) != len(window):
        raise ShapeError(f"{call}: the window {window} needs a length for each of the axes {tuple(axes)}")
    (_, strides, offset), shape = layout_of(x), list(x.shape)
    for k, length in zip(axes, window, strict=True):
        if length > shape[k]:
            raise ShapeError(f"{call}: the window {window} is larger than the array of shape {x.shape}")
        shape[k] -= length - 1
    return with_layout(
        x, Layout((*shape, *window), (*strides, *(strides[k] for k in axes)), offset), writeable=writeable
    )
