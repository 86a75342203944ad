"""Matrix products as launches of cuBLAS's general GEMM.

It is called directly. CuPy's `matmul` would widen a batch of halves, and its wrappers cannot be captured in a graph.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from itertools import starmap
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ndfuse._backends.gpu.memory import DeviceBuffer
from ndfuse._backends.queueing import Call
from ndfuse._compiler.repack import dense_copy
from ndfuse._core.dtypes import BFLOAT16, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, DType, compute_dtype
from ndfuse._core.errors import DeviceError
from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.settings import config
from ndfuse._ir.primitive import Spec

# The numbers of cuBLAS's enumerations.
DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, COMPLEX64: 4, COMPLEX128: 5, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DEFAULT_ALGORITHM = -1

MAX_EXTENT = 2**31 - 1
_ONE_AND_ZERO = {dtype: np.array([1, 0], compute_dtype(dtype)) for dtype in DATA_TYPES}
_MATRICES = c_void_p, c_int, c_int, c_longlong  # an address, a data type, a leading dimension and a batch stride


@cache
def cublas() -> Any:
    """The library that CuPy loads too."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    library.cublasSetStream_v2.argtypes = c_void_p, c_void_p
    library.cublasSetWorkspace_v2.argtypes = c_void_p, c_void_p, c_size_t
    library.cublasSetMathMode.argtypes = c_void_p, c_int
    library.cublasGemmStridedBatchedEx.argtypes = (
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),
        *(c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES),
        *(c_int, c_int, c_int),
    )
    return library


class _Statuses(dict[int, None]):
    """Looking one up runs Python only if it is a failure."""

    def __missing__(self, status: int) -> NoReturn:
        if status == 3:
            raise MemoryError("cuBLAS is out of memory")
        raise DeviceError(f"cuBLAS failed with status {status}")


_check = _Statuses({0: None}).__getitem__


def new_handle(stream: int, workspace: int, workspace_bytes: int) -> c_void_p:
    """One for the thread's device. By default, cuBLAS may add up the parts of a long sum in half precision."""
    library, handle = cublas(), c_void_p()
    _check(library.cublasCreate_v2(ctypes.pointer(handle)))
    _check(library.cublasSetStream_v2(handle, stream))
    _check(library.cublasSetWorkspace_v2(handle, workspace, workspace_bytes))
    _check(library.cublasSetMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION))
    return handle


def fits_cublas(*extents: int) -> bool:
    return all(0 < n <= MAX_EXTENT for n in extents)


class Matrices(NamedTuple):
    """A batch of them as cuBLAS steps through it, in elements."""

    offset: int
    is_transposed: bool
    leading: int
    batch_stride: int


def as_matrices(layout: Layout) -> Matrices | None:
    """None, if cuBLAS needs a dense copy."""
    *batch, (rows, down), (columns, across) = zip(layout.shape, layout.strides, strict=True)
    batch = [(n, stride) for n, stride in batch if n > 1]
    step = batch[-1][1] if batch else 0
    if step >= 0 and all(stride == step * prod(n for n, _ in batch[k + 1 :]) for k, (_, stride) in enumerate(batch)):
        views = (False, rows, down, columns, across), (True, columns, across, rows, down)
        for is_transposed, lines, between, length, within in views:
            leading = between if lines > 1 else length
            if (within == 1 or length == 1) and length <= leading <= MAX_EXTENT:
                return Matrices(layout.offset, is_transposed, leading, step)
    return None


def extents_of(a: Layout, b: Layout) -> tuple[int, int, int, int]:
    """A product's matrices, rows, terms and columns."""
    return prod(a.shape[:-2]), a.shape[-2], a.shape[-1], b.shape[-1]


class ProductLaunch:
    """`a @ b` into dense memory, with halves summed in float32. The `buffers` are those of `a`, `b` and the result.

    The result's dtype is the operands', or float32. An operand that cuBLAS cannot step through is copied to `scratch`.
    """

    scalars = ()
    can_be_captured, is_loop = True, False

    def __init__(
        self, backend: Any, buffers: tuple[int, ...], layouts: tuple[Layout, Layout], dtype: DType, result_dtype: DType
    ) -> None:
        self.backend, self.buffers, self._extents = backend, buffers, extents_of(*layouts)
        copied = [side for side in (0, 1) if as_matrices(layouts[side]) is None]
        self.scratch = [Spec(layouts[side].shape, dtype) for side in copied]
        self._copies = {side: backend.compiled(dense_copy(layouts[side], dtype)) for side in copied}
        self._operands: list[Any] = [as_matrices(x) or as_matrices(contiguous(x.shape)) for x in layouts]
        self._dtype, self._result_kind = dtype, DATA_TYPES[result_dtype]
        self._one = _ONE_AND_ZERO[self._dtype].ctypes.data
        self._zero = self._one + _ONE_AND_ZERO[self._dtype].itemsize
        self._compute = _COMPUTE_64F if self._dtype in (FLOAT64, COMPLEX128) else _COMPUTE_32F

    def bind(self, code: None, buffers: Sequence[DeviceBuffer], scalars: Sequence[Any]) -> list[Call]:
        (a, b), (count, rows, depth, columns), dtype = self._operands, self._extents, self._dtype
        kind, width, sources, calls = DATA_TYPES[dtype], dtype.itemsize, list(buffers[:2]), []
        for (side, (launch, copying)), copy in zip(self._copies.items(), buffers[3:], strict=True):
            calls += launch.bind(copying, [sources[side], copy], ())
            sources[side] = copy
        # cuBLAS takes matrices by columns, so it sees each transposed, and multiplies them in the other order.
        arguments = (
            *(self.backend.cublas_handle, b.is_transposed, a.is_transposed, columns, rows, depth, self._one),
            *(sources[1].handle.ptr + b.offset * width, kind, b.leading, b.batch_stride),
            *(sources[0].handle.ptr + a.offset * width, kind, a.leading, a.batch_stride),
            *(self._zero, buffers[2].handle.ptr, self._result_kind, columns, rows * columns, count),
            _COMPUTE_32F_FAST_TF32 if dtype is FLOAT32 and config.tf32 else self._compute,
            _DEFAULT_ALGORITHM,
        )
        return [*calls, map(_check, starmap(cublas().cublasGemmStridedBatchedEx, (arguments,))).__next__]
