"""The array class: its operators, methods and protocols put together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import callers
from ndfuse._array.cell import CLOSED
from ndfuse._array.methods import Methods
from ndfuse._array.operators import Operators
from ndfuse._array.protocols import Protocols
from ndfuse._array.pytorch_habits import TensorMethods
from ndfuse._array.state import register
from ndfuse._core.devices import CPU, Device
from ndfuse._core.errors import DTypeError


class Array(Operators, Methods, Protocols, TensorMethods):
    """An n-dimensional array that follows NumPy's rules. Make one with `asarray`, `zeros`, `arange` and the like.

    Operations on it are recorded, and run as fused kernels when a value is needed.
    """

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __new__(
        cls, shape: Any, dtype: Any = float, buffer: Any = None, offset: int = 0, strides: Any = None, order: Any = None
    ) -> Any:
        if buffer is None and strides is None:
            x = ops.empty(shape, dtype, order or "C")
        else:
            x = ops.host.call_on_host(np.ndarray, "ndarray.__new__", (shape, dtype, buffer, offset, strides, order), {})
        return x if cls is Array or not isinstance(x, Array) else ops.conversion.as_class(cls, x, None)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("ndfuse."):
            cls.__bases__ = tuple(ops.conversion.Subclassed if base is Array else base for base in cls.__bases__)

    def __class_getitem__(cls, parameters: Any) -> type[Array]:
        return cls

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

    def __iter__(self) -> Iterator[Array]:
        if callers.is_bytearray():
            return cast(Iterator[Array], iter(self.tobytes()))
        if not self.shape:
            raise DTypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(ops.any(self == value))


register(Array, [np.ndarray])
