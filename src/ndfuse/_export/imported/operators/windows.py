"""Convolutions and pooling, over the axes after the batch and the channels."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._export.imported.operators.reductions import limits
from ndfuse._export.imported.operators.shapes import padded
from ndfuse._export.imported.operators.table import Ints, Tensor, along, cast, choice, operator, widened
from ndfuse._numpy.elementwise.surrogates import with_derivative_of
from ndfuse._numpy.products.correlation import correlate, correlate_transposed

_PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class _Axis(NamedTuple):
    """How windows lie along one axis."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded_by(self, total: int, is_upper: bool) -> _Axis:
        before = total // 2 if is_upper else total - total // 2
        return self._replace(before=before, after=total - before)

    def windows(self, ceil_mode: int = 0) -> int:
        room = self.length + self.before + self.after - self.span
        count = (room + (self.stride - 1) * ceil_mode) // self.stride + 1
        if count < 1:
            raise ValueError(f"a window spans {self.span} elements, and the padded input has {room + self.span}")
        return count - bool(ceil_mode and (count - 1) * self.stride >= self.length + self.before)


def _given_axes(
    size: Ints, kernel: Ints, strides: Ints | None, dilations: Ints | None, pads: Ints | None
) -> list[_Axis]:
    rank = len(size)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    columns = size, kernel, strides, dilations, pads[:rank], pads[rank:]
    if not rank or any(len(x) != rank for x in columns) or min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError(
            f"the kernel {list(kernel)}, strides {strides}, dilations {dilations} and pads {pads} "
            f"do not describe windows over the size {tuple(size)}"
        )
    return list(map(_Axis, *columns))


