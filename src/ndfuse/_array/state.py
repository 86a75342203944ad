"""What an array is made of, and its value on the host."""

from __future__ import annotations

import gc
from itertools import count
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndfuse._array.cell import ALONE, Cell, cell_holding, keep_for_good, on_device
from ndfuse._array.former_memory import FORMER_MEMORY, SMALLEST
from ndfuse._core import intrinsics
from ndfuse._core.collector import leave_to_counting
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import BFLOAT16, CANONICAL, DType, HostArray
from ndfuse._core.layout import Layout, contiguous, memory_order
from ndfuse._core.memo import Memo
from ndfuse._core.mode import Mode, current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir.node import Node
from ndfuse._ir.operation import weight_of
from ndfuse._ir.primitives.sources import CONSTANT
from ndfuse._runtime.backends import accelerator_for
from ndfuse._runtime.cuts import advance
from ndfuse._runtime.evaluate import evaluate

if TYPE_CHECKING:
    from ndfuse._array.array import Array

# Filled in as our classes are defined.
CLASS_FOR: dict[type, Any] = {}  # the class that wraps each of NumPy's array and scalar types
OUR_CLASSES: set[type] = set()
SCALARS: set[type] = set()

NDARRAY = _NDARRAY = np.ndarray  # a module with `__getattr__` is slow to look into
STALE = object()
EMPTY = _EMPTY = 0.5  # compiled, the second name is a C variable
FOREIGN = -1.0
_FLOAT64 = np.float64
_FORMS = Memo(4096)
_new_tuple = tuple.__new__
_next_number = count().__next__


class View(NamedTuple):
    """How an array reads its cell's bytes."""

    layout: Layout
    dtype: DType
    writeable: bool = True


class Form:
    """All that a function can know of an array without reading it. Equal forms are one object, so they hash quickly."""

    __slots__ = (
        "base_dtype",
        "base_shape",
        "device",
        "dtype",
        "is_in_c_order",
        "is_whole",
        "kind",
        "number",
        "offset",
        "shape",
        "size",
        "strides",
        "view",
        "writeable",
    )

    def __init__(self, kind: type, view: View, base_shape: Shape, base_dtype: DType, device: Device) -> None:
        self.kind, self.view, self.base_shape, self.base_dtype = kind, view, base_shape, base_dtype
        self.device = device
        self.number: int = _next_number() & 0xFFFFF  # a hash, which compiled code can mix without calls
        layout, self.dtype, self.writeable = view[:]
        shape, strides, offset = layout[:]
        width = self.dtype.itemsize
        self.shape, self.size = shape, weight_of(prod(shape))
        self.offset, self.strides = offset * width, tuple([stride * width for stride in strides])
        self.is_whole = self.dtype is base_dtype and shape == base_shape and layout == contiguous(shape)
        self.is_in_c_order = self.is_whole or _descend(shape, strides)
        leave_to_counting((self, view, layout))

    def over(self, base: HostArray) -> HostArray:
        if self.is_whole and self.writeable and base.shape == self.base_shape:
            return base
        if not self.size:
            return self.view.layout.over(base, self.view.dtype)
        return NDARRAY(self.shape, self.dtype, base, self.offset, self.strides)


def _descend(shape: Shape, strides: tuple[int, ...]) -> bool:
    """Whether no axis takes longer steps than one before it."""
    last = None
    for k in range(len(shape)):
        if shape[k] > 1:
            if last is not None and abs(strides[k]) > last:
                return False
            last = abs(strides[k])
    return True


class ArrayState:
    """`_host` is a NumPy view of the value, good while `_stamp` is the cell's `host`.

    `_view` is None until it has been worked out from those two, and `_form` until it is asked for.
    A float64 scalar may keep a Python float as its `_value`, since that is far quicker to make than NumPy's.
    `_size` is what the gate weighs: the elements, but 0 for an evaluated scalar and `EMPTY` for none. It is `FOREIGN`
    in a user's subclass.
    """

    __slots__ = ("__weakref__", "_cell", "_form", "_size", "_stamp", "_value", "_view")
    if TYPE_CHECKING:
        _cell: Cell
        _form: Form | None
        _size: float
        _stamp: Any
        _value: Any
        _view: View | None

    @property
    def _host(self) -> Any:
        return strong_value(self)

    @_host.setter
    def _host(self, host: Any) -> None:
        self._value = host


