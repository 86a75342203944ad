"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any, cast

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import (
    WRITING,
    from_host,
    from_node,
    host_of,
    layout_of,
    meet,
    to_node,
    with_layout,
)
from ndfuse._array.demands import small_now
from ndfuse._array.gate import is_small
from ndfuse._array.placement import call_on, other_device
from ndfuse._array.relay import is_relayed, relaying
from ndfuse._array.scalar import IntegerScalar
from ndfuse._array.state import OUR_CLASSES
from ndfuse._array.subscripts import PICKS_ALLOWANCE, may_not_fit, small_key
from ndfuse._array.tape import NUMBERS
from ndfuse._array.writing import check_writeable, writable_host, write
from ndfuse._core import shapes
from ndfuse._core.devices import ACCELERATORS
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import DTypeError, ShapeError, translated
from ndfuse._core.foreign_arrays import INERT, as_element, without_mask
from ndfuse._core.mode import current_mode, silently
from ndfuse._ir.changing import ChangingNumber
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.threads import JOINABLE
from ndfuse._numpy.calls.floating_errors import reporting
from ndfuse._numpy.creation.conversion import asarray, listed_as_array
from ndfuse._numpy.elementwise.broadcasting import number_node
from ndfuse._numpy.indexing import masks
from ndfuse._numpy.indexing.advanced_indexing import Selection, gather, locate, scatter
from ndfuse._numpy.indexing.keys import parse

# What NumPy raises for a bad key or value. The general path has the better message.
_REFUSALS = (IndexError, TypeError, ValueError, OverflowError)


def get_item(x: Array, key: Any) -> Array:
    if ACCELERATORS and (device := other_device((x, key), {})):
        return cast(Array, call_on(device, get_item, x, key))
    if JOINABLE:
        meet(x)
    if (small := small_key(x, key, small_now, PICKS_ALLOWANCE)) is not None:
        try:
            return from_host(host_of(x)[small])
        except _REFUSALS:
            pass
    parsed = parse(layout_of(x), key)
    layout = parsed.layout
    if parsed.arrays:
        mask = masks.only_mask(parsed)
        if mask is not None and mask.shape == layout.shape:
            result = masks.read(with_layout(x, layout), mask)
            if result is not None:
                return result
        selection = locate(parsed)
        fetch = partial(gather, x, selection, scalar=not parsed.has_ellipsis)
        is_view = all(isinstance(index.array, IntegerScalar) for index in parsed.arrays)
        return relaying(x, key, fetch, partial(_store, x, selection)) if is_view else fetch()
    if layout.shape or parsed.has_ellipsis:
        return with_layout(x, layout)
    if is_small(0) and x.shape:
        return from_host(host_of(with_layout(x, layout))[()])
    return from_node(to_node(x, layout))


def _store(x: Array, selection: Selection, value: Array) -> None:
    check_writeable(x, "assignment")
    scatter(x, selection, value)


def _value_array(value: Any, dtype: DType) -> Array:
    if isinstance(value, ChangingNumber):
        return from_node(number_node(value, dtype, "assignment"))
    if isinstance(value, int | float | complex):
        try:
            return from_host(silently(np.array, value, dtype)[()])
        except (TypeError, ValueError, OverflowError) as error:
            raise translated(error, f"assigning {value!r} to {dtype} elements") from None
    return value if isinstance(value, Array) else asarray(without_mask(value), dtype)


def assigned_value(value: Any, dtype: DType, shape: shapes.Shape) -> Array:
    """The right side of an assignment, as an array that broadcasts to `shape`."""
    array = _value_array(value, dtype)
    extra = array.ndim - len(shape)
    if extra > 0 and all(n == 1 for n in array.shape[:extra]):
        array = with_layout(array, layout_of(array).permuted(range(extra, array.ndim)))
    if not shapes.fits(array.shape, shape):
        raise ShapeError(f"could not broadcast a value of shape {array.shape} into a target of shape {shape}")
    return array


def stored_by_numpy(store: Any, x: Array, key: Any, value: Any, allowance: float = 1.0) -> bool:
    """Try a small advanced write in NumPy, which checks everything before it changes anything."""
    kind = type(value)
    if (small := small_key(x, key, small_now, allowance)) is None:
        return False
    source = small_now(value) if kind in OUR_CLASSES else value if kind in NUMBERS else None
    if source is None or (hasattr(source, "dtype") and source.dtype.kind == "c" != x.dtype.kind):  # NumPy would warn
        return False
    try:
        with WRITING:
            silently(store, writable_host(x), small, source)
    except _REFUSALS:
        return False
    return True


def _casts_alike(source: DType, target: DType) -> bool:
    """Whether a list may first become an array. Python's integers, unlike an array's, must fit a narrower integer."""
    return source == target or (target.kind in "fc" and source.kind in "bif")


def set_item(x: Array, key: Any, value: Any) -> None:
    if ACCELERATORS and (device := other_device((x, key, value), {})):
        return cast(None, call_on(device, set_item, x, key, value))
    if JOINABLE:
        meet(x, value)
    if current_mode().reported and getattr(value, "dtype", None) is not x.dtype:
        return reporting(partial(set_item, x, key, value), np.array, "cast", value, x.dtype)
    if (listed := listed_as_array(value)) is not value and _casts_alike(listed.dtype, x.dtype):
        x[key] = listed
        return
    check_writeable(x, "assignment")
    if stored_by_numpy(operator.setitem, x, key, value, PICKS_ALLOWANCE) or is_relayed(value, x, key):
        return
    parsed = parse(layout_of(x), key)
    if not parsed.arrays:
        if type(value) not in INERT and not (parsed.layout.shape or parsed.has_ellipsis):
            value = as_element(value)
        if may_not_fit(value, x.dtype) and not (isinstance(value, Array) and current_mode().recorders):
            value = value.item()
        write(with_layout(x, parsed.layout), assigned_value(value, x.dtype, parsed.layout.shape))
        return
    value, mask = _value_array(value, x.dtype), masks.only_mask(parsed)
    if mask is not None and value.ndim > 1 and mask.ndim == x.ndim and not isinstance(key, tuple):
        raise DTypeError(f"assignment under a mask needs a 0-d or 1-d value, not one of shape {value.shape}")
    if mask is None or not masks.blend(x, parsed, mask, value):
        selection = locate(parsed)
        scatter(x, selection, assigned_value(value, x.dtype, selection.region.shape))


def scatter_at(x: Array, key: Any, values: Any, combiner: Elementwise | None, *, trusted: bool = False) -> None:
    """`x[key] = combiner(x[key], values)`, one element at a time, so that repeated indices accumulate.

    The values are first cast to the dtype of `x`. With no combiner they replace what is there.
    Indices that are `trusted` to be in range are not checked.
    """
    check_writeable(x, "at")
    values = _value_array(values, x.dtype)
    parsed = parse(layout_of(x), key)
    if not parsed.arrays:
        parsed = parse(parsed.layout, True)
    selection = locate(parsed, trusted=trusted)
    scatter(x, selection, assigned_value(values, x.dtype, selection.region.shape), combiner)
