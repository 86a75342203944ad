"""Views whose strides are chosen freely, so that their elements may overlap."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_of, layout_of, with_layout
from ndfuse._core import shapes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.layout import Layout, contiguous
from ndfuse._numpy.creation.conversion import asarray, operand

__all__ = ["as_strided", "sliding_window_view"]


def base_bytes(x: Array) -> int:
    """The size of all the memory that an array is a view of."""
    base = base_of(x)
    owner = x if base is None else base
    return (layout_of(owner).span[1] + 1) * owner.itemsize if owner.size else 0


def as_strides(strides: Any, shape: shapes.Shape, width: int, call: str) -> tuple[int, ...]:
    """A stride in bytes for each axis, each a whole number of elements of `width` bytes."""
    given = shapes.as_integers(strides, call, "a stride")
    if any(stride % width or abs(stride) > shapes.MAX_SIZE for stride in given):
        raise ArgumentError(f"{call}: the strides {given} must be addressable multiples of {width} bytes")
    if len(given) != len(shape):
        raise ShapeError(f"{call}: the shape {shape} needs {len(shape)} strides, not {len(given)}")
    return given


def as_strided(x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True) -> Array:
    """A view from the first element of `x`, with any shape and strides in bytes that stay inside the base of `x`."""
    call, x = "as_strided", asarray(x)
    source, width = layout_of(x), x.itemsize
    shape = x.shape if shape is None else shapes.as_shape(shape, call)
    if strides is None:
        steps = contiguous(shape).strides if source.is_contiguous else source.strides
        strides = [step * width for step in steps]
    layout = Layout(shape, tuple(stride // width for stride in as_strides(strides, shape, width, call)), source.offset)
    low, high, size = layout.span[0] * width, (layout.span[1] + 1) * width, base_bytes(x)
    if layout.size and (low < 0 or high > size or not x.size):
        raise ArgumentError(
            f"{call}: a view of shape {shape} from an array of shape {x.shape} would reach bytes {low} to {high} "
            f"of a base that has {size}"
        )
    return with_layout(x, layout, writeable=writeable)


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    """Every window over some axes, or all, with the window's axes last."""
    call = "sliding_window_view"
    x, window = operand(x), shapes.as_shape(window_shape, call)
    given = range(x.ndim) if axis is None else shapes.as_integers(axis, call, "an axis")
    axes = [shapes.normalize_axis(k, x.ndim, call) for k in given]
    if len(axes) != len(window):
        raise ShapeError(f"{call}: the window {window} needs a length for each of the axes {tuple(axes)}")
    (_, strides, offset), shape = layout_of(x), list(x.shape)
    for k, length in zip(axes, window, strict=True):
        if length > shape[k]:
            raise ShapeError(f"{call}: the window {window} is larger than the array of shape {x.shape}")
        shape[k] -= length - 1
    extents = shapes.checked_size((*shape, *window), call)
    return with_layout(x, Layout(extents, (*strides, *(strides[k] for k in axes)), offset), writeable=writeable)
