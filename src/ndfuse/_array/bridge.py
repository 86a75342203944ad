"""Between arrays, nodes and host memory. Functions build on these, and never touch an array's own state.

An evaluation may reuse the memory of a node that no array holds. So keep arrays, not nodes, across anything that
can evaluate, which includes `from_node` and `write`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import ref

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.cell import ALONE, CLOSED, Cell, on_device
from ndfuse._array.cell import WRITING as WRITING
from ndfuse._array.gate import small_host as small_host
from ndfuse._array.leases import leased
from ndfuse._array.scalar import FALSE, SCALAR_CLASSES, TRUE
from ndfuse._array.state import SCALARS, View, form_of, host_order, in_memory_order, new_array, take_view, wrap
from ndfuse._array.state import STALE as STALE
from ndfuse._array.state import peek as peek
from ndfuse._array.state import set_view as set_view
from ndfuse._array.state import view_of as view_of
from ndfuse._core import dtypes
from ndfuse._core.devices import ACCELERATORS, CPU, Device
from ndfuse._core.dtypes import BFLOAT16, CANONICAL, DType, HostArray
from ndfuse._core.errors import ArgumentError
from ndfuse._core.layout import Layout, contiguous, inverse_order
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, constant, evaluated, placeholder
from ndfuse._ir.node import Node, next_serial
from ndfuse._ir.primitives.transfer import TRANSFER
from ndfuse._ir.threads import JOINABLE, join
from ndfuse._ir.unreached import UNREACHED
from ndfuse._runtime.backends import backend_for


def _make(cls: type[Array], cell: Cell, view: View) -> Array:
    x: Array = new_array(cls, cell, view, None, current_mode())
    return x


@lru_cache(maxsize=4096)
def _dense_view(shape: Shape, dtype: DType, order: tuple[int, ...] | None) -> View:
    layout = contiguous(shape)
    return View(layout if order is None else layout.permuted(inverse_order(order)), dtype)


def from_node(node: Node, order: Sequence[int] | None = None, *, scalar: bool = True) -> Array:
    """A new array with a node's value, or a `Scalar` if it is 0-d and `scalar` is true.

    With an `order`, axis `k` of the node is axis `order[k]` of the array, which gives the array NumPy's strides.
    """
    cell = Cell()
    cls = SCALAR_CLASSES[dtypes.kind(node.dtype)] if scalar and not node.shape else Array
    x = _make(cls, cell, _dense_view(node.shape, node.dtype, None if order is None else tuple(order)))
    cell.assign(node)
    return x


def from_host(value: Any) -> Array:
    """A new array on the default device that takes over a NumPy array or scalar, which nothing else may write to."""
    dtype, mode = dtypes.native(value.dtype), current_mode()
    if isinstance(value, np.generic):
        return from_node(constant(value)) if dtype is BFLOAT16 or mode.device is not CPU else wrap(value)
    if (
        type(value) is not np.ndarray
        or not value.dtype.isnative
        or not value.flags.writeable
        or not value.flags.aligned
    ):
        value = np.array(value, dtype)
    elif not value.flags.forc and not in_memory_order(value).flags.c_contiguous:
        value = value.copy("K")
    x, recorders = wrap(value) if mode.device is CPU else _uploaded(value, mode.device), mode.recorders
    if dtype is BFLOAT16 or recorders:
        view_of(x)
        x._stamp, x._cell.born = STALE, next_serial()
    for recorder in recorders:
        recorder.created(x._cell.current())
    return x


def _uploaded(host: HostArray, device: Device) -> Array:
    order = None if host.flags.c_contiguous else host_order(host)
    buffer = backend_for(device).adopt(host if order is None else host.transpose(order))
    return from_node(on_device(buffer, device), order, scalar=False)


def from_device_memory(buffer: Any, device: Device, view: View) -> Array:
    """`from_shared`, for a buffer on a GPU."""
    cell = Cell(shared=True)
    cell.assign(evaluated(buffer, buffer.shape, buffer.dtype, device))
    return _make(Array, cell, view)


def from_shared(foreign: HostArray) -> Array:
    """An array over memory that its owner may read and write at any time."""
    dtype, width = dtypes.native(foreign.dtype), foreign.itemsize
    if foreign.flags.c_contiguous and foreign.dtype is dtype and foreign.size:  # the usual case, in a few steps
        view = View(contiguous(foreign.shape), dtype, foreign.flags.writeable)
        return _make(Array, Cell(np.asarray(foreign).reshape(-1), shared=True), view)
    if not foreign.dtype.isnative or any(stride % width for stride in foreign.strides):
        raise ArgumentError(
            f"cannot share memory of dtype {foreign.dtype} with strides {foreign.strides}; it needs a copy"
        )
    layout = Layout(foreign.shape, tuple(stride // width for stride in foreign.strides))
    low, high = layout.span if foreign.size else (0, -1)
    backwards = tuple(axis for axis, stride in enumerate(layout.strides) if stride < 0)
    lowest = np.flip(foreign, backwards) if backwards else foreign
    memory = np.lib.stride_tricks.as_strided(lowest.view(f"V{width}"), (high - low + 1,), (width,)).view(dtype)
    return _make(Array, Cell(memory, shared=True), View(layout._replace(offset=-low), dtype, foreign.flags.writeable))


def become(x: Array, other: Array) -> Array:
    """Make `x` the same view of the same memory as another array. Its earlier views keep the memory that it had."""
    view = view_of(other)
    x._cell = other._cell
    take_view(x, view)
    if x._cell.owner is not None and x._cell.owner() is other:
        x._cell.owner = ref(x)
    return x


def is_shared(x: Array) -> bool:
    return bool(x._cell.shared)


def close(x: Array) -> None:
    """Let go of an array's value for good. Its views and what was computed from it have their own hold."""
    if x is not TRUE and x is not FALSE:
        set_view(x, view_of(x))
        x._cell = CLOSED


