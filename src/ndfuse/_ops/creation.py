"""Arrays from shapes and ranges. They take no memory until something must store them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_node, layout_of, to_node
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode, silently
from ndfuse._graph import nodes
from ndfuse._graph.bind import bind
from ndfuse._graph.primitives.sources import IOTA
from ndfuse._ops.conversion import astype, axis_order, check_device, operand
from ndfuse._ops.indexing import assigned_value

__all__ = ["arange", "empty", "empty_like", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like"]


def _filled(shape: Any, value: Any, dtype: Any, order: str, device: Any, call: str) -> Array:
    check_device(device)
    shape = shapes.as_shape(shape, call)
    dtype = dtypes.as_dtype(operand(value).dtype if dtype is None else dtype)
    if type(value) is int and value in (0, 1) and order == "C" and math.prod(shape) < current_mode().eager_below:
        return from_host(np.ones(shape, dtype) if value else np.zeros(shape, dtype))
    fill = assigned_value(value, dtype, shape)
    axes = axis_order([contiguous(shape)], order, call)
    layout = layout_of(fill).broadcast(shape)
    return from_node(nodes.cast(to_node(fill, layout.permuted(axes) if axes else layout), dtype), axes, scalar=False)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    return _filled(shape, fill_value, dtype, order, device, "full")


def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    return _filled(shape, 0, float if dtype is None else dtype, order, device, "zeros")


def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    return _filled(shape, 1, float if dtype is None else dtype, order, device, "ones")


def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    """Zeros, which cost nothing if they are overwritten."""
    return _filled(shape, 0, float if dtype is None else dtype, order, device, "empty")


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    a = operand(a)
    return _filled(a.shape, fill_value, a.dtype if dtype is None else dtype, "C", device, "full_like")


def zeros_like(a: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full_like(a, 0, dtype, device=device)


def ones_like(a: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full_like(a, 1, dtype, device=device)


def empty_like(a: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full_like(a, 0, dtype, device=device)


def iota(shape: shapes.Shape) -> Array:
    """The position of each element in C order, as int64."""
    return from_node(bind(IOTA, (), shape), scalar=False)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Array:
    """Evenly spaced values from `start` up to, and not including, `stop`."""
    check_device(device)
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (x.item() if isinstance(x, Array | np.generic) else x for x in (start, stop, step))
    if step == 0:
        raise ArgumentError("arange: the step cannot be zero")
    dtype = dtypes.as_dtype(np.result_type(start, stop, step) if dtype is None else dtype)
    shape = shapes.as_shape(max(math.ceil((stop - start) / step), 0), "arange")
    if shape[0] < max(current_mode().eager_below, 3):
        return from_host(np.arange(start, stop, step, dtype=dtype))
    # NumPy rounds the first two values to the dtype, and steps by their difference.
    first, second = np.array([start, start + step], dtype)
    return astype(iota(shape), dtype) * silently(np.subtract, second, first) + first
