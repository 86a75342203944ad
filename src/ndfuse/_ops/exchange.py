"""Sharing arrays with other libraries through DLPack, and with other processes through pickle."""

from __future__ import annotations

from collections.abc import Sequence
from pickle import PickleBuffer
from typing import Any, Literal

import numpy as np

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, share, snapshot
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes
from ndfuse._core.errors import DTypeError, ExchangeError, translated
from ndfuse._ops.conversion import asarray, check_device

__all__ = ["from_bytes", "from_dlpack"]

_BFLOAT16_HINT = "If the dtype is bfloat16, exchange a view of it as int16."


def _refusal(error: Exception, call: str) -> Exception:
    hint = f" {_BFLOAT16_HINT}" if "dtype" in str(error) else ""
    return ExchangeError(f"{call}: {error}{hint}")


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array over another library's memory, so that each side sees the other's writes; or a copy, if `copy`."""
    check_device(device)
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    try:
        foreign = np.from_dlpack(x, device=None if device is None else "cpu", copy=False if copy is False else None)
    except (BufferError, RuntimeError) as error:
        raise _refusal(error, "from_dlpack") from None
    return asarray(foreign, device=device, copy=bool(copy))


def to_dlpack(x: Array, copy: bool | None, **options: Any) -> Any:
    """The capsule for `Array.__dlpack__`."""
    try:
        np.empty(0, x.dtype).__dlpack__(**options)  # sharing is for good, so a refusal must come before it
        return (snapshot(x).copy("K") if copy else share(x)).__dlpack__(**options)
    except (BufferError, RuntimeError) as error:
        raise _refusal(error, "__dlpack__") from None


def address_of(x: Array) -> int:
    """What `Array.data_ptr` gives."""
    if isinstance(x, Scalar):
        raise DTypeError("data_ptr: a scalar has no address; nf.array(scalar) is a 0-d array that has one")
    return share(x).ctypes.data


def from_bytes(
    data: Any, dtype: Any, shape: Sequence[int], order: Literal["C", "F"] = "C", scalar: bool = False
) -> Array:
    """An array with a copy of little-endian bytes. If `scalar`, a 0-d result is immutable, as `x[i]` is."""
    # Every pickle of an array calls this by name with these five arguments, so their meaning can never change.
    dtype = dtypes.as_dtype(dtype)
    try:
        host = np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape, order=order)
    except (TypeError, ValueError) as error:
        raise translated(error, "from_bytes") from None
    return from_host(host[()]) if scalar and not host.ndim else asarray(host, dtype)


def pickled_form(x: Array, protocol: int) -> tuple[Any, ...]:
    """What `Array.__reduce_ex__` gives. An out-of-band buffer is a snapshot, which later writes leave alone."""
    host = snapshot(x)
    order: Literal["C", "F"] = "F" if host.flags.fnc else "C"
    raw = host.astype(host.dtype.newbyteorder("<"), copy=False).ravel(order).view(np.uint8)
    data = PickleBuffer(raw.data) if protocol >= 5 else raw.tobytes()
    return ops.from_bytes, (data, x.dtype.name, tuple(map(int, x.shape)), order, isinstance(x, Scalar))
