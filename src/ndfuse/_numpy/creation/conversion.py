"""Making arrays from other things, and from arrays of another dtype or order."""

from __future__ import annotations

import operator
from itertools import chain, islice
from typing import Any, cast

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import direct_calls
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_node, from_shared, layout_of, small_host, to_node
from ndfuse._array.demands import evaluate_collected, moved
from ndfuse._array.gate import is_small
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import OUR_CLASSES
from ndfuse._array.subclasses import Subclassed as Subclassed
from ndfuse._array.subclasses import as_class as as_class
from ndfuse._array.subclasses import call_keeping_class as call_keeping_class
from ndfuse._array.subclasses import plain
from ndfuse._core import dtypes
from ndfuse._core.devices import CPU, find_device
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import REFUSALS, ArgumentError, DTypeError, ShapeError, translated
from ndfuse._core.foreign_arrays import refuse_mask
from ndfuse._core.layout import Layout, inverse_order, memory_order
from ndfuse._core.mode import current_mode, silently
from ndfuse._core.shapes import MAX_DIMS, as_integer
from ndfuse._ir import nodes
from ndfuse._numpy.arrays.device_exchange import from_cuda
from ndfuse._numpy.calls.gated import gated
from ndfuse._runtime.backends import accelerator_for, host_copy

