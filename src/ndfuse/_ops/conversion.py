"""Making arrays from other things, and from arrays of another dtype or order."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_node, from_shared, layout_of, small_host, to_node, with_layout
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes
from ndfuse._core.devices import find_device
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError, DTypeError, translated
from ndfuse._core.layout import Layout, inverse_order, memory_order
from ndfuse._core.mode import current_mode, silently
from ndfuse._graph import nodes
from ndfuse._runtime.backends import host_copy

__all__ = ["array", "asarray", "astype", "copy"]


def check_device(device: Any) -> None:
    if device is not None:
        find_device(device)


def axis_order(layouts: list[Layout], order: str | None, call: str) -> tuple[int, ...] | None:
    """The axes of a result from outermost to innermost for NumPy's `order`, or None for C order."""
    natural = tuple(range(len(layouts[0].shape)))
    match order and order.upper():
        case "C":
            return None
        case "F":
            axes = natural[::-1]
        case "A":
            fortran = all(x.permuted(natural[::-1]).is_contiguous for x in layouts) and not layouts[0].is_contiguous
            axes = natural[::-1] if fortran else natural
        case "K" | None:
            axes = memory_order(layouts) if len(natural) > 1 else natural
        case _:
            raise ArgumentError(f"{call}: order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return None if axes == natural else axes


def kept_order(layout: Layout, order: str | None, call: str) -> tuple[int, ...] | None:
    """`axis_order` for a copy, where "K" puts even broadcast axes in the order of their strides."""
    if order in ("K", "k", None) and 0 in layout.strides and not layout.is_contiguous:
        layout = layout._replace(strides=tuple(abs(stride) + 1 for stride in layout.strides))
    return axis_order([layout], order, call)


def _converted(x: Array, dtype: DType, order: str | None, call: str, *, scalar: bool = False) -> Array:
    mode = current_mode()
    host = small_host(x, mode.eager_below)
    if host is not None and order in ("C", "K", None) and (host.dtype.kind != "c" or dtype.kind == "c"):
        return from_host(
            mode.run(host.astype, dtype, order or "K") if scalar else mode.run(np.array, host, dtype, order=order)
        )
    layout = layout_of(x)
    axes = kept_order(layout, order, call)
    return from_node(
        nodes.cast(to_node(x, layout if axes is None else layout.permuted(axes)), dtype), axes, scalar=scalar
    )


def _has_order(x: Array, order: str | None, call: str) -> bool:
    if order is None or order in "KkAa":
        return True
    layout = layout_of(x)
    return layout.permuted(axis_order([layout], order, call) or range(x.ndim)).is_contiguous


def _from_foreign(data: Any, dtype: DType | None, order: str | None, copy: bool | None, call: str) -> Array:
    try:
        if copy is False:
            return from_shared(np.asarray(data, dtype, order, copy=False))  # type: ignore[call-overload]
        if type(data) is not np.ndarray or data.size < 4096 or (data.dtype.kind == "c" and dtype is not None):
            return from_host(silently(np.array, data, dtype, order=order or "K"))
        axes = kept_order(Layout(data.shape, tuple(s // data.itemsize for s in data.strides)), order, call)
        stored = host_copy(
            data.transpose(axes or range(data.ndim)), dtypes.as_dtype(data.dtype if dtype is None else dtype)
        )
        return from_host(stored if axes is None else stored.transpose(inverse_order(axes)))
    except (TypeError, ValueError, OverflowError) as error:
        raise translated(error, call) from None


def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """An array from an array, a number, nested sequences, or anything that NumPy can read.

    Foreign memory is copied, unless `copy` is False: then it is shared, and each side sees the other's writes.
    """
    if type(a) is Array and dtype is order is device is copy is None:
        return a
    check_device(device)
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if not isinstance(a, Array):
        return _from_foreign(a, dtype, order, copy, "asarray")
    dtype = dtypes.as_dtype(a.dtype) if dtype is None else dtype
    if (
        not copy
        and dtype == a.dtype
        and _has_order(a, order, "asarray")
        and (copy is False or not isinstance(a, Scalar))
    ):
        return a
    if copy is False:
        raise ArgumentError(f"asarray: a {a.dtype} array cannot become {dtype} in order {order or 'K'} without a copy")
    return _converted(a, dtype, order, "asarray")


def operand(x: Any) -> Array:
    """`asarray` for an argument that is only read: a scalar stays one, so that it can be a launch argument."""
    if isinstance(x, Array):
        return x
    if isinstance(x, np.generic):
        return from_host(x)
    converted = _from_foreign(x, None, None, None, "asarray")
    return converted[()] if isinstance(x, int | float | complex) else converted


def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: str | None = "K", ndmin: int = 0
) -> Array:
    """`asarray`, but a copy by default, with axes put in front until there are `ndmin`."""
    result = asarray(object, dtype, order, copy=copy)
    if result.ndim >= ndmin:
        return result
    return with_layout(result, layout_of(result).broadcast((1,) * (ndmin - result.ndim) + result.shape))


def copy(a: Any, order: str = "K") -> Array:
    """A copy. It costs nothing until one of the two is written to."""
    return asarray(a, order=order, copy=True)


def astype(
    x: Any, dtype: Any, /, order: str = "K", casting: Any = "unsafe", *, copy: bool = True, device: Any = None
) -> Array:
    """The elements as another dtype. A complex number loses its imaginary part in a real dtype."""
    check_device(device)
    x, dtype = operand(x), dtypes.as_dtype(dtype)
    if not np.can_cast(x.dtype, dtype, casting):
        raise DTypeError(f"astype: cannot cast from {x.dtype} to {dtype} under the rule {casting!r}")
    if not copy and dtype == x.dtype and _has_order(x, order, "astype"):
        return x  # type: ignore[no-any-return]
    return _converted(x, dtype, order, "astype", scalar=isinstance(x, Scalar))
