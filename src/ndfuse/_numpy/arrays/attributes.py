"""What the attributes and in-place methods of an array do, where no top-level function does the same."""

from __future__ import annotations

import gc
import sys
from math import prod
from typing import Any
from weakref import ref

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_of as base_of
from ndfuse._array.bridge import become, is_shared, layout_of, set_view, view_of
from ndfuse._array.cell import ALONE
from ndfuse._array.scalar import Scalar
from ndfuse._array.subclasses import Subclassed, as_class
from ndfuse._array.writing import check_writeable, share
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, DTypeError, FixedShapeError, ForeignDTypeError
from ndfuse._numpy.arrays.array_flags import Flags as Flags
from ndfuse._numpy.creation.conversion import copy, operand
from ndfuse._numpy.creation.creation import zeros
from ndfuse._numpy.indexing.flat_access import FlatIterator as FlatIterator
from ndfuse._numpy.shapes.dtype_views import imag, reinterpreted
from ndfuse._numpy.shapes.views import flattened as flattened
from ndfuse._numpy.shapes.views import ravel, reshape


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


def view(x: Array, dtype: Any, kind: Any) -> Any:
    """A view that we cannot make, of records or as an `np.matrix`, is NumPy's view of the memory, which is shared."""
    if kind is None and isinstance(dtype, type) and issubclass(dtype, Array | np.ndarray):
        dtype, kind = None, dtype
    dtype = x.dtype if dtype is None else dtype
    if kind is not None and not issubclass(kind, Array):
        return share(x).view(dtype, kind)
    try:
        result = reinterpreted(x, dtypes.as_dtype(dtype))
    except ForeignDTypeError:
        return share(x).view(dtype)
    kind = type(x) if kind is None and isinstance(x, Subclassed) else kind
    return result if kind is None or kind is Array else as_class(kind, result, x)


def _has_views(x: Array) -> bool:
    """A cell does not list its arrays. The heap is slow to search, so we first ask if anything else holds it."""
    cell = x._cell
    held_here = 3  # by `x`, by `cell`, and as the argument
    if cell is ALONE or (sys.getrefcount(cell) <= held_here and not cell.shared):
        return False
    return is_shared(x) or any(isinstance(other, Array) and other is not x for other in gc.get_referrers(cell))


def resize(x: Array, shape: Any, refcheck: bool) -> None:
    check_writeable(x, "resize")
    shape = shapes.as_shape(shape, "resize")
    layout, fortran = layout_of(x), not layout_of(x).is_contiguous
    if fortran and not layout.permuted(range(x.ndim)[::-1]).is_contiguous:
        raise ArgumentError("resize: only a contiguous array can be resized in place; use nf.resize")
    order, size = "F" if fortran else "C", prod(shape)
    if size != x.size and base_of(x) is not None:
        raise ArgumentError("resize: a view cannot change its size, since it does not own its memory")
    if size != x.size and refcheck and _has_views(x):
        raise ArgumentError(
            "resize: the array has views, which would keep the old memory. Use nf.resize, or refcheck=False"
        )
    elements = ravel(x, order)
    if size != x.size:
        elements, kept = zeros(size, x.dtype, device=x.device), elements[:size]
        elements[: kept.size] = kept
    resized = reshape(elements, shape, order)
    if size == x.size:
        become(x, resized)
    else:
        become(x, copy(resized))._cell.owner = ref(x)


def fill(x: Array, value: Any) -> None:
    check_writeable(x, "fill")
    if not isinstance(value, int | float | complex) and operand(value).shape:
        raise ArgumentError(f"fill: the value must be one number, but its shape is {operand(value).shape}")
    x[...] = value


def set_imag(x: Array, value: Any) -> None:
    if not dtypes.is_complex(x.dtype):
        raise DTypeError(f"imag: an array of {x.dtype} has no imaginary part to set")
    imag(x)[...] = value
