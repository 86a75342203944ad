"""The dtypes of pixels, and the ranges of values that go with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._numpy.creation.conversion import astype
from ndfuse.image._axes import as_image


def cast(x: Array, dtype: DType) -> Array:
    return astype(x, dtype, copy=False)


def float_dtype(dtype: DType, otherwise: DType = FLOAT64) -> DType:
    """The dtype in which to do arithmetic on pixels."""
    return dtypes.compute_dtype(dtype) if dtypes.is_floating(dtype) else otherwise


def as_float(x: Array) -> Array:
    """The same values as floats."""
    return cast(x, float_dtype(x.dtype))


def as_narrow_float(x: Array) -> Array:
    """`as_float`, in float32 for the integers that it holds exactly."""
    return cast(x, float_dtype(x.dtype, FLOAT32 if x.itemsize <= 2 else FLOAT64))


def as_unit_float(x: Array, dtype: DType | None = None) -> Array:
    """Floats, in which the largest value of an integer dtype is 1."""
    values = cast(x, dtype or float_dtype(x.dtype))
    if not dtypes.is_integer(x.dtype):
        return values
    limits = np.iinfo(x.dtype)
    return ops.maximum(values / limits.max, -1) if limits.min else values * (1 / limits.max)


def truncated(x: Array, dtype: DType) -> Array:
    """The cast that SciPy's filters make: toward zero, and wrapping around."""
    if dtypes.is_floating(x.dtype) and not dtypes.is_floating(dtype) and (dtype.itemsize < 4 or dtype == np.uint32):
        x = cast(x, INT32 if dtype.itemsize < 4 else INT64)
    return cast(x, dtype)


def rounded(x: Array, dtype: DType) -> Array:
    """The cast that SciPy's interpolation makes: to the nearest value that the dtype has."""
    if dtypes.is_floating(dtype) or not dtypes.is_floating(x.dtype) or dtype == BOOL:
        return truncated(x, dtype)
    limits = np.iinfo(dtype)
    return cast(ops.clip(ops.where(x > 0, x + 0.5, x - 0.5), limits.min, limits.max), dtype)


def output_dtype(output: Any, default: DType, call: str) -> DType:
    """The dtype that SciPy's argument `output` asks for, as a dtype or an array to fill."""
    if isinstance(output, np.ndarray):
        raise DTypeError(f"{call}: output must be a dtype or an ndfuse array, not a NumPy array")
    return default if output is None else output.dtype if isinstance(output, Array) else dtypes.as_dtype(output)


def delivered(result: Array, output: Any, call: str) -> Array:
    """A result that shares no memory with the input, in `output` if that is an array."""
    if not isinstance(output, Array):
        return ops.copy(result)
    if output.shape != result.shape:
        raise ShapeError(f"{call}: output has shape {output.shape}, but the result has shape {result.shape}")
    output[...] = result
    return output


def img_as_float(image: Any) -> Array:
    """Floats as they are, and integers as float64 with the dtype's largest value at 1."""
    x = as_image(image, "image.img_as_float", 0)
    return x if dtypes.is_floating(x.dtype) else as_unit_float(x)


def img_as_float32(image: Any) -> Array:
    """`img_as_float`, in float32."""
    return as_unit_float(as_image(image, "image.img_as_float32", 0), FLOAT32)


def img_as_ubyte(image: Any) -> Array:
    """uint8, from floats between -1 and 1, booleans or wider integers. Negative values become 0.

    Wider integers keep their upper 8 bits, unless all of them already fit.
    """
    x = as_image(image, "image.img_as_ubyte", 0)
    if x.dtype in (UINT8, BOOL):
        return x if x.dtype == UINT8 else cast(x, UINT8) * 255
    if dtypes.is_floating(x.dtype):
        require(~ops.any(abs(x) > 1), ArgumentError, "image.img_as_ubyte: floats must be between -1 and 1")
        return cast(ops.rint(ops.fmax(as_float(x), 0) * 255), UINT8)
    x, bits = ops.maximum(x, 0), np.iinfo(x.dtype).max.bit_length()
    if bits < 8:
        return cast(x, UINT8) << 1 | cast(x, UINT8) >> 6
    return cast(ops.where(ops.max(x) < 256, x, x >> (bits - 8)), UINT8)
