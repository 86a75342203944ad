"""Convolutions, their transposes, and their kin with other filters at every place."""

from __future__ import annotations

from math import prod
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.products.correlation import correlate, correlate_transposed
from ndfuse.nn._arguments import Sizes, batch_axes, per_axis, shaped
from ndfuse.nn._axes import convolution_margins, strided_windows, window_counts, with_margins


def _operands(call: str, rank: int, input: Any, weight: Any, groups: int) -> tuple[Array, Array, int]:
    """The input as a batch, the filters, and the number of batch axes that the input came with."""
    x, weight = ops.asarray(input), ops.asarray(weight)
    batched = batch_axes(call, x, rank)
    if weight.ndim != rank + 2 or 0 in weight.shape[2:]:
        raise ShapeError(
            f"{call}: the weight needs 2 axes of channels and {rank} of taps, not the shape {weight.shape}"
        )
    if groups < 1 or len(weight) % groups:
        raise ArgumentError(f"{call}: groups is {groups}, which does not divide the weight's {len(weight)} filters")
    return x if batched else x[None], weight, batched


def _check_channels(call: str, x: Array, weight: Array, channels: int) -> None:
    if x.shape[1] != channels:
        raise ShapeError(f"{call}: the weight {weight.shape} needs {channels} channels, but the input has {x.shape[1]}")


def _finished(call: str, maps: Array, bias: Any, batched: int) -> Array:
    if bias is not None:
        maps = maps + ops.reshape(shaped(call, "bias", bias, maps.shape[1:2]), (-1, *[1] * (maps.ndim - 2)))
    return maps if batched else maps[0]


def _convolved(
    rank: int, input: Any, weight: Any, bias: Any, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int
) -> Array:
    call = f"conv{rank}d"
    x, weight, batched = _operands(call, rank, input, weight, groups)
    _check_channels(call, x, weight, weight.shape[1] * groups)
    strides, dilations = per_axis(call, "stride", stride, rank, 1), per_axis(call, "dilation", dilation, rank, 1)
    margins = convolution_margins(call, padding, weight.shape[2:], strides, dilations)
    size = [n + sum(pair) for n, pair in zip(x.shape[2:], margins, strict=True)]
    window_counts(call, size, weight.shape[2:], strides, dilations)
    return _finished(call, correlate(x, weight, strides, margins, dilations, groups), bias, batched)


def _transposed(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Array:
    call = f"conv_transpose{rank}d"
    x, weight, batched = _operands(call, rank, input, weight, groups)
    _check_channels(call, x, weight, len(weight))
    strides, dilations = per_axis(call, "stride", stride, rank, 1), per_axis(call, "dilation", dilation, rank, 1)
    cropped = per_axis(call, "padding", padding, rank, 0)
    added = per_axis(call, "output_padding", output_padding, rank, 0)
    if any(extra >= max(steps) for extra, *steps in zip(added, strides, dilations, strict=True)):
        raise ArgumentError(f"{call}: output_padding {added} must be less than the stride or the dilation")
    axes = zip(x.shape[2:], weight.shape[2:], strides, dilations, cropped, added, strict=True)
    size = [(n - 1) * step + (taps - 1) * gap + 1 - 2 * crop + extra for n, taps, step, gap, crop, extra in axes]
    if min(size) < 1:
        raise ShapeError(f"{call}: the padding {cropped} leaves the result the size {tuple(size)}")
    margins = [(crop, crop) for crop in cropped]
    return _finished(call, correlate_transposed(x, weight, strides, margins, dilations, groups, size), bias, batched)


def _locally_connected(
    rank: int, input: Any, weight: Any, bias: Any, stride: Sizes, padding: Sizes | str, dilation: Sizes
) -> Array:
    call, x, weight = f"locally_connected{rank}d", ops.asarray(input), ops.asarray(weight)
    batched = batch_axes(call, x, rank)
    if weight.ndim != 2 * rank + 2:
        raise ShapeError(f"{call}: the weight needs the axes (*places, outputs, inputs, *taps), not {weight.shape}")
    strides, dilations = per_axis(call, "stride", stride, rank, 1), per_axis(call, "dilation", dilation, rank, 1)
    kernel, outputs = weight.shape[-rank:], weight.shape[rank]
    x = with_margins(x if batched else x[None], convolution_margins(call, padding, kernel, strides, dilations))
    places = window_counts(call, x.shape[2:], kernel, strides, dilations)
    shaped(call, "weight for this input", weight, (*places, outputs, x.shape[1], *kernel))
    patches = ops.moveaxis(strided_windows(x, kernel, strides, dilations), (0, 1), (rank, rank + 1))
    depth = x.shape[1] * prod(kernel)
    products = ops.reshape(patches, (*places, len(x), depth)) @ ops.reshape(weight, (*places, outputs, depth)).mT
    maps = ops.moveaxis(products, (-2, -1), (0, 1))
    maps = maps if bias is None else maps + shaped(call, "bias", bias, maps.shape[1:])
    return maps if batched else maps[0]


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlate `([batch,] inputs, length)` with filters `(outputs, inputs // groups, *taps)`."""
    return _convolved(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlate `([batch,] inputs, height, width)` with filters `(outputs, inputs // groups, *taps)`."""
    return _convolved(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlate `([batch,] inputs, depth, height, width)` with filters `(outputs, inputs // groups, *taps)`."""
    return _convolved(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The adjoint of `conv1d`, with filters `(inputs, outputs // groups, *taps)`."""
    return _transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The adjoint of `conv2d`, with filters `(inputs, outputs // groups, *taps)`."""
    return _transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The adjoint of `conv3d`, with filters `(inputs, outputs // groups, *taps)`."""
    return _transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)


def locally_connected1d(
    input: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1
) -> Array:
    """`conv1d` with a weight `(*places, outputs, inputs, *taps)` and a bias `(outputs, *places)`."""
    return _locally_connected(1, input, weight, bias, stride, padding, dilation)


def locally_connected2d(
    input: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1
) -> Array:
    """`conv2d` with a weight `(*places, outputs, inputs, *taps)` and a bias `(outputs, *places)`."""
    return _locally_connected(2, input, weight, bias, stride, padding, dilation)
