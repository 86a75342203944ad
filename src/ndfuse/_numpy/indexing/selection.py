"""Reading and writing elements by index or mask, as functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING, layout_of, small_host, with_layout
from ndfuse._array.scalar import Scalar
from ndfuse._array.writing import check_writeable, writable_host, write
from ndfuse._core import shapes
from ndfuse._core.dtypes import BOOL
from ndfuse._core.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ndfuse._core.layout import Layout
from ndfuse._core.mode import silently
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import asarray, astype, operand
from ndfuse._numpy.elementwise.broadcasting import can_cast, common_dtype, deliver, destination, weak_or_array
from ndfuse._numpy.indexing.advanced_indexing import coordinates, take_found
from ndfuse._numpy.indexing.indexing import assigned_value, scatter_at
from ndfuse._numpy.indexing.keys import on_axis, out_of_bounds
from ndfuse._numpy.indexing.positions import as_indices, confined, cube_side, flatnonzero

__all__ = [
    "compress",
    "copyto",
    "extract",
    "fill_diagonal",
    "place",
    "put",
    "put_along_axis",
    "putmask",
    "take",
    "take_along_axis",
]


P = ParamSpec("P")


def _wrote_in_numpy(reference: Callable[..., None], args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    hosts = []
    if not args or type(args[0]) is not Array:
        return False
    for argument in (*args, *options.values()):
        if isinstance(argument, Array):
            argument = small_host(argument)
            if argument is None:
                return False
        if hasattr(argument, "dtype") and argument.dtype.kind == "c" != args[0].dtype.kind:  # NumPy would warn
            return False
        hosts.append(argument)
    draft = hosts[0].copy()  # NumPy may fail after it has written a part
    try:
        silently(reference, draft, *hosts[1 : len(args)], **dict(zip(options, hosts[len(args) :], strict=True)))
    except (IndexError, TypeError, ValueError, OverflowError):
        return False
    check_writeable(args[0], reference.__name__)
    writable_host(args[0])[...] = draft
    return True


def _small_writes_in_numpy(reference: Callable[..., None]) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """For a function that writes to its first argument, and whose small calls NumPy's `reference` can make."""

    def decorate(function: Callable[P, None]) -> Callable[P, None]:
        @wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
            with WRITING:
                if not _wrote_in_numpy(reference, args, kwargs):
                    function(*args, **kwargs)

        return wrapper

    return decorate


def with_axis(a: Any, axis: Any, call: str) -> tuple[Array, int]:
    """An array and the number of one of its axes. With no axis, the array is flattened."""
    x = operand(a)
    return (ops.reshape(x, -1), 0) if axis is None else (x, shapes.normalize_axis(axis, x.ndim, call))


def _indices_in_mode(indices: Any, length: int, mode: str, call: str) -> Array:
    """Under "raise", indexing itself checks them, and lets them count from the end."""
    positions = asarray(as_indices(indices, call))
    return positions if mode == "raise" or not length else asarray(confined(positions, length, mode, call))


@gated(np.take, reads=True)
def take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Array:
    """The elements at some indices of an axis, or of the flattened array. `mode` may also be "wrap" or "clip"."""
    x = operand(a)
    x, k = with_axis(x if x.shape else x[None], axis, "take")
    key = on_axis(k, _indices_in_mode(indices, x.shape[k], mode, "take"))
    taken = x[key] if mode == "raise" or not x.shape[k] else take_found(x, key)
    return deliver(asarray(taken, order="C") if taken.ndim > 1 else taken, out, "take")


def lane_key(x: Array, indices: Any, axis: int, call: str) -> tuple[Array, ...]:
    """The key that takes each lane along an axis at that lane's own indices."""
    positions = asarray(indices)
    if positions.dtype.kind not in "iu":
        raise IndexingError(f"{call}: indices must be integers, not {positions.dtype}")
    if positions.ndim != x.ndim:
        raise ShapeError(f"{call}: indices of shape {positions.shape} need as many axes as the array's {x.shape}")
    lanes = (ops.arange(n)[(..., *[None] * (x.ndim - 1 - k))] for k, n in enumerate(x.shape))
    return tuple(positions if k == axis else lane for k, lane in enumerate(lanes))


@gated(np.take_along_axis, reads=True)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    """From each lane along an axis, the elements at that lane's indices, such as those of `argsort`."""
    x, k = with_axis(arr, axis, "take_along_axis")
    return x[lane_key(x, indices, k, "take_along_axis")]


def _write_flat(x: Array, positions: Array, values: Any) -> None:
    """Write at positions in C order, whatever the strides."""
    flat = layout_of(x).reshaped((x.size,))
    if flat is not None:
        with_layout(x, flat)[positions] = values
        return
    for culprit in positions[(positions < -x.size) | (positions >= x.size)]:
        raise out_of_bounds(int(culprit), 0, x.size)
    scatter_at(x, tuple(coordinates(positions % x.size, x.shape)), values, None, trusted=True)


