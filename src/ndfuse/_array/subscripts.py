"""`x[key]` and `x[key] = value` at the gate, for keys of integers and slices, and for small arrays of positions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import typecheck
from ndfuse._array.cell import ALONE, WRITING
from ndfuse._array.gate import Gated, is_on_host, numpy_runner, operand_size, small_host, view_of_host
from ndfuse._array.heat import HEAT
from ndfuse._array.recipes import view_with_form
from ndfuse._array.state import (
    CLASSES,
    NDARRAY,
    OUR_CLASSES,
    SCALARS,
    ArrayState,
    Form,
    View,
    alone_with,
    form_of,
    known_form,
    shape_of,
    size_of,
    strong_value,
    wrap,
)
from ndfuse._core import host_loops, intrinsics
from ndfuse._core.dtypes import BOOL, FLOAT64
from ndfuse._core.errors import REFUSALS
from ndfuse._core.layout import Layout
from ndfuse._core.memo import NumberMemo
from ndfuse._core.mode import Mode, current_mode
from ndfuse._core.shapes import MAX_DIMS
from ndfuse._ir.bind import report_unrepeatable
from ndfuse._runtime.budget import is_main_thread

_INTEGERS = frozenset([np.dtype(code).type for code in np.typecodes["AllInteger"]])
_NOT_BASIC = -1
_VIEWS = NumberMemo(4096)  # a form, a key, and the form of the view that they give
# In the time of one element's arithmetic, NumPy passes this many equal elements of a mask. A change takes `_RUN`.
_SKIPPED, _RUN = 8.0, 4.0
# A gather or scatter is never remembered, and its Python takes the 150 µs in which NumPy picks 100,000 elements.
PICKS_ALLOWANCE = 3.0
_set_item, _count_nonzero, _new_tuple = operator.setitem, np.count_nonzero, tuple.__new__


def may_not_fit(value: Any, target: Any) -> bool:
    """Under a basic key, NumPy checks a scalar for signed integers as it does a Python number."""
    if target.kind != "i" or not (type(value) in SCALARS or isinstance(value, np.generic)):
        return False
    return value.dtype.kind in "iuf" and not np.can_cast(value.dtype, target)


def _assign(target: Any, value: Any) -> None:
    if type(value) in SCALARS and may_not_fit(value, target.dtype):
        report_unrepeatable("checks that a scalar fits")
    ops.set_item(target, ..., value)


def _target_dtype(operands: Any) -> Any:
    return [operands[0].dtype] * 2


def _fill_under(target: Any, mask: Any, value: Any) -> None:
    ops.set_item(target, mask, value)


_ASSIGN = Gated("assign", _assign, None, _target_dtype, True)
_FILL_UNDER = Gated("fill under a mask", _fill_under, None, None, True)


def _integer(item: Any) -> Any:
    """An index as an integer of Python or NumPy, or None if it is another thing, or is not evaluated."""
    kind = type(item)
    if kind is int:
        return item
    x = typecheck.as_array(item, ArrayState)
    if x is not None:
        item = x._value
        kind = type(item) if x._cell is ALONE else kind
    return item if kind in _INTEGERS else None


def _mixed(token: int, item: Any) -> int:
    """A hash that is the same in every run, which that of None is not."""
    if item is None:
        return (31 * token + 7) & 0x3FFFFFFF
    if type(item) is not int:
        item = _integer(item)
        if item is None:
            return _NOT_BASIC
        item = int(item)
    return (8191 * token + intrinsics.low_bits(item) + 11) & 0x3FFFFFFF


def _item_token(token: int, item: Any) -> int:
    if type(item) is not slice:
        return _mixed(token + 1, None) if item is Ellipsis else _mixed(token, item)
    bounds = item
    token = _mixed(token + 2, bounds.start)
    token = token if token < 0 else _mixed(token, bounds.stop)
    return token if token < 0 else _mixed(token, bounds.step)


def _token(key: Any) -> int:
    """What a key adds to the path."""
    if type(key) is not tuple:
        return _item_token(1, key)
    token, items = 1, key
    for item in items:
        token = _item_token(token, item)
        if token < 0:
            break
    return token


def _plain_key(key: Any) -> Any:
    """A basic key with Python's integers alone."""
    if type(key) is tuple:
        return tuple([_plain_key(item) for item in key])
    if type(key) is slice:
        return slice(_plain_key(key.start), _plain_key(key.stop), _plain_key(key.step))
    return key if key is None or key is Ellipsis else int(key)


