"""Arrays filled with one value, or with their own positions. They take no memory until something must store them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._array import direct_calls
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._array.gate import is_small
from ndfuse._array.state import wrap
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import FLOAT64, DType
from ndfuse._core.errors import ShapeError
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode, silently
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.primitives.sources import IOTA
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import NUMPY_DTYPES, axis_order, check_device, kept_order, operand
from ndfuse._numpy.elementwise.broadcasting import number_node

__all__ = ["empty", "empty_like", "full", "full_like", "ndarray", "ones", "ones_like", "zeros", "zeros_like"]

ndarray = Array


def _small(shape: Any, value: Any, dtype: Any) -> Array | None:
    """A small array of one Python number from NumPy. None leaves the call, and any error, to the general path."""
    kind = type(value)
    try:
        size = shape if type(shape) is int else math.prod(shape)
        if (kind is int or kind is float or kind is bool) and size > 0 and is_small(size):
            host = np.zeros(shape, dtype)
            if kind is float or value:
                silently(host.fill, value)
            if host.dtype in NUMPY_DTYPES:
                return wrap(host)
    except (TypeError, ValueError, OverflowError):
        pass
    return None


def _filled(shape: shapes.Shape, value: Any, dtype: DType, axes: tuple[int, ...] | None, call: str) -> Array:
    """`axes` is the order in memory, as `axis_order` gives it."""
    if axes is None and (small := _small(shape, value, dtype)) is not None:
        return small
    if type(value) is int or (type(value) is float and dtypes.is_floating(dtype)):
        stored = tuple(shape[k] for k in axes) if axes else shape
        return from_node(nodes.broadcast(number_node(value, dtype, call), stored), axes, scalar=False)
    fill = operand(value)
    if fill.device is not current_mode().device:
        fill = fill.to_device(current_mode().device)
    extra = max(fill.ndim - len(shape), 0)
    if not shapes.fits(fill.shape, (1,) * extra + shape):
        raise ShapeError(f"{call}: could not broadcast a fill value of shape {fill.shape} into the shape {shape}")
    layout = contiguous(fill.shape[extra:]).broadcast(shape)
    dtypes.warn_of_cast(fill.dtype, dtype)
    node = nodes.view(nodes.cast(to_node(fill), dtype), layout.permuted(axes) if axes else layout)
    return from_node(node, axes, scalar=False)


def _new(shape: Any, value: Any, dtype: Any, order: str | None, device: Any, call: str) -> Array:
    check_device(device)
    shape = shapes.as_shape(shape, call)
    axes = None if order == "C" else axis_order([contiguous(shape)], order, call)
    return _filled(shape, value, FLOAT64 if dtype is None else dtypes.as_dtype(dtype), axes, call)


@gated(np.full, takes_shape=True)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
) -> Array:
    """An array filled with a value, which may be an array that broadcasts to the shape."""
    return _new(shape, fill_value, operand(fill_value).dtype if dtype is None else dtype, order, device, "full")


@gated(np.zeros, takes_shape=True, direct=direct_calls.Zeros())
def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None) -> Array:
    """An array of zeros."""
    return _new(shape, 0, dtype, order, device, "zeros")


@gated(np.ones, takes_shape=True)
def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None) -> Array:
    """An array of ones."""
    return _new(shape, 1, dtype, order, device, "ones")


@gated(np.zeros, takes_shape=True, direct=direct_calls.Zeros())
def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None) -> Array:
    """Zeros, which cost nothing if they are overwritten."""
    return _new(shape, 0, dtype, order, device, "empty")


def _zeros_like_host(host: Any) -> Any:
    return np.zeros(host.shape, host.dtype) if type(host) is np.ndarray and host.ndim == 1 else np.zeros_like(host)


def _like(a: Any, value: Any, dtype: Any, order: str | None, shape: Any, device: Any, call: str) -> Array:
    check_device(device)
    x = operand(a)
    shape = x.shape if shape is None else shapes.as_shape(shape, call)
    axes = None if x.ndim < 2 and order == "K" else kept_order(layout_of(x), order, call)
    if len(shape) != x.ndim:
        fortran = order in ("F", "f") or (order in ("A", "a") and axes is not None)
        axes = tuple(reversed(range(len(shape)))) if fortran else None
    return _filled(shape, value, dtypes.as_dtype(x.dtype if dtype is None else dtype), axes, call)


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    """`full`, with the shape, dtype and memory order of another array."""
    return _like(a, fill_value, dtype, order, shape, device, "full_like")


@gated(_zeros_like_host)
def zeros_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    """`zeros`, with the shape, dtype and memory order of another array."""
    return _like(a, 0, dtype, order, shape, device, "zeros_like")


def ones_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    """`ones`, with the shape, dtype and memory order of another array."""
    return _like(a, 1, dtype, order, shape, device, "ones_like")


@gated(_zeros_like_host)
def empty_like(
    prototype: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    """`empty`, with the shape, dtype and memory order of another array."""
    return _like(prototype, 0, dtype, order, shape, device, "empty_like")


def iota(shape: shapes.Shape) -> Array:
    """The position of each element in C order, as int64."""
    return from_node(bind(IOTA, (), shape), scalar=False)
