"""Matrix products on tensor cores, through cuBLAS's general GEMM. CuPy's `matmul` would widen a batch of halves."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import cupy
import numpy as np

from ndfuse._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType

# The numbers of cuBLAS's enumerations, some of which CuPy keeps from Python.
_DATA_TYPES = {FLOAT32: 0, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_32F_FAST_TF32 = 68, 77
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DEFAULT_ALGORITHM = -1

MAX_EXTENT = 2**31 - 1
_ONE, _ZERO = np.ones(1, FLOAT32), np.zeros(1, FLOAT32)


class _Operand(NamedTuple):
    """A batch of matrices, with strides in elements."""

    array: Any
    is_transposed: bool
    leading: int
    batch_stride: int


def new_handle() -> int:
    """One for the thread's device. By default, cuBLAS may add up the parts of a long sum in half precision."""
    handle: int = cupy.cuda.cublas.create()
    cupy.cuda.cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
    return handle


def fits_cublas(*extents: int) -> bool:
    return all(0 < n <= MAX_EXTENT for n in extents)


def _operand(x: Any) -> _Operand:
    """The array where it lies, or a dense copy if cuBLAS cannot step through it."""
    *batch, (rows, down), (columns, across) = zip(x.shape, (stride // x.itemsize for stride in x.strides), strict=True)
    batch = [(n, stride) for n, stride in batch if n > 1]
    step = batch[-1][1] if batch else 0
    if step >= 0 and all(stride == step * prod(n for n, _ in batch[k + 1 :]) for k, (_, stride) in enumerate(batch)):
        views = (False, rows, down, columns, across), (True, columns, across, rows, down)
        for is_transposed, lines, between, length, within in views:
            leading = between if lines > 1 else length
            if (within == 1 or length == 1) and length <= leading <= MAX_EXTENT:
                return _Operand(x, is_transposed, leading, step)
    return _Operand(cupy.ascontiguousarray(x), False, columns, rows * columns)


def gemm(handle: int, a: Any, b: Any, dtype: DType, result: int, result_dtype: DType) -> None:
    """Queue `a @ b`, summed in float32, into dense memory at an address. Operands of float32 are rounded to TF32.

    The operands are CuPy's arrays of any dtype of the right width. They have one batch shape, and are not empty.
    The result's dtype is theirs, or float32.
    """
    (*batch, rows, depth), columns, kind = a.shape, b.shape[-1], _DATA_TYPES[dtype]
    # cuBLAS takes matrices by columns, so it sees each transposed, and multiplies them in the other order.
    first, second = _operand(b), _operand(a)
    cupy.cuda.cublas.gemmStridedBatchedEx(
        *(handle, int(first.is_transposed), int(second.is_transposed), columns, rows, depth, _ONE.ctypes.data),
        *(first.array.data.ptr, kind, first.leading, first.batch_stride),
        *(second.array.data.ptr, kind, second.leading, second.batch_stride),
        *(_ZERO.ctypes.data, result, _DATA_TYPES[result_dtype], columns, rows * columns, prod(batch)),
        _COMPUTE_32F_FAST_TF32 if dtype == FLOAT32 else _COMPUTE_32F,
        _DEFAULT_ALGORITHM,
    )