def strong_value(x: ArrayState) -> Any:
    if type(x._value) is float:
        x._value = _FLOAT64(x._value)
    return x._value


class Classes:
    """The two of `CLASS_FOR` that nearly every operation needs."""

    __slots__ = ("array", "real")
    if TYPE_CHECKING:
        array: Any
        real: Any


CLASSES = _CLASSES = Classes()


def register(kind: type[Array], wrapped: list[type]) -> None:
    """Make a class one of ours, and the one that wraps these types of NumPy."""
    OUR_CLASSES.add(kind)
    CLASS_FOR.update(dict.fromkeys(wrapped, kind))
    _CLASSES.array, _CLASSES.real = CLASS_FOR[NDARRAY], CLASS_FOR.get(_FLOAT64)
    intrinsics.inherit_operators(kind)


def alone_with(value: Any) -> Any:
    """An array that has no cell yet, since nothing else sees its value: NumPy's array or scalar, or a float."""
    if type(value) is _NDARRAY:
        x = intrinsics.allocate(_CLASSES.array)
        x._size = intrinsics.array_size(value) or _EMPTY
    else:
        is_real = type(value) is float or type(value) is _FLOAT64
        x = intrinsics.allocate_scalar(_CLASSES.real if is_real else CLASS_FOR[type(value)])
        x._size = 0.0
    x._value, x._cell = value, ALONE  # in pairs here and elsewhere, since four at once would build a tuple
    x._stamp, x._view = ALONE.host, None
    x._form = None
    return x


def wrap(value: Any) -> Array:
    """An array that takes over a NumPy result, which is dense and not bfloat16."""
    result: Array = alone_with(value)
    mode = current_mode()
    if mode.scope is not None:
        mode.scope.enrol(result)
    return result


def new_array(kind: type, cell: Cell, view: View, form: Form | None, mode: Mode) -> Any:
    x = intrinsics.allocate(kind)
    x._value, x._cell = None, cell
    x._stamp, x._view = STALE, view
    x._form, x._size = form, (weight_of(prod(view[0][0])) if form is None else form.size) or _EMPTY
    if mode.scope is not None:
        mode.scope.enrol(x)
    return x


def array_in(buffer: Any, form: Form, mode: Mode) -> Any:
    """A new array that takes over a buffer on a GPU."""
    node = on_device(buffer, form.device)
    x = new_array(form.kind, cell_holding(node), form.view, form, mode)
    advance(node, mode)
    return x


def host_order(host: HostArray) -> tuple[int, ...]:
    """The axes from outermost to innermost."""
    return memory_order([Layout(host.shape, host.strides)])


def in_memory_order(host: HostArray) -> HostArray:
    """The transpose whose strides descend."""
    flags = host.flags
    if flags.c_contiguous or flags.f_contiguous:
        return host if flags.c_contiguous else host.T
    return host.transpose(host_order(host))


def own_cell(x: ArrayState) -> Cell:
    """Give a cell to an array that was alone with its memory, so that it can have views."""
    cell = Cell(in_memory_order(x._value))
    cell.owner, cell.born = intrinsics.weak(x), -1
    if x._cell is ALONE:  # another thread may have got there first, and two cells must not own one memory
        x._cell, x._stamp = cell, cell.host
    return x._cell


