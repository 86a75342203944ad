"""Changes of dtype."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType, HostArray
from ndfuse._ir.bind import bind
from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise, Library, Typed


def _cast_reference(x: HostArray, dtype: DType) -> HostArray:
    drops_imaginary = x.dtype.kind == "c" and dtype.kind not in "cb"  # NumPy would warn
    return (x.real if drops_imaginary else x).astype(dtype)


def _round_to_odd(b: Builder, x: Value) -> Value:
    """A float32 that rounds to float16 as the float64 does. The nearest one could land on a tie, and round twice."""
    nearest = b.cast(x, FLOAT32)
    back = b.cast(nearest, FLOAT64)
    truncated = b.bitcast(nearest, INT32) - b.cast(b.abs(back) > b.abs(x), INT32)
    return b.bitcast(truncated | b.cast(back != x, INT32), FLOAT32)


def _lower_cast(b: Builder, x: Value, dtype: DType) -> Value:
    if dtype.kind == "c":
        part = dtypes.real_dtype(dtype)
        return b.complex(b.cast(x, part), b.constant(0, part))
    if dtype == dtypes.FLOAT16 and x.dtype == FLOAT64:
        return _round_to_odd(b, x)
    return b.cast(x, dtypes.compute_dtype(dtype))


def _lower_cast_complex(b: Builder, z: Value, dtype: DType) -> Value:
    real, imag = b.parts(z)
    if dtype.kind == "c":
        return b.complex(*(b.cast(part, dtypes.real_dtype(dtype)) for part in (real, imag)))
    return (real != 0) | (imag != 0) if dtype == BOOL else _lower_cast(b, real, dtype)


def _to(source: DType, dtype: DType) -> DType:
    return dtype


def _reinterpreted(x: Typed, dtype: DType) -> tuple[tuple[int], DType]:
    return (int(np.prod(x.shape)) * x.dtype.itemsize // dtype.itemsize,), dtype


def _reinterpret_batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, dtype: DType) -> Node:
    flat = bind(REINTERPRET, (inputs[0],), dtype)
    return nodes.reshape(flat, (size, flat.size // size))


CAST = Elementwise(
    "cast",
    _cast_reference,
    _lower_cast,
    lower_complex=_lower_cast_complex,
    result=_to,
    transpose=lambda cotangent, inputs, k, dtype: nodes.cast(cotangent, inputs[0].dtype),
)

# Between integers and floats of one width. Half floats have no bits of their own inside a kernel.
BITCAST = Elementwise(
    "bitcast", lambda x, dtype: np.asarray(x).view(dtype), lambda b, x, dtype: b.bitcast(x, dtype), result=_to, cost=0
)

# The bytes of an array as a flat array of any other dtype.
REINTERPRET = Library("reinterpret", lambda x, dtype: np.ravel(x).view(dtype), _reinterpreted, batch=_reinterpret_batch)