def layout_of(x: Array) -> Layout:
    return view_of(x).layout


def with_layout(x: Array, layout: Layout, *, dtype: DType | None = None, writeable: bool = True) -> Array:
    """Another view of the same memory. The layout is over the whole base, as `layout_of(x)` is."""
    if type(x) in SCALARS:
        x = from_node(to_node(x), scalar=False)
    view, cell = view_of(x), x._cell
    if cell is CLOSED:
        cell.current()
    if cell.owner is None:
        cell.owner = ref(x)
    return _make(Array, cell, View(layout, view.dtype if dtype is None else dtype, writeable and view.writeable))


def base_of(x: Array) -> Array | None:
    """The array that owns a view's memory, or None for the owner."""
    cell = x._cell
    if cell.owner is None or cell.owner() is x:
        return None
    owner: Array | None = cell.owner()
    if owner is None:
        whole = cell.host if cell.node is None else cell.node
        owner = _make(Array, cell, View(contiguous(whole.shape), CANONICAL[whole.dtype]))
        cell.owner = ref(owner)
    return owner


def same_memory(x: Array, y: Array) -> bool:
    """Whether two arrays are views of one base."""
    return x is y or (x._cell is y._cell and x._cell is not ALONE)


def base_node(x: Array) -> Node:
    """The current value of all the memory that `layout_of(x)` counts in, with the dtype of `x`."""
    dtype, cell = view_of(x).dtype, x._cell
    if cell is ALONE:  # only a scalar still is
        return constant(x._host)
    return nodes.reinterpret(cell.snapshot() if cell.shared else cell.current(), dtype)


def plain_bases(arrays: Sequence[Array]) -> list[Node] | None:
    """The current value of each array's base, unless one is not on the default device, or others see its memory."""
    bases, device = [], current_mode().device
    for x in arrays:
        form, cell = x._form or form_of(x), x._cell
        if form is None or cell.is_seen_elsewhere():
            return None
        node = cell.node or cell.current()
        if node.device is not device or node.dtype is not form.base_dtype or node.shape != form.base_shape:
            return None
        bases.append(node)
    return bases


def stand_in_for(x: Array) -> Array:
    """The same view of a placeholder."""
    base = base_node(x)
    return with_layout(from_node(placeholder(base.shape, base.dtype), scalar=False), layout_of(x))