@_small_writes_in_numpy(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    """Write to the elements that `take_along_axis` would read."""
    call = "put_along_axis"
    x = destination(arr, call)
    lanes, k = with_axis(x, axis, call)
    key = lane_key(lanes, indices, k, call)
    del lanes
    if axis is None:
        _write_flat(x, key[0], values)
    else:
        x[key] = values


def _cycled(values: Array, count: int) -> Array:
    """Values, flattened and repeated or cut so that they broadcast to a length."""
    flat = ops.reshape(values, -1)
    return flat[:count] if flat.size == 1 or flat.size >= count else take_found(flat, ops.arange(count) % flat.size)


@_small_writes_in_numpy(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    """Write values, repeated as needed, at indices of the flattened array. The modes are those of `take`."""
    x = destination(a, "put")
    positions, values = ops.reshape(_indices_in_mode(ind, x.size, mode, "put"), -1), asarray(v, x.dtype)
    if values.size:
        _write_flat(x, positions, _cycled(values, positions.size))


def _mask_for(x: Array, mask: Any, call: str) -> Array:
    condition = astype(mask, BOOL, copy=False)
    if condition.size != x.size:
        raise ShapeError(f"{call}: the mask has shape {condition.shape}, which has not the size of {x.shape}")
    return ops.reshape(condition, x.shape)


def _values_for(x: Array, values: Any, call: str) -> Array:
    """As in NumPy, an array must cast safely, and numbers and lists need not."""
    is_array = isinstance(values, Array | np.ndarray) and not isinstance(values, Scalar)
    if is_array and not can_cast(values.dtype, x.dtype, "safe"):
        raise DTypeError(f"{call}: cannot cast the values from {values.dtype} to {x.dtype} under the rule 'safe'")
    return asarray(values, x.dtype)


@_small_writes_in_numpy(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    """Where the mask holds, write the value at the same flat position of the values, repeated as needed."""
    x = destination(a, "putmask")
    condition, source = _mask_for(x, mask, "putmask"), _values_for(x, values, "putmask")
    if source.size:
        source = _cycled(source, x.size)
        write(x, ops.where(condition, ops.reshape(source, x.shape if source.size != 1 else ()), x))


@_small_writes_in_numpy(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    """Write the values in turn, repeated as needed, to the elements where the mask holds."""
    x = destination(arr, "place")
    condition, values = _mask_for(x, mask, "place"), _values_for(x, vals, "place")
    if values.size == 1:
        x[condition] = ops.reshape(values, ())
        return
    positions = flatnonzero(condition)
    if positions.size and not values.size:
        raise ArgumentError(f"place: the mask picks {positions.size} elements, but there are no values")
    _write_flat(x, positions, _cycled(values, positions.size))


@_small_writes_in_numpy(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    """Write a value that broadcasts to an array, where a mask holds."""
    x, source = destination(dst, "copyto"), weak_or_array(src)
    dtype = source.dtype if isinstance(source, Array) else common_dtype((x, source))
    if not can_cast(dtype, x.dtype, casting):
        raise DTypeError(f"copyto: cannot cast from {dtype} to {x.dtype} under the rule {casting!r}")
    value = assigned_value(source, x.dtype, x.shape)
    if where is not True:
        mask = asarray(where, None if isinstance(where, Array | np.ndarray) else BOOL)
        if mask.dtype != BOOL:
            raise DTypeError(f"copyto: where must be boolean, not {mask.dtype}")
        value = ops.where(assigned_value(mask, BOOL, x.shape), astype(value, x.dtype, copy=False), x)
    write(x, value)


@_small_writes_in_numpy(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    """Write values, repeated as needed, on the main diagonal. With `wrap`, a tall matrix starts it again below."""
    x = destination(a, "fill_diagonal")
    if x.ndim == 2 and wrap:
        put(x, ops.arange(0, x.size, x.shape[1] + 1), val)
        return
    length, values = min(x.shape) if x.ndim == 2 else cube_side(x, "fill_diagonal"), asarray(val, x.dtype)
    if values.size:
        _, strides, offset = layout_of(x)
        write(with_layout(x, Layout((length,), (sum(strides),), offset)), _cycled(values, length))


@gated(np.compress, reads=True)
def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Array:
    """The slices along an axis, or elements of the flattened array, where a 1-d condition holds. It may be shorter."""
    mask = operand(condition)
    if mask.ndim != 1:
        raise ShapeError(f"compress: the condition must be 1-d, but its shape is {mask.shape}; x[mask] takes any")
    return take(a, flatnonzero(mask), axis, out)


@gated(np.extract, reads=True)
def extract(condition: Any, arr: Any) -> Array:
    """The elements where a condition holds, with both flattened."""
    return take(arr, flatnonzero(condition))
