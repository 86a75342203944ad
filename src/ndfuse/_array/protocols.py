"""How Python and other libraries read an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _ops as ops
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, DTypeError


def _only_element(x: Any, call: str) -> Any:
    if x._stamp is x._cell.host and type(x._host) is not np.ndarray:
        return x._host
    if x.shape:
        raise DTypeError(
            f"{call}: only 0-d arrays can be converted to Python scalars, and this one has shape {x.shape}"
        )
    return ops.host_of(x)[()]


class Protocols:
    __slots__ = ()

    __array_priority__ = 100.0

    def __bool__(self: Any) -> bool:
        if self._stamp is not self._cell.host or self._host.size != 1:
            if self.size != 1:
                raise ArgumentError(
                    f"the truth value of an array of shape {self.shape} is ambiguous; use .any(), .all() or .size"
                )
            return bool(ops.host_of(self))
        return bool(self._host)

    def __int__(self) -> int:
        return int(_only_element(self, "int").item())

    def __float__(self) -> float:
        return float(_only_element(self, "float").item())

    def __complex__(self) -> complex:
        return complex(_only_element(self, "complex").item())

    def __index__(self: Any) -> int:
        if self.dtype.kind not in "iu":
            raise DTypeError(f"only integer arrays can be used as an index, and this one is {self.dtype}")
        return int(_only_element(self, "index"))

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy or (dtype is not None and dtype != self.dtype):
            if copy is False:
                raise ArgumentError(f"cannot convert {self.dtype} to {np.dtype(dtype)} without a copy")
            return np.array(ops.host_of(self), dtype)
        return ops.snapshot(self)

    def __repr__(self: Any) -> str:
        values = np.array2string(np.asarray(ops.host_of(self)), separator=", ", prefix="Array(")
        return f"Array({values}, shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __str__(self: Any) -> str:
        return str(ops.host_of(self))

    def __format__(self: Any, specification: str) -> str:
        return format(ops.host_of(self), specification)
