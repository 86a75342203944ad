"""The array class: its state, its attributes, and the way in to indexing."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _ops as ops
from ndfuse._array.cell import ALONE, CLOSED, Cell
from ndfuse._array.eager import BASIC_INDEXES, CLASS_FOR, NUMBERS, OUR_CLASSES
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


class View(NamedTuple):
    """How an array reads its cell's bytes."""

    layout: Layout
    dtype: DType
    writeable: bool = True


def _is_basic(key: Any) -> bool:
    if type(key) is not tuple:
        return type(key) in BASIC_INDEXES
    for item in key:  # noqa: SIM110 (`all` takes three times as long)
        if type(item) not in BASIC_INDEXES:
            return False
    return True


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
        if not self.shape:
            raise DTypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(ops.any(self == value))

    def __getitem__(self, key: Any) -> Array:
        cell = self._cell
        if self._stamp is cell.host and (type(key) is int or _is_basic(key)) and current_mode().eager_below:
            try:
                part = self._host[key]
            except Exception:
                return ops.get_item(self, key)
            result = _new(CLASS_FOR[type(part)])
            if type(part) is not np.ndarray:
                result._host, result._cell, result._stamp, result._view = part, ALONE, _ALONE_STAMP, None
                return result
            if cell is not ALONE and current_mode().scope is None:
                result._host, result._cell, result._stamp, result._view = part, cell, self._stamp, None
                return result
        return ops.get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        cell, mode, kind = self._cell, current_mode(), type(value)
        if self._stamp is cell.host and cell.node is None and (type(key) is int or _is_basic(key)) and mode.eager_below:
            ours = kind in OUR_CLASSES and value._stamp is value._cell.host
            if ours or kind in NUMBERS:
                try:
                    mode.run_fast(operator.setitem, self._host, key, value._host if ours else value)
                    return
                except Exception:
                    pass
        ops.set_item(self, key, value)


CLASS_FOR[np.ndarray] = Array
OUR_CLASSES.add(Array)