__all__ = ["array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "astype", "copy", "fromiter"]

NUMPY_DTYPES = frozenset(dtypes.ALL) - {dtypes.BFLOAT16}  # those that small calls may leave to NumPy
_numpy_array = np.array  # a module with `__getattr__` is slow to look into
_SENT_DIRECTLY = 1 << 20  # bytes from which waiting for an upload costs less than a copy to upload from
_SEQUENCES = frozenset({list, tuple})


def check_device(device: Any) -> None:
    if device is not None:
        find_device(device)


def axis_order(layouts: list[Layout], order: str | None, call: str) -> tuple[int, ...] | None:
    """The axes of a result from outermost to innermost for NumPy's `order`, or None for C order."""
    if not isinstance(order, str | None):
        raise DTypeError(f"{call}: order must be a string, not {type(order).__name__}")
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
    host = small_host(x)
    if host is not None and order in ("C", "K", None) and (host.dtype.kind != "c" or dtype.kind == "c"):
        return from_host(
            silently(host.astype, dtype, order or "K") if scalar else silently(np.array, host, dtype, order=order)
        )
    layout = layout_of(x)
    axes = kept_order(layout, order, call)
    dtypes.warn_of_cast(x.dtype, dtype)
    return from_node(
        nodes.cast(to_node(x, layout if axes is None else layout.permuted(axes)), dtype), axes, scalar=scalar
    )


def _has_order(x: Array, order: str | None, call: str) -> bool:
    if order in (None, "K", "k", "A", "a"):
        return True
    layout = layout_of(x)
    return layout.permuted(axis_order([layout], order, call) or range(x.ndim)).is_contiguous


def holds_arrays(data: Any) -> bool:
    """Whether this is a list or tuple with one of our arrays in it, at any depth."""
    if not isinstance(data, list | tuple):
        return False
    items = data
    for _ in range(MAX_DIMS):
        kinds = set(map(type, items))
        if not kinds.isdisjoint(OUR_CLASSES):
            return True
        if kinds.isdisjoint(_SEQUENCES):
            break
        rows = {id(item): item for item in items if type(item) in _SEQUENCES}.values()  # a list may hold itself
        items = list(chain.from_iterable(rows))
    return False


def _castable(host: Any, dtype: DType | None) -> Any:
    """NumPy's array or scalar without the imaginary parts that a cast would drop, so that our line is not blamed."""
    if dtype is None or dtype.kind in "cb":
        return host
    dtypes.warn_of_cast(host.dtype, dtype)
    return host.real


def _small_hosts(items: Any, dtype: DType | None) -> list[Any] | None:
    """Nested lists with NumPy's arrays in place of ours, or None if one of ours is large or pending."""
    hosts = []
    for item in items:
        if type(item) in OUR_CLASSES:
            host = small_host(item)
            item = None if host is None else _castable(host, dtype)
        elif type(item) in _SEQUENCES:
            item = _small_hosts(item, dtype)
        if item is None:
            return None
        hosts.append(item)
    return hosts


def _from_nested(items: Any, dtype: DType | None, order: str | None, call: str) -> Array:
    """The stack of a list that holds our arrays, which keeps them in the graph."""
    order = "F" if order in ("F", "f") else "C"
    evaluate_collected([item for item in items if type(item) in OUR_CLASSES])
    hosts = _small_hosts(items, dtype)
    if hosts is not None:
        return from_host(silently(np.array, hosts, dtype, order=order))
    parts = [operand(item) if dtype is None else asarray(item, dtype) for item in items]
    if len(found := list(dict.fromkeys(x.shape for x in parts))) > 1:
        raise ShapeError(f"{call}: the sequence is inhomogeneous: it has items of shapes {found[0]} and {found[1]}")
    return asarray(ops.stacked(parts, 0), order=order)


def _opened(data: Any) -> Any:
    """The data, with the array of ours that an object's `__array__` gives in place of that object."""
    if isinstance(data, list | tuple):
        items = [_opened(item) for item in data]
        return data if all(map(operator.is_, items, data)) else items
    if hasattr(type(data), "__array__") and not isinstance(data, Array | np.ndarray | np.generic):
        inner = data.__array__()
        return inner if isinstance(inner, Array) else data
    return data


def inner_arrays(data: Any, error: Exception) -> Any:
    """What to convert instead, if NumPy's `error` is that an `__array__` in the data gave one of our arrays.

    That is what a user's container does once `np` names this library. For any other error it is None.
    """
    is_that_error = "__array__ method not producing" in str(error)
    return opened if is_that_error and (opened := _opened(data)) is not data else None


def memory_of(data: Any, dtype: DType | None = None, order: Any = None, copy: bool | None = None) -> Any:
    """`np.array`, or our array if that is what the data turns out to hold."""
    try:
        if not current_mode().recorders:
            return silently(np.array, data, dtype, order=order, copy=copy)
        with np.errstate(all="ignore"):  # the transforms must see it if the data holds arrays of ours
            return np.array(data, dtype, order=order, copy=copy)
    except ValueError as error:
        if (opened := inner_arrays(data, error)) is None:
            raise
    return asarray(opened, dtype, order, copy=copy)


def _from_foreign(data: Any, dtype: DType | None, order: str | None, copy: bool | None, call: str) -> Array:
    if type(data) is not np.ndarray and type(data) is not list:
        refuse_mask(data, "conversion to an array")
    try:
        if copy is False:
            if current_mode().device is not CPU:
                raise ArgumentError(f"{call}: memory on the host cannot go to {current_mode().device} without a copy")
            memory = memory_of(data, dtype, order, copy=False)
            return memory if isinstance(memory, Array) else from_shared(memory)
        if holds_arrays(data):
            return _from_nested(data, dtype, order, call)
        if isinstance(data, np.ndarray | np.generic):
            data = _castable(data, dtype)
        if type(data) is not np.ndarray or data.size < 4096 or data.dtype not in dtypes.CANONICAL:
            memory = memory_of(data, dtype, order or "K", copy=True)
            return memory if isinstance(memory, Array) else from_host(memory)
        axes = kept_order(Layout(data.shape, tuple(s // data.itemsize for s in data.strides)), order, call)
        device = current_mode().device
        if (
            device is not CPU
            and data.nbytes >= _SENT_DIRECTLY
            and axes is None
            and (dtype is None or dtype == data.dtype)
        ):
            sent = from_host(dense := np.ascontiguousarray(data))
            accelerator_for(device).finish_upload(dense)  # the caller may write to its array next
            return sent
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
    if order is device is copy is None:
        if type(a) is Array and (dtype is None or dtypes.as_dtype(dtype) is a.dtype):
            return a
        if type(a) in _SEQUENCES or (type(a) is np.ndarray and is_small(a.size)):
            return array(a) if dtype is None else array(a, dtype)
    check_device(device)
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if not isinstance(a, Array):
        if hasattr(a, "__cuda_array_interface__"):
            return ops.asarray(from_cuda(a), dtype, order, device=device, copy=copy is not False)
        made = _from_foreign(a, dtype, order, copy, "asarray")
        return made if device is None else asarray(made, device=device)  # a list may hold arrays of another device
    if device is not None and a.device is not find_device(device):
        if copy is False:
            raise ArgumentError(f"asarray: an array on {a.device} cannot go to {find_device(device)} without a copy")
        return asarray(astype(a, a.dtype if dtype is None else dtype, copy=False, device=device), order=order)
    dtype = dtypes.as_dtype(a.dtype) if dtype is None else dtype
    if (
        not copy
        and dtype == a.dtype
        and _has_order(a, order, "asarray")
        and (copy is False or not isinstance(a, Scalar))
    ):
        return cast(Array, plain(a))
    if copy is False:
        raise ArgumentError(f"asarray: a {a.dtype} array cannot become {dtype} in order {order or 'K'} without a copy")
    return _converted(a, dtype, order, "asarray")


def asanyarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """`asarray`, except that a masked array or a matrix stays one, and that foreign memory is shared if it can be."""
    if isinstance(a, Subclassed):
        return cast(Array, call_keeping_class(a, asarray, a, dtype, order, device=device, copy=copy))
    return asarray(a, dtype, order, device=device, copy=copy)


def operand(x: Any) -> Array:
    """`asarray` for an argument that is only read: a scalar stays one, so that it can be a launch argument."""
    if isinstance(x, Array):
        return x
    if issubclass(type(x), np.generic):  # and no `ChangingNumber` that stands for one
        return from_host(x)
    if isinstance(x, int | float | complex | np.generic) and isinstance(number := np.asarray(x)[()], np.generic):
        return from_host(number)
    return _from_foreign(x, None, None, None, "asarray")


def listed_as_array(x: Any) -> Any:
    """A small list or tuple of numbers as an array, which the gate can take, and anything else as it is."""
    if type(x) not in _SEQUENCES or not is_small(len(x)):
        return x
    try:
        return array(x)
    except REFUSALS:  # the caller's general path knows what to do with strings or masks, and what to say
        return x


# The other arguments may ask for no copy.
@gated(lambda data, dtype=None: _numpy_array(data, dtype), direct=direct_calls.ARRAY)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: Any = None,
) -> Array:
    """`asarray`, but a copy by default, with axes put in front until there are `ndmin`."""
    result = asarray(object, dtype, order, device=device, copy=copy)
    if result.ndim >= ndmin:
        return result
    return ops.reshape(result, (1,) * (ndmin - result.ndim) + result.shape)


def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    """An array in C order with at least one axis: the argument itself, if it is one."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


def asfortranarray(a: Any, dtype: Any = None) -> Array:
    """An array in Fortran order with at least one axis: the argument itself, if it is one."""
    return array(a, dtype, copy=None, order="F", ndmin=1)


def fromiter(iter: Any, dtype: Any, count: int = -1) -> Array:
    """A vector of an iterable's items: all of them, or the first `count`."""
    count = as_integer(count, "fromiter", "count")
    try:  # before the iterator is used up, since NumPy needs it for a dtype that we lack
        element, item_shape = dtypes.as_dtype(np.dtype(dtype).base), np.dtype(dtype).shape
    except TypeError as error:
        raise translated(error, "fromiter") from None
    items = list(iter if count < 0 else islice(iter, count))
    if len(items) < count:
        raise ArgumentError(f"fromiter: the iterator is too short: it gave {len(items)} items of {count}")
    result, shape = asarray(items, element), (len(items), *item_shape)
    if items and result.shape != shape:
        raise ShapeError(f"fromiter: each item must have shape {shape[1:]}, not {result.shape[1:]}")
    return result if items else ops.reshape(result, shape)


@gated(lambda host: np.array(host), direct=direct_calls.ARRAY)
def copy(a: Any, order: str = "K", subok: bool = False) -> Array:
    """A copy. It costs nothing until one of the two is written to."""
    return array(a, order=order)


def astype(
    x: Any, dtype: Any, /, order: str = "K", casting: Any = "unsafe", *, copy: bool = True, device: Any = None
) -> Array:
    """The elements as another dtype. A complex number loses its imaginary part in a real dtype, with a warning."""
    check_device(device)
    x, dtype = operand(x), dtypes.as_dtype(dtype)
    if casting != "unsafe" and not ops.can_cast(x.dtype, dtype, casting):
        raise DTypeError(f"astype: cannot cast from {x.dtype} to {dtype} under the rule {casting!r}")
    if device is not None and x.device is not (target := find_device(device)):
        x, copy = moved(x, target), False
    if not copy and dtype == x.dtype and _has_order(x, order, "astype"):
        return x  # type: ignore[no-any-return]
    return _converted(x, dtype, order, "astype", scalar=isinstance(x, Scalar))
