"""Maxima and means over windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse.nn._arguments import Sizes, batch_axes, floating, narrowed, per_axis, widened
from ndfuse.nn._axes import strided_windows, tabled_windows, window_counts, with_margins

# One length for every axis, or one for each, where None keeps the input's.
_OutputSize = int | Sequence[int | None]


class _Windows(NamedTuple):
    """`of(x, fill)` gives the windows over the last axes, with `fill` outside `x`, and a window's own axes last."""

    of: Callable[[Array, Any], Array]
    lengths: Sequence[HostArray]  # along each axis, how many terms of each window a mean counts

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.lengths), 0))


def _regular(
    call: str,
    rank: int,
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    counts_padding: bool = True,
) -> _Windows:
    size, kernel = x.shape[batch_axes(call, x, rank) + 1 :], per_axis(call, "kernel_size", kernel_size, rank, 1)
    strides = per_axis(call, "stride", stride, rank, 1) if np.size(() if stride is None else stride) else kernel
    pads, dilations = per_axis(call, "padding", padding, rank, 0), per_axis(call, "dilation", dilation, rank, 1)
    if any(2 * pad > taps for pad, taps in zip(pads, kernel, strict=True)):
        raise ArgumentError(f"{call}: the padding {pads} must be at most half of the kernel_size {kernel}")
    room = [n + 2 * pad + (step - 1) * ceil_mode for n, pad, step in zip(size, pads, strides, strict=True)]
    counts, margins, lengths = window_counts(call, room, kernel, strides, dilations), [], []
    for n, count, taps, step, pad, gap in zip(size, counts, kernel, strides, pads, dilations, strict=True):
        starts = np.arange(count) * step - pad
        starts = starts[:-1] if ceil_mode and starts[-1] >= n else starts
        margins.append((pad, max(int(starts[-1]) + (taps - 1) * gap + 1 - n, 0)))
        lengths.append(np.minimum(starts + taps, n + pad * counts_padding) - np.maximum(starts, -pad * counts_padding))

    def of(x: Array, fill: Any) -> Array:
        return strided_windows(with_margins(x, margins, constant_values=fill), kernel, strides, dilations)

    return _Windows(of, lengths)


