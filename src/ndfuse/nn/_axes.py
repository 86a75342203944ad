"""Margins, windows and lookups along spatial axes. Each keeps the order that the axes have in memory.

A convolution gives its channels last in memory, and the next one reads them fastest so.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import layout_of
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.layout import inverse_order, memory_order
from ndfuse.nn._arguments import Sizes, check_choice, per_axis

Margins = Sequence[tuple[int, int]]


def in_memory_order(x: Array, function: Callable[[Array, Sequence[int]], Array]) -> Array:
    """`function(x.transpose(order), order)` for the order from outermost to innermost, transposed back."""
    order = memory_order([layout_of(x)])
    return ops.transpose(function(ops.transpose(x, order), order), inverse_order(order))


def with_margins(x: Array, margins: Margins, mode: str = "constant", **options: Any) -> Array:
    """`pad` of the last axes."""
    if not any(map(any, margins)):
        return x
    widths = [(0, 0)] * (x.ndim - len(margins)) + list(margins)
    return in_memory_order(x, lambda dense, order: ops.pad(dense, [widths[k] for k in order], mode, **options))


def window_counts(
    call: str, size: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[int, ...]:
    """How many windows fit along each axis of a size that includes the padding."""
    spans = tuple((taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True))
    counts = tuple((n - span) // stride + 1 for n, span, stride in zip(size, spans, strides, strict=True))
    if min(counts) < 1:
        raise ShapeError(f"{call}: the window spans {spans}, but the padded input has only the size {tuple(size)}")
    return counts


def strided_windows(x: Array, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Array:
    """A view of the windows over the last axes, with the axes of one window after all the others."""
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    steps = [slice(None, None, step) for step in (*strides, *dilations)]
    return ops.sliding_window_view(x, spans, tuple(range(-len(spans), 0)))[..., *steps]


def taken(x: Array, positions: HostArray, axis: int) -> Array:
    """The elements at some positions along an axis."""
    table = positions.astype(np.int32)
    return in_memory_order(x, lambda dense, order: ops.take(dense, table, order.index(axis), mode="clip"))


def tabled_windows(x: Array, table: HostArray, axis: int) -> Array:
    """A window along an axis for each row of a table of positions, with the window's own axis last."""
    split = ops.reshape(taken(x, table.ravel(), axis), (*x.shape[:axis], *table.shape, *x.shape[axis + 1 :]))
    return ops.moveaxis(split, axis + 1, -1)


def convolution_margins(
    call: str, padding: Sizes | str, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Margins:
    """What a convolution's `padding` puts before and after each axis."""
    if not isinstance(padding, str):
        return [(pad, pad) for pad in per_axis(call, "padding", padding, len(kernel), 0)]
    check_choice(call, "padding by name", padding, ("same", "valid"))
    if padding == "same" and max(strides) > 1:
        raise ArgumentError(f"{call}: padding 'same' needs a stride of 1, not {tuple(strides)}")
    totals = [(taps - 1) * gap if padding == "same" else 0 for taps, gap in zip(kernel, dilations, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]
