"""Sharing arrays with other libraries through DLPack, and with other processes through pickle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pickle import PickleBuffer
from typing import Any, Literal

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import export, from_host, from_shared, snapshot, view_of, with_layout
from ndfuse._array.exports import as_numpy as as_numpy
from ndfuse._array.exports import forward_mirror
from ndfuse._array.scalar import Scalar
from ndfuse._array.writing import share
from ndfuse._core import dtypes
from ndfuse._core.devices import CPU, find_device
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import DTypeError, ExchangeError, translated
from ndfuse._numpy.arrays.device_exchange import (
    DLPACK_TYPES,
    cuda_capsule,
    device_address,
    dlpack_device,
    from_cuda,
    is_on_cuda,
)
from ndfuse._numpy.creation.conversion import asarray, check_device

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
        if is_on_cuda(x) and (device is None or find_device(device) is not CPU):
            shared = from_cuda(x)
        else:
            place: Literal["cpu"] | None = None if device is None else "cpu"
            shared = from_shared(np.from_dlpack(x, device=place, copy=False if copy is False else None))
    except (BufferError, RuntimeError) as error:
        raise _refusal(error, "from_dlpack") from None
    return ops.asarray(shared, device=device, copy=copy)


def numpy_copy(x: Array, dtype: Any = None) -> HostArray:
    """What `np.array(x)` gives."""
    return np.array(export(x, "conversion to a NumPy array"), dtype, copy=x.device is CPU or None)


def _without_idle_reversals(x: Array) -> Array:
    """The same elements, with a negative stride only where their order depends on it."""
    layout = view_of(x).layout
    strides = tuple(s if n > 1 and layout.size else abs(s) for n, s in zip(layout.shape, layout.strides, strict=True))
    return x if strides == layout.strides else with_layout(x, layout._replace(strides=strides))


def to_dlpack(x: Array, copy: bool | None, forwards: bool, **options: Any) -> Any:
    """The capsule for `Array.__dlpack__`. If it must run `forwards`, a reversed view goes as a copy."""
    x = _without_idle_reversals(x)
    is_reversed = forwards and min(view_of(x).layout.strides, default=0) < 0
    if is_reversed and copy is False:
        raise ExchangeError("__dlpack__: a reversed view needs a copy, since PyTorch aborts on a negative stride")
    if x.device is not CPU:
        if options["dl_device"] == (DLPACK_TYPES["cpu"], 0) and copy is not False:
            return to_dlpack(x.to_device(CPU), True, forwards, **options | {"stream": None})
        if x.device.backend != "cuda" or options["dl_device"] not in (None, dlpack_device(x)):
            raise ExchangeError(
                f"__dlpack__: the memory of {x.device} cannot be shared as asked; "
                'ask for a copy on the host, as np.from_dlpack(x, device="cpu") does'
            )
        return cuda_capsule(x.copy("K") if copy or is_reversed else x, options["stream"], options["max_version"])
    try:
        np.empty(0, x.dtype).__dlpack__(**options)  # a refusal must come before anything is computed or moved
        return (numpy_copy(x) if copy else forward_mirror(x) if is_reversed else share(x)).__dlpack__(**options)
    except (BufferError, RuntimeError, ValueError) as error:
        raise _refusal(error, "__dlpack__") from None


def address_of(x: Array) -> int:
    """What `Array.data_ptr` gives."""
    if isinstance(x, Scalar):
        raise DTypeError("data_ptr: a scalar has no address; nf.array(scalar) is a 0-d array that has one")
    return share(x, for_good=True).ctypes.data if x.device is CPU else device_address(x)


@contextmanager
def lent_to_numpy(x: Array) -> Iterator[HostArray]:
    """What `Array.numpy` gives."""
    if x.device is CPU:
        yield share(x)
        return
    host, writeable = numpy_copy(x), view_of(x).writeable and not isinstance(x, Scalar)
    host.flags.writeable = writeable
    try:
        yield host
    finally:
        if writeable:
            x[...] = host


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
