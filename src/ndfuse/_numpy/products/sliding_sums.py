"""Convolution and correlation of vectors, as sums over a sliding window."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import common_dtype
from ndfuse._numpy.elementwise.elementwise import conjugate
from ndfuse._numpy.reductions.reduction import sum

__all__ = ["convolve", "correlate"]


def _vector(data: Any, call: str) -> Array:
    x = operand(data)
    if x.ndim > 1 or not x.size:
        raise ShapeError(f"{call}: the operands must be vectors that are not empty, but one has shape {x.shape}")
    return ops.reshape(x, -1)


def _overhang(signal: Array, taps: Array, count: int) -> Array:
    """The sums of the `count` windows that begin before the signal. A mask keeps an infinite tap off the padding."""
    padded = ops.concatenate([ops.zeros(count, signal.dtype), signal[: taps.size - 1]])
    windows, places = (ops.sliding_window_view(y, taps.size) for y in (padded, ops.arange(padded.size)))
    return sum(windows * taps, 1, signal.dtype, where=places >= count)


def _sliding_products(signal: Array, taps: Array, mode: Any, call: str) -> Array:
    """The dot product of the taps with each window of a signal that is no shorter."""
    last = taps.size - 1
    overhangs = {"valid": (0, 0), "same": (taps.size // 2, last // 2), "full": (last, last)}
    mode = mode if isinstance(mode, str) else shapes.as_integer(mode, call, "a mode that is no string")
    mode = list(overhangs)[mode] if mode in (0, 1, 2) else mode
    if mode not in overhangs:
        raise ArgumentError(f"{call}: the mode must be 'valid', 'same' or 'full', not {mode!r}")
    (before, after), dtype = overhangs[mode], common_dtype([signal, taps])
    signal, taps = (astype(y, dtypes.compute_dtype(dtype), copy=False) for y in (signal, taps))
    parts = [sum(ops.sliding_window_view(signal, taps.size) * taps, 1, signal.dtype)]
    if before:
        parts.insert(0, _overhang(signal, taps, before))
    if after:
        parts.append(_overhang(signal[::-1], taps[::-1], after)[::-1])
    return astype(ops.concatenate(parts), dtype, copy=False)


@gated(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    """The convolution of two vectors: wherever they overlap, at the longer length, or where one covers the other."""
    x, y = _vector(a, "convolve"), _vector(v, "convolve")
    signal, taps = (x, y) if x.size >= y.size else (y, x)
    # A short copy is made at once, which saves reversing the taps for every window.
    return _sliding_products(signal, ops.copy(taps[::-1]), mode, "convolve")


@gated(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    """The sum of `a[n + k] * conj(v[n])` for each shift `k`, with the modes of `convolve`."""
    x, y = _vector(a, "correlate"), _vector(v, "correlate")
    y = conjugate(y) if dtypes.is_complex(y.dtype) else y
    if x.size >= y.size:
        return _sliding_products(x, y, mode, "correlate")
    return ops.copy(_sliding_products(y, x, mode, "correlate")[::-1])
