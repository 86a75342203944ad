"""How `distributed` sends and spills our arrays, with no copy at either end. Importing this registers it."""

from __future__ import annotations

from typing import Any

import numpy as np
from distributed.protocol import dask_deserialize, dask_serialize

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host
from ndfuse._core.dtypes import as_dtype
from ndfuse._dask.plugin import distinct_shape


def _serialize(x: Array) -> tuple[dict[str, Any], list[memoryview]]:
    distinct = distinct_shape(x)
    part = x if distinct == x.shape else x[tuple(map(slice, distinct))]
    _, (data, dtype, _, order, scalar) = ops.pickled_form(part, 5)
    return {"dtype": dtype, "shape": x.shape, "distinct": distinct, "order": order, "scalar": scalar}, [data.raw()]


def _deserialize(header: dict[str, Any], frames: list[Any]) -> Array:
    """The array takes over a writable frame, and copies any other."""
    (frame,) = frames
    host = np.frombuffer(frame, as_dtype(header["dtype"]).newbyteorder("<"))
    host = host.reshape(header["distinct"], order=header["order"])
    x = from_host(host[()] if header["scalar"] else host)
    return x if x.shape == tuple(header["shape"]) else ops.broadcast_to(x, header["shape"])


dask_serialize.register(Array, _serialize)
dask_deserialize.register(Array, _deserialize)