def view_of(x: ArrayState) -> View:
    """An array's layout, dtype and right to write."""
    view, host, stamp = x._view, x._value, x._stamp  # together, since another thread that reads `x` may change them
    if view is None:
        if type(x) in SCALARS:
            return View(contiguous(()), CANONICAL[strong_value(x).dtype], False)
        width, offset = host.itemsize, 0
        if stamp is ALONE.host:
            own_cell(x)
        elif host.size and host is not stamp:
            offset = (intrinsics.address(host) - intrinsics.address(stamp)) // width
        layout = _new_tuple(Layout, (host.shape, tuple([stride // width for stride in host.strides]), offset))
        fields = layout if host.size else contiguous(host.shape), CANONICAL[host.dtype], host.flags.writeable
        view = x._view = _new_tuple(View, fields)
    return view


def is_writeable(x: ArrayState) -> bool:
    """Working out a missing view would take several times as long as a small write."""
    host, view = x._value, x._view
    return type(x) not in SCALARS and bool(host.flags.writeable if view is None else view[2])


def set_view(x: ArrayState, view: View) -> None:
    """Change how an array itself reads its base."""
    view_of(x)
    take_view(x, view)


def take_view(x: ArrayState, view: View) -> None:
    x._view, x._form = view, None
    x._size = (weight_of(prod(view[0][0])) or _EMPTY) if type(x) in OUR_CLASSES else FOREIGN
    x._value, x._stamp = None, STALE


def form_of(x: ArrayState) -> Form | None:
    """It is None for an array with no base: a closed one, or an evaluated scalar."""
    form = x._form
    if form is None:
        view = view_of(x)
        cell = x._cell
        base = cell.host if cell.node is None else cell.node
        if cell is ALONE or base is None:
            return None
        device = base.device if type(base) is Node else None
        form = x._form = known_form(type(x), view, base.shape, CANONICAL[base.dtype], device or CPU)
    return form


def known_form(kind: type, view: View, base_shape: Shape, base_dtype: DType, device: Device) -> Form:
    key = kind, view, base_shape, base_dtype, id(device)  # which hashes sooner than its name
    form: Form | None = _FORMS.get(key)
    if form is None:
        form = Form(kind, view, base_shape, base_dtype, device)
        _FORMS.put(intrinsics.untracked(key), form)
    return form


def size_of(x: ArrayState) -> float:
    """As a float, which compiled code holds in a register whatever the size."""
    if x._size >= 1:
        return x._size
    return float(x._value.size if x._view is None else x._view.layout.size) if x._size else 1.0


def shape_of(x: ArrayState) -> Shape:
    form, view = x._form, x._view
    if form is not None:
        return form.shape
    return view.layout.shape if view is not None else () if type(x._value) is float else x._value.shape


def peek(x: ArrayState) -> Any:
    """The value on the host, for a reader that cannot affect the program, so that transforms need not know."""
    cell = x._cell
    if x._stamp is cell.host:
        return strong_value(x)
    if cell.node is not None and cell.node.device is not CPU:
        return _downloaded(x)
    if cell is ALONE:  # another thread has just given it a cell
        return peek(x)
    view, form, mode = view_of(x), x._form, current_mode()
    base = cell.readable(view)
    host = view.layout.over(base, view.dtype) if form is None else form.over(base)
    # Work that runs at once tells transforms nothing, and NumPy widens bfloat16 beside a Python float.
    remembered = view[1] is not BFLOAT16 and not mode.recorders and cell.host is base and cell.exports is None
    if type(x) in SCALARS:
        if remembered:
            keep_for_good(cell.current())
            x._value, x._cell, x._stamp, x._view, x._form = host[()], ALONE, ALONE.host, None, None
            x._size = 0.0
        return host[()]
    if not view[2]:
        host.flags.writeable = False
    if cell.owner is None:
        cell.owner = intrinsics.weak(x)
    if remembered:
        x._value, x._stamp = host, base
        if base.nbytes >= SMALLEST:
            _forget_former_memory(FORMER_MEMORY.enter(base, cell))
    return host


def host_if_like(x: Any, dtype: DType, shape: Shape, strides: tuple[int, ...]) -> Any:
    """The value of a plain array that has it at hand, with these strides in bytes. Otherwise None."""
    if type(x) is not _CLASSES.array:
        return None
    array = x
    host = array._value
    if array._stamp is not array._cell.host or type(host) is not NDARRAY or intrinsics.array_dtype(host) is not dtype:
        return None
    return host if intrinsics.has_layout(host, shape, strides) else None


def _forget_former_memory(cells: list[Cell]) -> None:
    for referrer in gc.get_referrers(*cells) if cells else ():
        if type(referrer) is CLASS_FOR[NDARRAY] and referrer._stamp is not referrer._cell.host:
            set_view(referrer, view_of(referrer))


def _downloaded(x: ArrayState) -> Any:
    """A new copy of an array on a GPU. Only the part of the base that it spans crosses."""
    (layout, dtype, _), node = view_of(x), x._cell.current()
    if node.primitive is CONSTANT and node.data is None and node.dtype == dtype:
        host = layout.over(np.array(node.params))
    elif not layout.size and not node.is_abstract:
        host = np.empty(layout.shape, dtype)
    else:
        evaluate((node,))
        low, high = layout.span
        accelerator = accelerator_for(node.device or CPU)
        part = accelerator.read(node.data, low * dtype.itemsize, (high + 1 - low) * dtype.itemsize)
        host = layout._replace(offset=layout.offset - low).over(part, dtype)
    return host[()] if type(x) in SCALARS else host
