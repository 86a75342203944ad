"""The array class: its state, its attributes, and the way in to indexing."""

from __future__ import annotations

from collections.abc import Iterator
from operator import setitem
from typing import Any, NamedTuple, cast

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import callers
from ndfuse._array.cell import ALONE, CLOSED, Cell
from ndfuse._array.eager import BASIC_INDEXES, CLASS_FOR, NDARRAY, NUMBERS, OUR_CLASSES, SCALARS, is_plain
from ndfuse._array.host_views import own_cell
from ndfuse._array.methods import Methods
from ndfuse._array.operators import Operators
from ndfuse._array.protocols import Protocols
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import DTypeError
from ndfuse._core.layout import Layout
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape

_new = object.__new__
_ALONE_STAMP = ALONE.host
_INT64 = np.int64
_ADVANCED = object()


class View(NamedTuple):
    """How an array reads its cell's bytes."""

    layout: Layout
    dtype: DType
    writeable: bool = True


def _basic(key: Any) -> Any:
    """The key itself, or `_ADVANCED` if it may give a copy."""
    kind = type(key)
    if kind is tuple:
        for item in key:
            if type(item) not in BASIC_INDEXES:
                return _ADVANCED
        return key
    return key if kind in BASIC_INDEXES else _ADVANCED


class Array(Operators, Methods, Protocols):
    """An n-dimensional array that follows NumPy's rules. Make one with `asarray`, `zeros`, `arange` and the like.

    Operations on it are recorded, and run as fused kernels when a value is needed.
    """

    # `_host` is a NumPy view of the value, good while `_stamp` is the cell's `host`. `_view` is None until it has
    # been worked out from those two. Only `_array.bridge` and the short paths here and in `eager` touch them.
    __slots__ = ("__weakref__", "_cell", "_host", "_stamp", "_view")
    _cell: Cell
    _host: Any
    _stamp: Any
    _view: View | None

    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, shape: Any, dtype: Any = float) -> Any:
        return ops.empty(shape, dtype)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("ndfuse."):
            cls.__bases__ = tuple(ops.conversion.Subclassed if base is Array else base for base in cls.__bases__)

    def __class_getitem__(cls, parameters: Any) -> type[Array]:
        return cls

    @property
    def shape(self) -> Shape:
        view = self._view
        return self._host.shape if view is None else view.layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        ops.attributes.set_shape(self, shape)

    @property
    def dtype(self) -> DType:
        view = self._view
        return self._host.dtype if view is None else view.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        view = self._view
        return self._host.size if view is None else view.layout.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> Device:
        node = self._cell.node
        return CPU if node is None else node.device or CPU

    @property
    def closed(self) -> bool:
        return self._cell is CLOSED

    def close(self) -> None:
        """Free the array now. Using it afterwards raises; its views, and results made from it, stay valid."""
        ops.close(self)

    def __len__(self) -> int:
        shape = self.shape
        if not shape:
            raise DTypeError("len() of a 0-d array")
        return shape[0]

    def __iter__(self) -> Iterator[Array]:
        if callers.is_bytearray():
            return cast(Iterator[Array], iter(self.tobytes()))
        if not self.shape:
            raise DTypeError("iteration over a 0-d array")
        return self._elements() if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def _elements(self) -> Iterator[Array]:
        cls = CLASS_FOR.get(self.dtype.type, Array)
        position, length = 0, len(self)
        while position < length:
            host, stamp = self._host, self._stamp
            cell = self._cell
            for element in (
                host[position:] if stamp is cell.host and host.ndim == 1 and current_mode().eager_below else ()
            ):
                if self._host is not host or stamp is not cell.host:
                    break
                result = _new(cls)
                result._host, result._cell = element, ALONE
                result._stamp, result._view = _ALONE_STAMP, None
                position += 1
                yield result
            if position < length:  # the array is pending, or has changed in a way that `host` does not show
                position += 1
                yield self[position - 1]

    def __contains__(self, value: Any) -> bool:
        return bool(ops.any(self == value))

    def __getitem__(self, key: Any) -> Array:
        if self._stamp is self._cell.host and current_mode().eager_below:
            form = type(key)
            index = key if form is int else key._host if form in SCALARS and type(key._host) is _INT64 else _basic(key)
            if index is not _ADVANCED:
                try:
                    part = (host := self._host)[index]
                except Exception:
                    return ops.get_item(self, key)
                kind = type(part)
                result = _new(CLASS_FOR[kind])
                result._host, result._view = part, None
                if kind is not NDARRAY:
                    result._cell, result._stamp = ALONE, _ALONE_STAMP
                    return result
                if type(self) is Array and current_mode().scope is None:
                    result._cell = own_cell(self) if self._cell is ALONE else self._cell
                    result._stamp = self._stamp
                    if self._host is host:  # or another thread has moved the array, and the stamp is not that of `part`
                        return result
        return ops.get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        cell, mode, kind = self._cell, current_mode(), type(value)
        if self._stamp is cell.host and cell.node is None and mode.eager_below:
            form = type(key)
            index = key if form is int else key._host if form in SCALARS and type(key._host) is _INT64 else _basic(key)
            ours = kind in OUR_CLASSES and value._stamp is value._cell.host
            if index is not _ADVANCED and (ours or kind in NUMBERS or (kind is NDARRAY and is_plain(value))):
                try:
                    mode.run_fast(setitem, self._host, index, value._host if ours else value)
                    # Another thread's write may have moved the array meanwhile, and then this one is made again.
                    if (cell.node is None and self._stamp is cell.host) or (ours and value._cell is self._cell):
                        return
                except Exception:
                    pass
        ops.set_item(self, key, value)


CLASS_FOR[np.ndarray] = Array
OUR_CLASSES.add(Array)
