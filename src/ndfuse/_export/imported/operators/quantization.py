"""Integers that stand for real numbers, as `(x - zero) * scale`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._core.dtypes import DType
from ndfuse._export.imported.operators.shapes import sliced
from ndfuse._export.imported.operators.table import Ints, Tensor, along, cast, operator, widened
from ndfuse._export.imported.operators.windows import convolve


def _spread(factor: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero, which is one for the tensor, for each slice along an axis or for each block."""
    if factor is None:
        return 0
    if block_size:
        return sliced(ops.repeat(factor, block_size, axis), axis, slice(x.shape[axis]))
    return factor.reshape(()) if factor.size == 1 else along(factor, axis, x.ndim) if factor.ndim == 1 else factor


def _centred(x: Tensor, zero: Tensor, axis: int, block_size: int = 0) -> Tensor:
    return cast(x, np.int32) - _spread(zero, x, axis, block_size)


def _saturated(steps: Tensor, zero: Tensor, dtype: Any) -> Tensor:
    return ops.clip(ops.rint(widened(steps)) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@operator("QuantizeLinear", untrained="scale")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero is not None else np.uint8 if output_dtype is None else output_dtype
    precision = scale.dtype if precision is None else precision
    steps = cast(x, precision) / cast(_spread(scale, x, axis, block_size), precision)
    return _saturated(steps, _spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear", untrained="scale")
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor = None, axis: int = 1, block_size: int = 0, output_dtype: DType | None = None
) -> Tensor:
    steps = cast(_centred(x, zero, axis, block_size), np.float32)
    values = steps * _spread(widened(scale), x, axis, block_size)
    return cast(values, scale.dtype if output_dtype is None else output_dtype)


@operator("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@operator("QLinearMatMul", untrained="a_scale b_scale scale")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    sums = cast(integer_matmul(a, b, a_zero, b_zero), np.float32)
    factor = _spread(widened(a_scale), a, -2) * _spread(widened(b_scale), b, -1) / _spread(widened(scale), sums, -2)
    return _saturated(sums * factor, _spread(zero, sums, -2), zero.dtype)


@operator("ConvInteger")
def integer_convolve(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor = None,
    weight_zero: Tensor = None,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    x, weight = _centred(x, x_zero, 1), _centred(weight, weight_zero, 0)
    return convolve(x, weight, None, auto_pad, dilations, group, kernel_shape, pads, strides)


@operator("QLinearConv", untrained="x_scale weight_scale scale")
def quantized_convolve(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor = None,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    sums = integer_convolve(x, weight, x_zero, weight_zero, auto_pad, dilations, group, kernel_shape, pads, strides)
    factor = _spread(x_scale * weight_scale / scale, sums, 1)
    return _saturated(cast(sums + _spread(bias, sums, 1), np.float32) * factor, zero, zero.dtype)
