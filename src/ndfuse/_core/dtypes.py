"""The dtypes that arrays can have. They are NumPy's own objects, so NumPy's promotion applies as it stands."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from ndfuse._core.errors import DTypeError, ForeignDTypeError, warn

DType: TypeAlias = np.dtype[Any]
HostArray: TypeAlias = np.ndarray[Any, Any]

BOOL: DType = np.dtype(np.bool)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
HALF = (FLOAT16, BFLOAT16)
FLOATING = (*HALF, FLOAT32, FLOAT64)
COMPLEX = (COMPLEX64, COMPLEX128)
ALL = (BOOL, *SIGNED, *UNSIGNED, *FLOATING, *COMPLEX)

# Equal dtypes can be distinct objects (`long` and `long long`); this maps each to the one that we use.
CANONICAL: dict[DType, DType] = {dtype: dtype for dtype in ALL}


def as_dtype(spec: Any) -> DType:
    """The supported dtype that a string, Python type, NumPy type or dtype names."""
    try:
        dtype = np.dtype(spec)
    except (TypeError, ValueError) as error:
        raise DTypeError(f"{spec!r} is not a dtype") from error
    found = CANONICAL.get(dtype)
    if found is None:
        held = ", ".join(map(str, ALL))
        raise ForeignDTypeError(f"dtype {dtype} is not supported; arrays hold {held}, in native byte order")
    return found


def native(dtype: DType) -> DType:
    """The supported dtype that holds the values of data in either byte order."""
    return as_dtype(dtype if dtype.isnative else dtype.newbyteorder("="))


def kind(dtype: DType) -> str:
    """NumPy's letter for the dtype's kind (b, i, u, f or c), with bfloat16 counted as a float."""
    return "f" if dtype.kind == "V" else dtype.kind


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_floating(dtype: DType) -> bool:
    """Whether the dtype is real floating point."""
    return kind(dtype) == "f"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return dtype if dtype.kind != "c" else FLOAT32 if dtype.itemsize == 8 else FLOAT64


def complex_dtype(dtype: DType) -> DType:
    """The complex dtype whose parts hold a floating dtype."""
    return dtype if dtype.kind == "c" else COMPLEX128 if dtype.itemsize == 8 else COMPLEX64


def inexact_dtype(dtype: DType) -> DType:
    """The dtype in which a function with fractional results takes an operand: integers and bools count as float64."""
    return dtype if is_inexact(dtype) else FLOAT64


def compute_dtype(dtype: DType) -> DType:
    """The dtype that arithmetic is done in: half floats are only a way to store and round."""
    return FLOAT32 if dtype in HALF else dtype


def signed_dtype(dtype: DType) -> DType:
    """The signed integer of the same width."""
    return SIGNED[dtype.itemsize.bit_length() - 1]


def unsigned_dtype(dtype: DType) -> DType:
    """The unsigned integer of the same width."""
    return UNSIGNED[dtype.itemsize.bit_length() - 1]


def warn_of_cast(source: DType, target: DType) -> None:
    """Give NumPy's warning if a cast that the program asked for drops imaginary parts."""
    if source.kind == "c" and target.kind not in "cb":
        warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning)
