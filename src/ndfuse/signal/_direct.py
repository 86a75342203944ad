"""Convolution as sums over sliding windows, with a whole kernel or with one factor of it after another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._compiler.costs import MAX_UNROLLED
from ndfuse._core import dtypes
from ndfuse._core.dtypes import HostArray
from ndfuse._numpy.shapes.borders import Border, bordered
from ndfuse.signal._problem import Problem

FACTOR_ULPS = 16  # how far the product of a kernel's factors may be from each of its elements


def zero_padded(x: Array, margins: dict[int, tuple[int, int]]) -> Array:
    return bordered(x, [Border(axis, *pair, "constant") for axis, pair in margins.items()])


def window_sums(x: Array, kernel: Array, axes: Sequence[int]) -> Array:
    """The convolution where the kernel lies inside `x`. They have one rank and dtype, and broadcast on other axes."""
    axes = tuple(axis for axis in axes if kernel.shape[axis] > 1)
    if not axes:
        return x * kernel
    last = tuple(range(-len(axes), 0))
    taps = ops.expand_dims(ops.copy(ops.moveaxis(ops.flip(kernel, axes), axes, last), "C"), axes)
    terms = ops.sliding_window_view(x, taps.shape[x.ndim :], axes) * taps
    if len(axes) > 1 and taps.shape[-1] <= MAX_UNROLLED < prod(taps.shape[x.ndim :]):
        terms, last = ops.sum(terms, -1, x.dtype), last[1:]  # each row is written out, inside a loop over the rows
    sums: Array = ops.sum(terms, last, x.dtype)
    return sums


def convolved(problem: Problem, factors: Sequence[Array] = (), border: str = "constant", fill: Any = None) -> Array:
    """`factors` stand for the kernel, which is their product. `border` is a mode of `pad`, and no `fill` is zero."""
    dtype, wide = problem.dtype, dtypes.compute_dtype(problem.dtype)
    borders = [Border(span.axis, *span.margins, border) for span in problem.spans]
    fill = None if fill is None else ops.astype(fill, wide)
    x = bordered(ops.astype(problem.signal, wide, copy=False), borders, fill)
    for factor in factors or [problem.kernel]:
        x = window_sums(x, ops.astype(factor, wide, copy=False), problem.axes)
    result: Array = ops.astype(x, dtype, copy=False)
    return result


def convolved_vectors(problem: Problem) -> Array:
    """As in NumPy and SciPy, no tap meets the padding, so one that is not finite spoils no more than it must."""
    (span,) = problem.spans
    if not any(span.margins):
        return convolved(problem)
    result: Array = ops.copy(ops.convolve(problem.signal, problem.kernel)[span.start : span.stop])
    return result


def factors_of(kernel: HostArray) -> list[HostArray]:
    """A line along each axis, whose product is a float32 or float64 kernel to rounding. None is found for others."""
    if kernel.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or not kernel.any() or not np.isfinite(kernel).all():
        return []
    peak = np.unravel_index(np.argmax(np.abs(kernel)), kernel.shape)
    spot = [slice(k, k + 1) for k in peak]
    first, *others = (kernel[(*spot[:axis], slice(None), *spot[axis + 1 :])] for axis in range(kernel.ndim))
    lines = [first, *(line / kernel[peak] for line in others)]
    is_product = np.allclose(reduce(np.multiply, lines), kernel, FACTOR_ULPS * np.finfo(kernel.dtype).eps, 0)
    return lines if is_product else []
