"""Sharing a CUDA device's memory with other libraries. CuPy makes and reads the capsules, and orders the streams."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_device_memory, layout_of, view_of
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import View
from ndfuse._array.writing import share_on_device
from ndfuse._core import dtypes
from ndfuse._core.devices import find_device
from ndfuse._core.errors import DeviceError, ExchangeError
from ndfuse._core.layout import Layout
from ndfuse._runtime.backends import accelerator_of, driver

DLPACK_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4}
_MANAGED = 13


def dlpack_device(x: Array) -> tuple[int, int]:
    return DLPACK_TYPES[x.device.backend], x.device.index


def is_on_cuda(foreign: Any) -> bool:
    """Whether another library's array says that it is."""
    if hasattr(foreign, "__dlpack_device__"):
        return foreign.__dlpack_device__()[0] in (DLPACK_TYPES["cuda"], _MANAGED)
    return hasattr(foreign, "__cuda_array_interface__")


def device_address(x: Array) -> int:
    """The address on a CUDA device. All that was launched has finished, since the reader knows no stream."""
    if x.device.backend != "cuda":
        raise DeviceError(f"data_ptr: memory on {x.device} has no address; nf.opencl.from_buffer shares a buffer")
    accelerator, array = _as_cupy(x, "data_ptr")
    accelerator.synchronize()
    return int(array.data.ptr)


def _is_read_only(x: Array) -> bool:
    return isinstance(x, Scalar) or not view_of(x).writeable


def _as_cupy(x: Array, purpose: str) -> tuple[Any, Any]:
    accelerator = accelerator_of("cuda", x.device, purpose)
    return accelerator, accelerator.exported(share_on_device(x, purpose), layout_of(x), x.dtype)


def cuda_capsule(x: Array, stream: Any, max_version: Any) -> Any:
    """The consumer's stream waits for all that has been launched on ours."""
    if _is_read_only(x):  # CuPy cannot mark a capsule so
        x = ops.array(x)
    accelerator, array = _as_cupy(x, "DLPack")
    with accelerator.current():
        return array.__dlpack__(stream=stream, max_version=max_version)


def cuda_interface(x: Array) -> dict[str, Any]:
    """The address is good for as long as the array lives. PyTorch ignores the `stream`, so the value is complete."""
    if x.device.backend != "cuda":
        raise AttributeError(f"an array on {x.device} has no __cuda_array_interface__")
    accelerator, array = _as_cupy(x, "__cuda_array_interface__")
    accelerator.synchronize()
    with accelerator.current():
        interface: dict[str, Any] = array.__cuda_array_interface__
    return interface | {"data": (interface["data"][0], _is_read_only(x))}


def from_cuda(foreign: Any) -> Array:
    """An array over another library's memory. Each read and write of it waits for the work that is queued."""
    if hasattr(foreign, "__dlpack_device__"):
        accelerator = accelerator_of("cuda", f"cuda:{foreign.__dlpack_device__()[1]}", "from_dlpack")
        array, writeable = accelerator.from_dlpack(foreign), True
    else:
        address, is_read_only = foreign.__cuda_array_interface__["data"]
        place = driver("cuda").device_at(address) if address else None  # an empty array has no address
        array, writeable = accelerator_of("cuda", place, "asarray").from_interface(foreign), not is_read_only
    dtype, device = dtypes.as_dtype(array.dtype), find_device(f"cuda:{array.device.id}")
    if any(stride % dtype.itemsize for stride in array.strides):
        raise ExchangeError(f"cannot share memory of dtype {dtype} with strides {array.strides}")
    layout = Layout(array.shape, tuple(stride // dtype.itemsize for stride in array.strides))
    low, high = layout.span if array.size else (0, -1)
    memory = accelerator_of("cuda", device, "asarray").borrowed(array, low, high + 1 - low)
    return from_device_memory(memory, device, View(layout._replace(offset=-low), dtype, writeable))
