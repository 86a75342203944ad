"""Folds along axes, running folds, products and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ndfuse import _numpy as ops
from ndfuse._core import dtypes
from ndfuse._export.imported.operators.shapes import padded, sliced
from ndfuse._export.imported.operators.table import Ints, Tensor, as_array, cast, only, operator, widened
from ndfuse._ir.primitives.fourier import FFT
from ndfuse._ir.primitives.linalg import DET
from ndfuse._numpy.calls import library
from ndfuse._transforms.autodiff.gradients import as_constant


def limits(dtype: Any) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if dtypes.is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == np.bool else (-np.inf, np.inf)


def _maximum(x: Tensor, **where: Any) -> Tensor:
    return np.max(x, **where) if x.size else np.max(x, initial=limits(x.dtype)[0], **where)


def _minimum(x: Tensor, **where: Any) -> Tensor:
    return np.min(x, **where) if x.size else np.min(x, initial=limits(x.dtype)[1], **where)


def log_total(shifted: Tensor, axis: Any) -> Tensor:
    """`log(sum(exp(x)))` of numbers whose maximum is 0. Its 1 is left out, so that small terms are not lost."""
    is_peak = shifted == 0
    rest = ops.sum(ops.where(is_peak, ops.expm1(shifted), ops.exp(shifted)), axis, keepdims=True)
    return ops.log1p(rest + (ops.sum(is_peak, axis, shifted.dtype, keepdims=True) - 1))


def _log_sum_exp(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    x = as_array(cast(x, dtypes.inexact_dtype(x.dtype)))
    peak = as_constant(_maximum(x, axis=axis, keepdims=True))
    peak = ops.where(ops.isfinite(peak), peak, 0)
    total = log_total(x - peak, axis) + peak
    return total if keepdims else ops.squeeze(total, axis)


def _reduction(fold: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduction(x: Tensor, axes: Ints | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = np.ravel(() if axes is None else axes).tolist() or ([] if noop_with_empty_axes else range(x.ndim))
        return cast(fold(widened(x), axis=tuple(chosen), keepdims=bool(keepdims)), x.dtype)

    return reduction


_FOLDS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMean": np.mean,
    "ReduceMax": _maximum,
    "ReduceMin": _minimum,
    "ReduceL1": lambda x, **where: np.sum(abs(x), **where),
    "ReduceL2": lambda x, **where: np.sqrt(np.sum(x * x, **where)),
    "ReduceSumSquare": lambda x, **where: np.sum(x * x, **where),
    "ReduceLogSum": lambda x, **where: np.log(np.sum(x, **where)),
    "ReduceLogSumExp": _log_sum_exp,
}
for _name, _fold in _FOLDS.items():
    operator(_name, "alike", read="axes")(_reduction(_fold))


def _position(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def position(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(ops.flip(x, axis), axis, keepdims=bool(keepdims))
        return find(x, axis, keepdims=bool(keepdims))

    return position


def _running(fold: Callable[..., Tensor], neutral: int) -> Callable[..., Tensor]:
    def running(x: Tensor, axis: Any, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = normalize_axis_index(only(axis), x.ndim)
        terms = widened(ops.flip(x, axis) if reverse else x)
        if exclusive:
            margins = [(int(k == axis), 0) for k in range(x.ndim)]
            terms = sliced(padded(terms, margins, constant_values=neutral), axis, slice(-1))
        totals = cast(fold(terms, axis), x.dtype)
        return ops.flip(totals, axis) if reverse else totals

    return running


operator("ArgMax")(_position(np.argmax))
operator("ArgMin")(_position(np.argmin))
operator("CumSum", read="axis")(_running(np.cumsum, 0))
operator("CumProd", read="axis")(_running(np.cumprod, 1))


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    product = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    product = product if alpha == 1 else product * alpha
    return cast(product if c is None or not beta else product + (c if beta == 1 else c * beta), a.dtype)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return cast(ops.einsum(equation.replace(" ", ""), *operands), operands[0].dtype)


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"the matrices must be square, and the shape is {x.shape}")
    return cast(library.call(DET, [cast(x, np.float64)]), x.dtype)


@operator("DFT", read="length axis")
def fourier(
    x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, version: int
) -> Tensor:
    """A last axis holds the real part, or both parts."""
    axis = normalize_axis_index((1 if version < 20 else -2) if axis is None else only(axis), x.ndim)
    is_half = inverse and onesided
    length = only(length) if length is not None else 2 * (x.shape[axis] - 1) if is_half else x.shape[axis]
    if length < 1 or axis == x.ndim - 1:
        raise ValueError(f"it cannot transform {length} points along axis {axis} of the shape {x.shape}")
    kept = length // 2 + 1 if is_half else length
    parts = widened(sliced(x, axis, slice(kept)))
    parts = padded(parts, [(0, kept - n if k == axis else 0) for k, n in enumerate(parts.shape)])
    signal = parts[..., 0] + 1j * parts[..., 1] if x.shape[-1] == 2 else parts[..., 0]
    signal = cast(signal, dtypes.complex_dtype(parts.dtype)) if inverse else signal
    result = library.call(FFT, [signal], "irfft" if is_half else "ifft" if inverse else "fft", (axis,), (length,), None)
    if is_half:
        return cast(result[..., None], x.dtype)
    result = sliced(result, axis, slice(length // 2 + 1 if onesided else None))
    return cast(ops.stack([result.real, result.imag], -1), x.dtype)


@operator("STFT", read="step length", untrained="window")
def short_time_fourier(x: Tensor, step: Any, window: Tensor = None, length: Any = None, onesided: int = 1) -> Tensor:
    x = x if x.ndim == 3 else x[..., None]
    length = only(length) if length is not None else x.shape[1] if window is None else len(window)
    frames = ops.sliding_window_view(x, length, 1)[:, :: only(step)].mT
    return fourier(frames if window is None else frames * window[:, None], onesided=onesided, version=20)
