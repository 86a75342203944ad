"""FIR and IIR filters along one axis. Leading axes of the coefficients broadcast against the signal's other axes."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.shapes import Shape
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import common_dtype
from ndfuse.signal import _recurrence
from ndfuse.signal._direct import window_sums, zero_padded
from ndfuse.signal._recurrence import Section


def _filter_dtype(*operands: Any) -> DType:
    common = common_dtype([operand(x) for x in operands if x is not None])
    return dtypes.compute_dtype(common) if dtypes.is_inexact(common) else dtypes.FLOAT64


def coefficients(given: Any, name: str, call: str) -> Array:
    """A polynomial, or a stack of them, with its coefficients last."""
    polynomial: Array = ops.atleast_1d(operand(given))
    if not polynomial.size:
        raise ShapeError(f"{call}: {name} needs at least one coefficient, but its shape is {polynomial.shape}")
    return polynomial


def _normalized(b: Any, a: Any, dtype: DType, call: str) -> tuple[Array, Array]:
    top, bottom = (ops.astype(coefficients(*pair, call), dtype, copy=False) for pair in ((b, "b"), (a, "a")))
    require(ops.all(bottom[..., 0] != 0), ArgumentError, f"{call}: the first coefficient of a cannot be 0")
    shapes.broadcast([top.shape[:-1], bottom.shape[:-1]], call)
    return top / bottom[..., :1], bottom / bottom[..., :1]


def _lengthened(x: Array, length: int) -> Array:
    return zero_padded(x, {x.ndim - 1: (0, length - x.shape[-1])})


def _with_rank(x: Array, ndim: int) -> Array:
    result: Array = x[(None,) * (ndim - x.ndim)]
    return result


def _section(b: Array, a: Array, delays: Array) -> Section:
    """Of arrays that have their coefficients or delays last."""
    length = delays.shape[-1] + 1
    b, a = (_with_rank(_lengthened(x, length), delays.ndim) for x in (b, a))
    return Section(*(ops.moveaxis(x, -1, 0) for x in (b, a, delays)))


def _time_last(x: Any, axis: Any, stacks: list[Shape], dtype: DType, call: str) -> tuple[Array, int]:
    """The signal, repeated for each filter of a stack, and its axis counted from the end."""
    signal = operand(x)
    axis = shapes.normalize_axis(axis, signal.ndim, call) - signal.ndim
    signal = ops.moveaxis(ops.astype(signal, dtype, copy=False), axis, -1)
    batch = shapes.broadcast([signal.shape[:-1], *stacks], call)
    return ops.broadcast_to(signal, (*batch, signal.shape[-1])), axis


def _delays(zi: Any, signal: Array, axis: int, order: int, leading: Shape, call: str) -> Array:
    """The initial state, with each filter's delays last."""
    shape = (*leading, *signal.shape[:-1], order)
    if zi is None:
        return ops.zeros(shape, signal.dtype)
    given, expected = operand(zi), list(shape[:-1])
    expected.insert(len(shape) + axis, order)
    if given.ndim != len(shape) or not shapes.fits(given.shape, tuple(expected)):
        raise ShapeError(f"{call}: zi must have the shape {tuple(expected)}, not {given.shape}")
    return ops.broadcast_to(ops.moveaxis(ops.astype(given, signal.dtype, copy=False), axis, -1), shape)


def _finite_response(b: Array, signal: Array, delays: Array | None) -> tuple[Array, Array | None]:
    last, order, length = signal.ndim - 1, b.shape[-1] - 1, signal.shape[-1]
    if not length:
        return ops.copy(signal), delays
    margins = order, 0 if delays is None else order
    sums = window_sums(zero_padded(signal, {last: margins}), _with_rank(b, signal.ndim), (last,))
    if delays is None:
        return sums, None
    sums = sums + _lengthened(delays, length + order)
    return ops.copy(sums[..., :length]), ops.copy(sums[..., length:])


def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """`x` through the filter with numerator `b` and denominator `a`. With initial delays `zi`, also the final ones."""
    call, dtype = "signal.lfilter", _filter_dtype(b, a, x, zi)
    b, a = _normalized(b, a, dtype, call)
    signal, axis = _time_last(x, axis, [b.shape[:-1]], dtype, call)
    delays = _delays(zi, signal, axis, max(b.shape[-1], a.shape[-1]) - 1, (), call)
    if a.shape[-1] == 1:
        y, final = _finite_response(b, signal, None if zi is None else delays)
        return ops.moveaxis(y, -1, axis) if zi is None else (ops.moveaxis(y, -1, axis), ops.moveaxis(final, -1, axis))
    y, (final,) = _recurrence.run([_section(b, a, delays)], ops.moveaxis(signal, -1, 0))
    return ops.moveaxis(y, 0, axis) if zi is None else (ops.moveaxis(y, 0, axis), ops.moveaxis(final, 0, axis))


def second_order_sections(sos: Any, call: str) -> Array:
    table: Array = ops.atleast_2d(operand(sos))
    if table.ndim != 2 or table.shape[1] != 6 or not table.size:
        raise ShapeError(f"{call}: sos must have the shape (sections, 6), not {table.shape}")
    require(ops.all(table[:, 3] == 1), ArgumentError, f"{call}: sos[:, 3] should be all ones")
    return table


def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """`x` through second-order sections in turn, each a row `b0 b1 b2 1 a1 a2`. With `zi`, also the final delays."""
    call, dtype = "signal.sosfilt", _filter_dtype(sos, x, zi)
    table = ops.astype(second_order_sections(sos, call), dtype, copy=False)
    signal, axis = _time_last(x, axis, [], dtype, call)
    delays = _delays(zi, signal, axis, 2, (len(table),), call)
    sections = [_section(row[:3], row[3:], initial) for row, initial in zip(table, delays, strict=True)]
    y, finals = _recurrence.run(sections, ops.moveaxis(signal, -1, 0))
    y = ops.moveaxis(y, 0, axis)
    return y if zi is None else (y, ops.moveaxis(ops.stack(finals), 1, axis))


def lfilter_zi(b: Any, a: Any) -> Array:
    """The delays with which `lfilter` is already settled on an input of ones."""
    b, a = _normalized(b, a, _filter_dtype(b, a), "signal.lfilter_zi")
    b, a = (_lengthened(x, max(b.shape[-1], a.shape[-1])) for x in (b, a))
    level = ops.sum(b, -1, keepdims=True) / ops.sum(a, -1, keepdims=True)
    delays: Array = ops.copy(ops.cumsum((b - level * a)[..., :0:-1], -1)[..., ::-1])
    return delays


def sosfilt_zi(sos: Any) -> Array:
    """The delays with which `sosfilt` is already settled on an input of ones."""
    table = ops.astype(second_order_sections(sos, "signal.sosfilt_zi"), _filter_dtype(sos), copy=False)
    b, a = table[:, :3], table[:, 3:]
    gains = ops.sum(b, 1) / ops.sum(a, 1)
    delays: Array = lfilter_zi(b, a) * ops.cumulative_prod(gains[:-1], include_initial=True)[:, None]
    return delays