def _axes(x: Tensor, kernel: Ints, auto_pad: str, *geometry: Ints | None) -> list[_Axis]:
    axes = _given_axes(x.shape[2:], kernel, *geometry)
    if not choice("auto_pad", auto_pad, _PADDINGS).startswith("SAME"):
        return axes
    totals = [max((-(-a.length // a.stride) - 1) * a.stride + a.span - a.length, 0) for a in axes]
    return [a.padded_by(total, auto_pad == "SAME_UPPER") for a, total in zip(axes, totals, strict=True)]


def _for_correlate(axes: list[_Axis]) -> tuple[Ints, list[tuple[int, int]], Ints]:
    return [a.stride for a in axes], [(a.before, a.after) for a in axes], [a.dilation for a in axes]


def _check_channels(x: Tensor, weight: Tensor, group: int, channels: int) -> None:
    if group < 1 or x.shape[1] != channels or len(weight) % group:
        raise ValueError(f"the weight {weight.shape}, in {group} groups, does not fit the input {x.shape}")


@operator("Conv")
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes = _axes(x, weight.shape[2:], auto_pad, strides, dilations, pads)
    _check_channels(x, weight, group, weight.shape[1] * group)
    for axis in axes:
        axis.windows()
    maps = correlate(x, weight, *_for_correlate(axes), group)
    return maps if bias is None else maps + along(bias, 1, maps.ndim)


@operator("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes = _given_axes(x.shape[2:], weight.shape[2:], strides, dilations, pads)
    _check_channels(x, weight, group, len(weight))
    extras = zip(axes, output_padding or [0] * len(axes), strict=True)
    whole = [(a.length - 1) * a.stride + a.span + extra for a, extra in extras]
    if output_shape or choice("auto_pad", auto_pad, _PADDINGS).startswith("SAME"):
        size = output_shape[-len(axes) :] if output_shape else [a.length * a.stride for a in axes]
        cropped = zip(axes, whole, size, strict=True)
        axes = [a.padded_by(max(n - wanted, 0), auto_pad == "SAME_UPPER") for a, n, wanted in cropped]
    else:
        size = [n - a.before - a.after for a, n in zip(axes, whole, strict=True)]
    if min(size) < 1:
        raise ValueError(f"the result would have the size {tuple(size)}")
    images = correlate_transposed(x, weight, *_for_correlate(axes), group, size)
    return images if bias is None else images + along(bias, 1, images.ndim)


def _windows(x: Tensor, axes: list[_Axis], ceil_mode: int, fill: Any) -> Tensor:
    """A view with the axes of one window after all the others."""
    counts = [a.windows(ceil_mode) for a in axes]
    ends = [(n - 1) * a.stride + a.span - a.before - a.length for a, n in zip(axes, counts, strict=True)]
    margins = [(a.before, max(end, 0)) for a, end in zip(axes, ends, strict=True)]
    x = padded(x, [(0, 0)] * (x.ndim - len(axes)) + margins, constant_values=fill)
    views = ops.sliding_window_view(x, [a.span for a in axes], _last(axes))
    places = [slice(0, n * a.stride, a.stride) for a, n in zip(axes, counts, strict=True)]
    return views[..., *places, *(slice(None, None, a.dilation) for a in axes)]


def _last(axes: list[_Axis]) -> tuple[int, ...]:
    return tuple(range(-len(axes), 0))


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
    outputs: int,
) -> Tensor:
    axes = _axes(x, kernel_shape, auto_pad, strides, dilations, pads)
    inner, size = _last(axes), x.shape[2:]
    values = _windows(x, axes, ceil_mode, limits(x.dtype)[0])
    peaks = ops.max(values, inner, keepdims=True)

    def is_first_peak() -> Tensor:
        places = _windows(ops.arange(prod(size)).reshape(size), axes, ceil_mode, prod(size))
        candidates = ops.where((values == peaks) | ops.isnan(values), places, prod(size))
        return places == ops.min(candidates, inner, keepdims=True)

    def picked(among: Tensor) -> Tensor:
        return ops.sum(ops.where(is_first_peak(), among, 0), inner, among.dtype)

    # Of equal maxima the first has the whole gradient, as in the frameworks that models come from.
    result = with_derivative_of(ops.squeeze(peaks, inner), lambda: picked(values))
    if outputs == 1:
        return result
    numbers = ops.arange(prod(size)).reshape(size, order="F" if storage_order else "C")
    starts = ops.arange(prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(size)) * prod(size)
    return result, picked(_windows(numbers, axes, ceil_mode, 0)) + starts


@operator("AveragePool")
def average_pool(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes, counts = _axes(x, kernel_shape, auto_pad, strides, dilations, pads), []
    for a in axes:
        places = np.arange(a.windows(ceil_mode))[:, None] * a.stride + np.arange(a.taps) * a.dilation - a.before
        low, high = (-a.before, a.length + a.after) if count_include_pad else (0, a.length)
        counts.append(np.sum((places >= low) & (places < high), 1))
    sums, terms = ops.sum(_windows(widened(x), axes, ceil_mode, 0), _last(axes)), reduce(np.multiply.outer, counts)
    return cast(sums / (ops.asarray(terms, sums.dtype) if np.ptp(terms) else int(terms.flat[0])), x.dtype)


@operator("LpPool")
def norm_pool(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes = _axes(x, kernel_shape, auto_pad, strides, dilations, pads)
    return cast(ops.sum(_windows(abs(widened(x)) ** p, axes, ceil_mode, 0), _last(axes)) ** (1 / p), x.dtype)


def _over_each_map(fold: Callable[..., Tensor], x: Tensor) -> Tensor:
    return fold(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return _over_each_map(ops.mean, x)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return _over_each_map(ops.max, x)


@operator("GlobalLpPool")
def global_norm_pool(x: Tensor, p: int = 2) -> Tensor:
    return cast(_over_each_map(ops.sum, abs(widened(x)) ** p) ** (1 / p), x.dtype)


@operator("MaxUnpool", read="output_shape")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes = _given_axes(x.shape[2:], kernel_shape, strides, None, pads)
    shape = output_shape or (*x.shape[:2], *((a.length - 1) * a.stride + a.span - a.before - a.after for a in axes))
    result = ops.zeros(prod(shape), x.dtype)
    result[indices] = x
    return result.reshape(shape)


@operator("Col2Im", read="size block")
def columns_to_image(
    x: Tensor, size: Ints, block: Ints, dilations: Ints | None = None, pads: Ints | None = None, strides: Any = None
) -> Tensor:
    axes, channels = _given_axes(size, block, strides, dilations, pads), x.shape[1] // prod(block)
    places = _windows(ops.arange(prod(size)).reshape(size), axes, 0, prod(size)).reshape((-1, prod(block))).T
    sums = ops.zeros((len(x), channels, prod(size) + 1), x.dtype)  # the last takes what falls in the padding
    ops.add.at(sums, (slice(None), slice(None), places), x.reshape((len(x), channels, *places.shape)))
    return sums[..., :-1].reshape((len(x), channels, *size))