def to_node(x: Array, layout: Layout | None = None) -> Node:
    """The current value of an array, or of another layout over its base."""
    view, cell = x._view or view_of(x), x._cell
    layout = view.layout if layout is None else layout
    if cell.shared:
        return _copied(cell, View(layout, view.dtype)) if cell.node is None else nodes.view(base_node(x), layout)
    if (exports := cell.exports) is not None and not exports.before_graph_read(cell, View(layout, view.dtype)):
        return _copied(cell, View(layout, view.dtype))
    node = cell.node
    if type(x) not in SCALARS and (node is None or layout.shape != node.shape):  # others may be writing the rest
        with WRITING:
            return nodes.view(base_node(x), layout)
    if ACCELERATORS and type(x) in SCALARS and node is not None and node.device is CPU is not current_mode().device:
        # An evaluated scalar on the CPU is a number, which goes with any device, so a pending one must too.
        node = bind(TRANSFER, (node,), CPU, current_mode().device)
    return nodes.view(node if node is not None and node.dtype is view.dtype else base_node(x), layout)


def _copied(cell: Cell, view: View) -> Node:
    """A snapshot of just these elements, each once, out of memory that others may write."""
    layout, dtype, _ = view
    distinct = layout._replace(shape=tuple(n if s else min(n, 1) for n, s in zip(*layout[:2], strict=True)))
    return nodes.broadcast(cell.copy_of(distinct.over(cell.readable(view), dtype)), layout.shape)


def whole_node(x: Array) -> Node | None:
    """`to_node`, if the array's base has a node already, and the array is all of it in C order."""
    view, cell = x._view, x._cell
    node = cell.node
    if node is None or view is None or cell.is_seen_elsewhere() or node.dtype is not view.dtype:
        return None
    return node if view.layout == contiguous(node.shape) else None


def pending_node(x: Array) -> Node | None:
    """What must be evaluated before an array can be read."""
    node = x._cell.node
    return node if node is not None and node.data is None else None


def is_abstract(x: Any) -> bool:
    """Whether this is an array that stands for many values inside a transform, and so has none to read."""
    return isinstance(x, Array) and (node := pending_node(x)) is not None and node.is_abstract


def is_unreached(x: Any) -> bool:
    """Whether this is the gradient of an argument that the result did not depend on."""
    if not isinstance(x, Array) or x._cell.node is None or x._cell.node not in UNREACHED:
        return False
    return x._cell.current() in UNREACHED  # which an export may have written


def meet(*operands: Any) -> bool:
    """Join the transforms of other threads that follow these arrays, before the mode decides how to use them."""
    return join([node for x in operands if isinstance(x, Array) and (node := x._cell.node) is not None])


def host_of(x: Array) -> Any:
    """The value as a NumPy array or scalar, evaluated now. It is our own memory: do not write to it or keep it."""
    if JOINABLE:
        meet(x)
    recorders = current_mode().recorders
    if not recorders:
        return x._host if x._stamp is x._cell.host else peek(x)
    host, node = peek(x), to_node(x)
    for recorder in recorders:
        recorder.observed(node, host)
    return host


def number_of(x: Array) -> Any:
    """The element of a 0-d array as a Python number, for `float` and `complex`, which Python also calls unasked."""
    if JOINABLE:
        meet(x)
    for recorder in current_mode().recorders:
        recorder.converted(to_node(x))
    return host_of(x).item()


def export(x: Array, purpose: str) -> Any:
    """`host_of`, for code that may compute with the value where no transform can follow."""
    if JOINABLE:
        meet(x)
    for recorder in current_mode().recorders:
        recorder.exported(base_node(x), purpose)
    return peek(x)


def _is_small_part(host: HostArray, cell: Cell) -> bool:
    return cell is not ALONE and 16 * host.nbytes < cell.evaluated_host().nbytes


def snapshot(x: Array) -> HostArray:
    """A read-only NumPy array with the present value, which later writes leave alone. Our own code reads this way.

    It is a copy only if it is small, or a small part of its base, all of which a view would keep from being reused.
    """
    host = export(x, "conversion to a NumPy array")
    cell = x._cell
    if cell.is_seen_elsewhere() or host.size < 1024 or x.device is not CPU or _is_small_part(host, cell):
        copy = np.array(host, copy=x.device is CPU or None)
        copy.flags.writeable = False
        return copy
    view_of(x)
    return leased(host, set(), writeable=False, node=x._cell.current())
