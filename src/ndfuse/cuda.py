"""Working beside other CUDA code. Arrays themselves cross by DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ndfuse._core import dtypes, shapes
from ndfuse._core.devices import Device
from ndfuse._core.dtypes import HostArray
from ndfuse._runtime.backends import accelerator_of

__all__ = ["pinned", "stream"]


def stream(device: Device | str | None = None) -> Any:
    """The `cupy.cuda.Stream` that a device's work goes to. Its `ptr` is the `cudaStream_t`.

    The device is the default one if that is CUDA's, and otherwise the first.
    """
    return accelerator_of("cuda", device, "cuda.stream").stream


def pinned(shape: Any, dtype: Any = float) -> HostArray:
    """A NumPy array of zeros in page-locked memory, which `nf.asarray` sends to a GPU without staging it."""
    call = "cuda.pinned"
    shape, dtype = shapes.as_shape(shape, call), dtypes.as_dtype(dtype)
    memory: HostArray = accelerator_of("cuda", None, call).pinned_bytes(prod(shape) * dtype.itemsize)
    memory[:] = 0
    return np.ndarray(shape, dtype, memory)