def _is_same_key(key: Any, plain: Any) -> bool:
    """Comparing slices with `==` builds tuples of their bounds."""
    if key is plain:
        return True
    if type(plain) is int:
        return bool(_integer(key) == plain)
    if type(key) is not type(plain):
        return False
    if type(key) is slice:
        bounds, known = key, plain
        return (
            (bounds.start is known.start or _is_same_key(bounds.start, known.start))
            and (bounds.stop is known.stop or _is_same_key(bounds.stop, known.stop))
            and (bounds.step is known.step or _is_same_key(bounds.step, known.step))
        )
    items, others = key, plain
    if len(items) != len(others):
        return False
    for k in range(len(items)):
        if not _is_same_key(items[k], others[k]):
            return False
    return True


def _is_element(x: ArrayState, key: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    for item in items:
        if item is None or item is Ellipsis or type(item) is slice:
            return False
    return len(items) == len(shape_of(x))


def _on_host(x: Any, key: Any, mode: Mode) -> Any:
    """An element or a view of an array that `is_on_host`."""
    host = x._value
    try:
        part = host_loops.subscript(host, key)
    except REFUSALS:
        return ops.get_item(x, key)
    if type(part) is not NDARRAY:
        return alone_with(part)
    view = view_of_host(x, host, part, mode) if x._size else None  # a scalar has no memory to view
    return ops.get_item(x, key) if view is None else view


def _remembered_view(x: Any, key: Any, token: int, mode: Mode) -> Any:
    form = form_of(x)
    if form is None or form.kind is not CLASSES.array or x._cell.node is x._cell.host:
        return ops.get_item(x, key)
    name = (form.number << 30) + token
    known = _VIEWS.get(name)
    if known is not None and known[0] is form and _is_same_key(key, known[1]):
        return view_with_form(x, known[2], mode)
    plain = _plain_key(key)
    if mode.is_small(0) and is_on_host(x, False):
        result = _on_host(x, key, mode)
    elif (layout := _subscripted(form.view[0], plain)) is not None:
        view = _new_tuple(View, (layout, form.dtype, form.writeable))
        if known is None and mode.recorders and type(key) is int:
            # Most rows of a sequence are met once, and their forms would only fill the tables.
            _VIEWS.put(name, (None,))
            return view_with_form(x, Form(form.kind, view, form.base_shape, form.base_dtype, form.device), mode)
        result = view_with_form(x, known_form(form.kind, view, form.base_shape, form.base_dtype, form.device), mode)
    else:
        result = ops.get_item(x, key)
    if type(result) is form.kind and result._cell is x._cell:
        _VIEWS.put(name, (form, plain, form_of(result)))
    return result


def _subscripted(layout: Any, key: Any) -> Any:
    """The layout of a plain key's view. It is None for an element, an empty view, and whatever may be an error."""
    shape, strides, offset = layout[:]
    items = key if type(key) is tuple else (key,)
    spare = len(shape) - len(items) + items.count(None)  # the axes that no item takes
    if Ellipsis not in items:
        items += (Ellipsis,)
    else:
        spare += 1
    if spare < 0 or items.count(Ellipsis) > 1 or len(shape) + len(items) > MAX_DIMS:
        return None
    extents, steps, axis = [], [], 0
    for item in items:
        if item is None:
            extents.append(1)
            steps.append(0)
        elif item is Ellipsis:
            extents += shape[axis : axis + spare]
            steps += strides[axis : axis + spare]
            axis += spare
        else:
            extent, stride = shape[axis], strides[axis]
            if type(extent) is not int:  # it varies
                return None
            if type(item) is int:
                if not -extent <= item < extent:
                    return None
                offset += item % extent * stride
            else:
                picks = range(*item.indices(extent)) if item.step != 0 else None
                if not picks:
                    return None
                extents.append(len(picks))
                steps.append(stride * picks.step if len(picks) > 1 else stride)
                offset += picks.start * stride
            axis += 1
    return _new_tuple(Layout, (tuple(extents), tuple(steps), offset)) if extents and 0 not in extents else None


def get_item(x: Any, key: Any) -> Any:
    mode, token = current_mode(), _token(key)
    if token < 0:
        return _picked(x, key, mode)
    if mode.is_small(0):
        is_element = _is_element(x, key) if HEAT.is_recording or x._stamp is not x._cell.host else False
        if (is_element or not HEAT.is_recording) and is_on_host(x, is_element):
            result = _on_host(x, key, mode)
            if type(result) is not CLASSES.array:
                return result
        else:
            result = _remembered_view(x, key, token, mode)
        if HEAT.is_on and is_main_thread():
            HEAT.extend(token)
        return result
    return _remembered_view(x, key, token, mode)


def transposed(x: Any) -> Any:
    mode = current_mode()
    if HEAT.is_recording or not mode.is_small(0) or x._size <= 0 or not is_on_host(x, False):
        return ops.transpose(x)
    host = x._value
    view = view_of_host(x, host, host.T, mode)
    return ops.transpose(x) if view is None else view


def _sliced_size(shape: tuple[int, ...], items: list[Any]) -> float:
    """About how many elements each pick of an advanced key brings. It only chooses a path, so it may be off."""
    size, axis = 1.0, 0
    for item in items:
        if item is Ellipsis:
            return float(prod(shape))
        if type(item) is slice:
            size *= len(range(shape[axis])[item])
        if item is not None:
            axis += item.ndim if type(item) is NDARRAY and intrinsics.array_dtype(item) is BOOL else 1
    for extent in shape[axis:]:
        size *= extent
    return size


def _index_host(index: ArrayState, host_if_small: Callable[[Any], Any], allowance: float, mode: Mode) -> Any:
    """Positions are evaluated in any case, to be checked. A mask that is not small may be fused instead."""
    host = host_if_small(index) if mode.is_small(index._size) else None
    if host is not None or index._size <= 1:
        return host
    is_wanted = mode.is_small(index._size / allowance) and index.dtype is not BOOL  # type: ignore[attr-defined]
    return index._value if is_wanted and is_on_host(index, True) else None


def _most_picks(items: Any, counts_masks: bool) -> float:
    """The most that any array among some items picks, or -1 if there is none."""
    picks = -1.0
    for item in items:
        if type(item) is list or type(item) is range:
            picks = max(picks, float(len(item)))
            item = item[0] if item else None
        if type(item) is NDARRAY and item.ndim:
            is_counted = counts_masks and intrinsics.array_dtype(item) is BOOL
            picks = max(picks, float(_count_nonzero(item) if is_counted else intrinsics.array_size(item)))
    return picks


def small_key(x: Any, key: Any, host_if_small: Callable[[Any], Any], allowance: float) -> Any:
    """An advanced key in NumPy's terms, if it picks less than `allowance` times a small size, and otherwise None."""
    mode = current_mode()
    if not mode.is_small(0):
        return None
    items = []
    for item in key if type(key) is tuple else (key,):
        if type(item) in OUR_CLASSES:
            item = _index_host(item, host_if_small, allowance, mode)
            if item is None:
                return None
        elif type(item) is tuple:  # as `where` gives
            item = [host_if_small(part) if type(part) in OUR_CLASSES else part for part in item]
            for part in item:
                if part is None:
                    return None
        items.append(item)
    try:
        picks = _most_picks(items, False)
        if picks > 0 and not mode.is_small(size_of(x)):
            each = _sliced_size(shape_of(x), items)
            picks = each * (picks if mode.is_small(each * picks / allowance) else _most_picks(items, True))
        if picks >= 0 and mode.is_small(picks / allowance):
            return tuple(items) if type(key) is tuple else items[0]
    except REFUSALS:
        pass
    return None


def _middling_mask(x: ArrayState, key: Any, mode: Mode, may_evaluate: bool) -> Any:
    """A key of one mask and then slices, in NumPy's terms, if it is followed sooner than a plan could be found."""
    mask, *others = key if type(key) is tuple else (key,)
    for item in others:
        if type(item) is not slice or _token(item) < 0:
            return None
    if not mode.is_small(mask._size / _SKIPPED) or not is_on_host(x, False) or not is_on_host(mask, may_evaluate):
        return None
    host = mask._value
    count, each = float(_count_nonzero(host)), size_of(x) / mask._size
    work = _RUN * min(count, mask._size - count) if each == 1 else count * each / PICKS_ALLOWANCE
    if not mode.is_small(mask._size / _SKIPPED + work):
        return None
    return (host, *others) if type(key) is tuple else host


def _positions(x: Any, key: Any, mode: Mode, is_read: bool) -> Any:
    """`small_key`, with the array on the host. A write under a pending mask is better fused with it."""
    if type(x) is not CLASSES.array:
        return None
    first = key[0] if type(key) is tuple and key else key
    if type(first) is CLASSES.array and not mode.is_small(size_of(first)) and first.dtype is BOOL:
        return _middling_mask(x, key, mode, is_read)
    positions = small_key(x, key, small_host, PICKS_ALLOWANCE)
    return positions if positions is not None and is_on_host(x, True) else None


def _picked(x: Any, key: Any, mode: Mode) -> Any:
    """`x[key]` for a key that is not basic."""
    positions = _positions(x, key, mode, True)
    if positions is not None:
        try:
            part = host_loops.gather(x._value, positions)
        except REFUSALS:
            return ops.get_item(x, key)
        return wrap(part) if type(part) is NDARRAY and intrinsics.is_own_and_dense(part) else ops.from_host(part)
    return ops.get_item(x, key)


def _set_picks(x: Any, key: Any, value: Any, size: float, mode: Mode) -> None:
    """`x[key] = value` for a key that is not basic, or operands that are not plain. `size` is the value's."""
    is_fill = size == 0 and _is_mask_of(x, key)
    is_small_fill = is_fill and mode.is_small(size_of(x))
    if is_small_fill and _is_hot_write(_FILL_UNDER, x, mode):
        if _FILL_UNDER.recall((x, key, value), None, mode, True) is not None:
            return
    positions = _positions(x, key, mode, False) if size >= 0 else None
    if positions is not None and _stored(x, positions, value, mode, False):
        return
    if is_small_fill or not is_fill or _FILL_UNDER.recall((x, key, value), None, mode, False) is None:
        ops.set_item(x, key, value)


def set_item(x: Any, key: Any, value: Any) -> None:
    mode, token, size = current_mode(), _token(key), operand_size(value)
    if token < 0 or size < 0 or type(x) is not CLASSES.array:
        _set_picks(x, key, value, size, mode)
        return
    is_eager = mode.is_small(0)
    if is_eager and x._cell.node is None and x._stamp is x._cell.host and (mode.is_small(size) or _is_evaluated(value)):
        # Copying evaluated elements is all that a kernel could do. A pending value in a hot loop is another matter.
        if (_is_evaluated(value) or not HEAT.is_recording or size <= 1) and _stored(x, key, value, mode):
            if size > 1 and is_main_thread():
                HEAT.extend(token)
                _ASSIGN.defers(size, mode)
            return
    if _is_element(x, key):
        if not (is_eager and _stored(x, key, value, mode)):
            ops.set_item(x, key, value)
        return
    target = _remembered_view(x, key, token, mode)
    if is_eager and is_main_thread():
        HEAT.extend(token)
    source = typecheck.as_array(value, ArrayState)
    if source is not None:
        if source._cell is target._cell and source._form is target._form is not None and target._form.writeable:
            return  # the second half of `x[key] += y`
    if written(_ASSIGN, target, value, mode) is None and not (
        mode.is_small(size_of(target)) and _stored(x, key, value, mode)
    ):
        ops.set_item(x, key, value)


def _is_mask_of(x: Any, key: Any) -> bool:
    return type(x) is type(key) is CLASSES.array and key.dtype is BOOL and shape_of(key) == shape_of(x)


def _is_evaluated(value: Any) -> bool:
    x = typecheck.as_array(value, ArrayState)
    if x is None:
        return True
    return x._stamp is x._cell.host


def _is_hot_write(writer: Gated, target: ArrayState, mode: Mode) -> bool:
    """Count a small write. One to a large base is never recorded, since that would copy the base."""
    size = size_of(target)
    if size <= 1 or not is_main_thread():
        return False
    is_hot = writer.defers(size, mode)
    if is_hot:
        cell = target._cell
        base = target._value if cell is ALONE else cell.host if cell.node is None else cell.node
        is_hot = base is not None and mode.is_small(base.size)
    HEAT.is_recording = is_hot
    return is_hot


def written(writer: Gated, target: ArrayState, value: Any, mode: Mode) -> Any:
    """Record a write, if it is remembered and is large or hot."""
    is_hot = mode.is_small(size_of(target))
    if is_hot and not _is_hot_write(writer, target, mode):
        return None
    return writer.recall_pair(target, value, mode, is_hot)


def host_for_writing(x: ArrayState) -> Any:
    """The memory of an array on the host that nothing else reads, or None. Hold `WRITING` unless it has no node."""
    if x._cell.exports is not None:
        return None
    if x._cell.node is not None and is_on_host(x, True):
        x._cell.writable(None)
    return x._value if x._cell.node is None and is_on_host(x, False) else None


def _stored(x: ArrayState, key: Any, value: Any, mode: Mode, is_basic: bool = True) -> bool:
    """Make a write in NumPy, which checks everything before it changes anything."""
    source = _source(value, x)
    if source is None:
        return False
    if x._cell.node is not None or (type(source) is NDARRAY and _may_overlap(x, value)):
        if not is_on_host(x, True):  # before the lock is taken, so that no other thread waits for the evaluation
            return False
        if intrinsics.is_only_thread():
            return _stored_in(host_for_writing(x), key, source, mode, is_basic)
        with WRITING:
            return _stored_in(host_for_writing(x), key, source, mode, is_basic)
    host = host_for_writing(x)
    if not _stored_in(host, key, source, mode, is_basic):
        return False
    # Another thread's write may move the array meanwhile, and then this one is made again.
    return x._cell.node is None and x._stamp is x._cell.host and x._value is host


def _may_overlap(x: ArrayState, value: Any) -> bool:
    """Whether a write may change its own source, so that it cannot be made twice."""
    source = typecheck.as_array(value, ArrayState)
    if source is None:
        return x._cell.shared is not False
    return source._cell is x._cell is not ALONE


def _source(value: Any, target: ArrayState) -> Any:
    x = typecheck.as_array(value, ArrayState)
    if x is None:
        return value
    if type(x._value) is float and type(target._value) is NDARRAY and intrinsics.array_dtype(target._value) is FLOAT64:
        return x._value
    return strong_value(x) if x._size == 0 or is_on_host(x, True) else None


def _stored_in(host: Any, key: Any, source: Any, mode: Mode, is_basic: bool) -> bool:
    if host is None:
        return False
    if host_loops.assign(host, key, source) if is_basic else host_loops.scatter(host, key, source):
        return True
    try:
        if type(source) is NDARRAY:
            dtype = intrinsics.array_dtype(source)
        else:
            dtype = (
                FLOAT64
                if isinstance(source, float)
                else None
                if type(source) is int
                else getattr(source, "dtype", None)
            )
        if dtype is intrinsics.array_dtype(host):  # so there is no cast to warn of
            host[key] = source
        elif dtype is not None and dtype.kind == "c" and host.dtype.kind != "c":
            return False
        else:
            numpy_runner(mode, is_main_thread())(_set_item, host, key, source)
    except REFUSALS:
        return False
    return True