def _adaptive(call: str, rank: int, x: Array, output_size: _OutputSize) -> _Windows:
    size = x.shape[batch_axes(call, x, rank) + 1 :]
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        output_size = [n if count is None else count for n, count in zip(size, output_size, strict=True)]
    axes = list(zip(size, per_axis(call, "output_size", output_size, rank, 1), strict=True))
    if 0 in size:
        raise ShapeError(f"{call}: the input {x.shape} has an empty spatial axis")
    if not any(n % count for n, count in axes):
        return _regular(call, rank, x, [n // count for n, count in axes], None, 0, 1, False)
    tables, lengths = [], []
    for n, count in axes:
        starts, stops = np.arange(count) * n // count, -(np.arange(1, count + 1) * -n // count)
        positions = starts[:, None] + np.arange(max(stops - starts))
        tables.append(np.where(positions < stops[:, None], positions, n))
        lengths.append(stops - starts)

    def of(x: Array, fill: Any) -> Array:
        x = with_margins(x, [(0, 1)] * rank, constant_values=fill)
        for axis, table in enumerate(tables, x.ndim - rank):
            x = tabled_windows(x, table, axis)
        return x

    return _Windows(of, lengths)


def _maxima(x: Array, windows: _Windows, return_indices: bool) -> Any:
    """The first maximum of a window has all of its gradient. A mask picks it, so the backward pass is no scatter."""
    axes, size = windows.axes, x.shape[-len(windows.axes) :]
    values = windows.of(x, np.iinfo(x.dtype).min if dtypes.is_integer(x.dtype) else -np.inf)
    peaks = ops.max(values, axes, keepdims=True)

    def places_and_first() -> tuple[Array, Array]:
        places = windows.of(ops.reshape(ops.arange(prod(size), dtype=dtypes.INT32), size), prod(size))
        return places, ops.min(
            ops.where((values == peaks) | ops.isnan(values), places, prod(size)), axes, keepdims=True
        )

    def picked() -> Array:
        places, first = places_and_first()
        return ops.sum(ops.where(places == first, values, 0), axes, x.dtype, keepdims=True)

    result = ops.squeeze(with_derivative_of(peaks, picked), axes)
    return (result, ops.astype(ops.squeeze(places_and_first()[1], axes), dtypes.INT64)) if return_indices else result


def _means(x: Array, windows: _Windows, divisor: int | None = None) -> Array:
    sums = ops.sum(windows.of(widened(x), 0), windows.axes)
    if divisor is not None:
        return narrowed(sums / divisor, x)
    counts = reduce(np.multiply.outer, windows.lengths)
    return narrowed(sums / (counts.astype(sums.dtype) if np.ptp(counts) else int(counts.flat[0])), x)


def _max_pooled(rank: int, input: Any, return_indices: bool, *geometry: Any) -> Any:
    x = ops.asarray(input)
    return _maxima(x, _regular(f"max_pool{rank}d", rank, x, *geometry), return_indices)


def _mean_pooled(rank: int, input: Any, divisor: int | None, *geometry: Any) -> Array:
    call = f"avg_pool{rank}d"
    if divisor == 0:
        raise ArgumentError(f"{call}: divisor_override cannot be 0")
    x = floating(call, input)
    return _means(x, _regular(call, rank, x, *geometry), divisor)


def _adaptive_max_pooled(rank: int, input: Any, output_size: _OutputSize, return_indices: bool) -> Any:
    x = ops.asarray(input)
    return _maxima(x, _adaptive(f"adaptive_max_pool{rank}d", rank, x, output_size), return_indices)


def _adaptive_mean_pooled(rank: int, input: Any, output_size: _OutputSize) -> Array:
    call = f"adaptive_avg_pool{rank}d"
    x = floating(call, input)
    return _means(x, _adaptive(call, rank, x, output_size))


def max_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last axis, and with `return_indices` its flat position there."""
    return _max_pooled(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last two axes, and with `return_indices` its flat position there."""
    return _max_pooled(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last three axes, and with `return_indices` its flat position there."""
    return _max_pooled(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window over the last axis."""
    return _mean_pooled(1, input, divisor_override, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window over the last two axes."""
    return _mean_pooled(2, input, divisor_override, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)


def avg_pool3d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window over the last three axes."""
    return _mean_pooled(3, input, divisor_override, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)


def adaptive_max_pool1d(input: Any, output_size: _OutputSize, return_indices: bool = False) -> Any:
    """`max_pool1d`, with windows that give a result of this size."""
    return _adaptive_max_pooled(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Any, output_size: _OutputSize, return_indices: bool = False) -> Any:
    """`max_pool2d`, with windows that give a result of this size."""
    return _adaptive_max_pooled(2, input, output_size, return_indices)


def adaptive_max_pool3d(input: Any, output_size: _OutputSize, return_indices: bool = False) -> Any:
    """`max_pool3d`, with windows that give a result of this size."""
    return _adaptive_max_pooled(3, input, output_size, return_indices)


def adaptive_avg_pool1d(input: Any, output_size: _OutputSize) -> Array:
    """`avg_pool1d`, with windows that give a result of this size."""
    return _adaptive_mean_pooled(1, input, output_size)


def adaptive_avg_pool2d(input: Any, output_size: _OutputSize) -> Array:
    """`avg_pool2d`, with windows that give a result of this size."""
    return _adaptive_mean_pooled(2, input, output_size)


def adaptive_avg_pool3d(input: Any, output_size: _OutputSize) -> Array:
    """`avg_pool3d`, with windows that give a result of this size."""
    return _adaptive_mean_pooled(3, input, output_size)
