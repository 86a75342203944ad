"""Filters that run forwards and then backwards, so that they delay nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.creation.conversion import operand
from ndfuse.signal._filters import coefficients, lfilter, lfilter_zi, second_order_sections, sosfilt, sosfilt_zi

_EXTENSIONS: dict[str, dict[str, str]] = {
    "odd": {"mode": "reflect", "reflect_type": "odd"},
    "even": {"mode": "reflect"},
    "constant": {"mode": "edge"},
}


def _there_and_back(
    settled: Callable[[Array], Array], x: Any, axis: Any, padtype: Any, padlen: Any, call: str
) -> Array:
    """`settled` filters the last axis, as if the first sample had been there for ever."""
    if padtype is not None and padtype not in _EXTENSIONS:
        raise ArgumentError(f"{call}: padtype must be 'odd', 'even', 'constant' or None, not {padtype!r}")
    signal = operand(x)
    axis = shapes.normalize_axis(axis, signal.ndim, call) - signal.ndim
    signal = ops.moveaxis(signal, axis, -1)
    length, margin = signal.shape[-1], 0 if padtype is None else max(shapes.as_integer(padlen, call, "padlen"), 0)
    if length <= margin:
        raise ShapeError(f"{call}: x has {length} samples, but it must be longer than padlen, which is {margin}")
    if margin:
        # The odd extension of integers could leave their range.
        signal = ops.astype(signal, dtypes.inexact_dtype(signal.dtype), copy=False)
        signal = ops.pad(signal, {-1: margin}, **_EXTENSIONS[padtype])
    for _ in range(2):
        signal = settled(signal)[..., ::-1]
    result: Array = ops.moveaxis(signal[..., margin : margin + length], -1, axis)
    return result


def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Array:
    """`lfilter` forwards and backwards, over a signal that is extended by `padlen` samples at each end."""
    call = "signal.filtfilt"
    if method != "pad" or irlen is not None:
        raise ArgumentError(f"{call}: only method='pad' is supported, without irlen; not {method!r} with {irlen}")
    taps, steady = max(coefficients(b, "b", call).shape[-1], coefficients(a, "a", call).shape[-1]), lfilter_zi(b, a)

    def settled(signal: Array) -> Any:
        return lfilter(b, a, signal, zi=steady * signal[..., :1])[0]

    return _there_and_back(settled, x, axis, padtype, 3 * taps if padlen is None else padlen, call)


def sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None) -> Array:
    """`filtfilt` for second-order sections. The default `padlen` depends on the values of `sos`, and so reads them."""
    call = "signal.sosfiltfilt"
    table = second_order_sections(sos, call)
    steady = sosfilt_zi(table)
    if padlen is None:
        first_order = ops.min(ops.sum(table[:, 2::3] == 0, 0))
        padlen = 3 * (2 * len(table) + 1 - int(first_order))

    def settled(signal: Array) -> Any:
        return sosfilt(table, signal, zi=ops.expand_dims(steady, tuple(range(1, signal.ndim))) * signal[..., :1])[0]

    return _there_and_back(settled, x, axis, padtype, padlen, call)
