"""Views that read the same memory as another dtype."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, from_shared, layout_of, small_host, to_node, with_layout
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import wrap
from ndfuse._array.writing import share
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError
from ndfuse._core.foreign_arrays import can_share
from ndfuse._core.layout import Layout
from ndfuse._ir.bind import bind
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.complex_parts import IMAG, REAL
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.creation.creation import zeros_like
from ndfuse._numpy.creation.windows import base_bytes
from ndfuse._numpy.elementwise.broadcasting import WEAK

__all__ = ["imag", "real"]


def _part(z: Array, part: Elementwise) -> Array:
    if isinstance(z, Scalar):
        host = small_host(z)
        return from_node(bind(part, (to_node(z),))) if host is None else wrap(getattr(host, part.name))
    shape, strides, offset = layout_of(z)
    halves = Layout(shape, tuple([2 * stride for stride in strides]), 2 * offset + (part is IMAG))
    return with_layout(z, halves, dtype=dtypes.real_dtype(z.dtype))


@gated(viewer=lambda host: host.real if host.dtype.kind == "c" else None)
def real(val: Any) -> Array:
    """The real parts, as a view."""
    if type(val) in WEAK:
        return val.real  # type: ignore[no-any-return]
    x = operand(val)
    return _part(x, REAL) if dtypes.is_complex(x.dtype) else x


@gated(viewer=lambda host: host.imag if host.dtype.kind == "c" else None)
def imag(val: Any) -> Array:
    """The imaginary parts, as a view. Those of a real array are read-only zeros."""
    if type(val) in WEAK:
        return val.imag  # type: ignore[no-any-return]
    x = operand(val)
    if dtypes.is_complex(x.dtype):
        return _part(x, IMAG)
    zeros = zeros_like(x)
    return zeros[()] if isinstance(x, Scalar) else with_layout(zeros, layout_of(zeros), writeable=False)


def reinterpreted(x: Array, dtype: DType) -> Any:
    """The same bytes as another dtype. A change of item size changes the length of the last axis.

    Layouts count whole elements. Where the new ones do not line up with the base, NumPy makes the view.
    """
    layout, old, new = layout_of(x), x.itemsize, dtype.itemsize
    if old == new:
        result = with_layout(x, layout, dtype=dtype)
        return result[()] if isinstance(x, Scalar) else result
    shape, strides, offset = layout
    if not shape or shape[-1] * old % new or (strides[-1] != 1 and shape[-1] != 1 and x.size):
        raise ArgumentError(
            f"view: to read {x.dtype} as {dtype}, the last axis must be contiguous and hold a multiple of {new} bytes, "
            f"but the shape is {shape} with strides {x.strides}"
        )
    moving = [stride for stride, n in zip(strides[:-1], shape, strict=False) if n > 1]
    if x.size and (base_bytes(x) % new or any(distance * old % new for distance in (offset, *moving))):
        view = share(x).view(dtype)
        return from_shared(view) if can_share(view) else view
    steps = (*(stride * old // new for stride in strides[:-1]), 1)
    return with_layout(x, Layout((*shape[:-1], shape[-1] * old // new), steps, offset * old // new), dtype=dtype)
