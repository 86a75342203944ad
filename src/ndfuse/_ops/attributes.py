"""What the attributes and in-place methods of an array do, where no top-level function does the same."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_of as base_of
from ndfuse._array.bridge import check_writeable, layout_of, set_view, view_of
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, DTypeError, FixedShapeError
from ndfuse._ops.array_flags import Flags as Flags
from ndfuse._ops.conversion import operand
from ndfuse._ops.dtype_views import imag, reinterpreted
from ndfuse._ops.flat_access import FlatIterator as FlatIterator
from ndfuse._ops.views import flattened as flattened


def set_shape(x: Array, shape: Any) -> None:
    if isinstance(x, Scalar):
        raise FixedShapeError("the shape of a scalar cannot be set")
    layout = layout_of(x).reshaped(shapes.resolve_shape(shape, x.shape, "shape"))
    if layout is None:
        raise FixedShapeError(f"this view of shape {x.shape} cannot take the shape {shape} without a copy; use reshape")
    set_view(x, view_of(x)._replace(layout=layout))


def strides_of(x: Array) -> tuple[int, ...]:
    width = x.itemsize if x.size else 0
    return tuple(stride * width for stride in layout_of(x).strides)


def view(x: Array, dtype: Any) -> Array:
    return reinterpreted(x, dtypes.as_dtype(x.dtype if dtype is None or dtype is Array else dtype))


def fill(x: Array, value: Any) -> None:
    check_writeable(x, "fill")
    if not isinstance(value, int | float | complex) and operand(value).shape:
        raise ArgumentError(f"fill: the value must be one number, but its shape is {operand(value).shape}")
    x[...] = value


def set_imag(x: Array, value: Any) -> None:
    if not dtypes.is_complex(x.dtype):
        raise DTypeError(f"imag: an array of {x.dtype} has no imaginary part to set")
    imag(x)[...] = value
