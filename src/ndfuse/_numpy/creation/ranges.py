"""Evenly spaced values. They are computed from each element's position, with NumPy's own roundings."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import export, from_host, host_of
from ndfuse._array.demands import require
from ndfuse._array.gate import is_small, small_result
from ndfuse._array.scalar import RealScalar
from ndfuse._array.state import wrap
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BFLOAT16, BOOL, FLOAT64, INT64, DType
from ndfuse._core.errors import ArgumentError, DTypeError, ZeroStepError, translated
from ndfuse._core.mode import silently
from ndfuse._numpy.creation.conversion import asarray, astype, check_device, operand
from ndfuse._numpy.creation.creation import iota
from ndfuse._numpy.elementwise.broadcasting import WEAK, promote
from ndfuse._numpy.shapes.joining import concatenate
from ndfuse._numpy.shapes.views import moveaxis, reshape

__all__ = ["arange", "geomspace", "linspace", "logspace"]


def _length(start: Any, stop: Any, step: Any) -> int:
    if step == 0:
        raise ZeroStepError("arange: the step cannot be zero")
    distance = stop - start
    steps = distance / step
    if not math.isfinite(steps):
        raise ArgumentError(f"arange: cannot count the steps of {step} from {start} to {stop}")
    if steps == 0 and distance != 0:  # the quotient has underflowed
        return int(math.copysign(1, steps) > 0)
    return max(math.ceil(steps), 0)


def _progression(start: Any, step: Any, length: int, dtype: DType) -> Array:
    """NumPy rounds the first two values to the dtype, and steps by their difference."""
    head = np.array([np.asarray(value).item() for value in (start, start + step)[:length]], dtype)
    if length <= 2:
        return from_host(head)
    if dtype == BOOL:
        raise DTypeError(f"a range of booleans has at most 2 elements, not {length}")
    first, second = wide = head.astype(dtypes.compute_dtype(dtype))
    stride = second - first

    def at(positions: Any) -> Any:
        scaled = positions if stride == 1 else positions * stride
        return scaled if first == 0 and stride > 0 else scaled + first

    values = astype(at(astype(iota((length,)), wide.dtype)), dtype, copy=False)
    head_follows_rule = at(np.arange(2, dtype=wide.dtype)).tobytes() == wide.tobytes()
    return values if head_follows_rule else concatenate([from_host(head), values[2:]])


def _is_plain_number(x: Any) -> bool:
    return (type(x) is float or type(x) is int) and -(2**62) < x < 2**62


def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None) -> Array:
    """Evenly spaced values from `start` up to, and not including, `stop`. One bound alone is the stop."""
    first, last = given = (0, start) if stop is None else (start, stop)
    if dtype is device is None and type(first) is type(last) is int and step is None:
        if -(2**62) < first <= last < 2**62 and is_small(last - first):
            return wrap(np.arange(first, last))
    elif dtype is device is None and all(map(_is_plain_number, (first, last, step))) and step:
        small = small_result((last - first) / step, np.arange, first, last, step)
        if small is not None:
            return small
    check_device(device)
    if any(isinstance(x, Array) and x.shape for x in (*given, step)):
        raise ArgumentError("arange: the start, stop and step must be numbers, not arrays with axes")
    for x in (given[0], step):
        if isinstance(x, Array) and dtypes.is_inexact(x.dtype):
            export(x, "the start or step of arange; linspace can be differentiated")
    bounds = [host_of(x)[()] if isinstance(x, Array) else x for x in (*given, 1 if step is None else step)]
    try:
        if dtype is None:
            plain = all(type(x) is int and abs(x) < 2**63 for x in bounds)
            dtype = INT64 if plain else promote([INT64, *(dtypes.as_dtype(np.asarray(x).dtype) for x in bounds)])
        dtype = dtypes.as_dtype(dtype)
        if any(isinstance(x, complex | np.complexfloating) for x in bounds):
            return from_host(np.arange(*bounds, dtype=dtype))
        (length,) = shapes.checked_size((silently(_length, *bounds),), "arange")
        if is_small(length) and dtype is not BFLOAT16:
            return from_host(silently(np.arange, *bounds, dtype=dtype))
        with np.errstate(all="ignore"):
            return _progression(bounds[0], bounds[2], length, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise translated(error, "arange") from None


def _count(num: Any, call: str) -> int:
    count = shapes.as_integer(num, call, "the number of samples")
    if count < 0:
        raise ArgumentError(f"{call}: the number of samples cannot be negative, but it is {count}")
    return shapes.checked_size((count,), call)[0]


def _positions(count: int, ndim: int) -> Array:
    """The number of each sample, along a new first axis."""
    return reshape(iota((count,)), (count, *[1] * ndim))


def _samples(start: Any, stop: Any, count: int, endpoint: bool) -> tuple[Array, Any]:
    """The samples and their step. The ends have one inexact dtype, and may be NumPy's scalars or our arrays."""
    distance, intervals = stop - start, count - bool(endpoint)
    positions = _positions(count, distance.ndim)
    ramp = astype(positions, distance.dtype)
    if intervals <= 0:
        return ramp * distance + start, math.nan
    step = distance / intervals
    # A step that has underflowed would lose the distance, so then the division comes first.
    underflows = (step == 0).any()
    if isinstance(underflows, Array):
        values = ops.where(underflows, ramp / intervals * distance, ramp * step) + start
    else:
        values = (ramp / intervals * distance if underflows else ramp * step) + start
    return ops.where(positions == intervals, stop, values) if endpoint else values, step


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, along `axis` for arrays; with `retstep`, the step too."""
    check_device(device)
    count, dtype = _count(num, "linspace"), None if dtype is None else dtypes.as_dtype(dtype)
    if all(type(x) in (int, float) or isinstance(x, RealScalar) for x in (start, stop)) and not retstep and axis == 0:
        small = small_result(count, np.linspace, start, stop, count, endpoint, dtype=dtype)
        if small is not None:
            return small
    ends = [x if x.__class__ in WEAK else operand(x) for x in (start, stop)]
    working = promote([0.0, *(x.dtype if isinstance(x, Array) else x for x in ends)])
    first, last = (astype(x, working) if isinstance(x, Array) else silently(working.type, x) for x in ends)
    with np.errstate(all="ignore"):
        values, step = _samples(first, last, count, endpoint)
    if dtype is not None:
        values = astype(ops.floor(values) if dtypes.is_integer(dtype) else values, dtype, copy=False)
    values = values if axis == 0 else moveaxis(values, 0, axis)
    return (values, operand(step)) if retstep else values


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Array:
    """`base` to the powers that `linspace` gives."""
    if base.__class__ not in WEAK and (base := operand(base)).ndim:
        ndim = len(shapes.broadcast([operand(x).shape for x in (start, stop, base)], "logspace"))
        start, stop = (ops.array(x, ndmin=ndim) for x in (start, stop))
    powers = ops.power(base, linspace(start, stop, _count(num, "logspace"), endpoint))
    values = powers if axis == 0 else moveaxis(powers, 0, axis)
    return values if dtype is None else astype(values, dtype, copy=False)


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Array:
    """`num` values from `start` to `stop`, each a constant multiple of the one before."""
    count, first, last = _count(num, "geomspace"), asarray(start), asarray(stop)
    require(((first != 0) & (last != 0)).all(), ArgumentError, "geomspace: a geometric sequence cannot include zero")
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    working = promote([first.dtype, last.dtype, 0.0, FLOAT64 if dtype is None else dtype])
    first, last = astype(first, working), astype(last, working)
    # The logarithms are taken with the start turned onto the positive real axis.
    direction = ops.sign(first)
    first, last = first / direction, last / direction
    values = logspace(ops.log10(first), ops.log10(last), count, endpoint)
    positions = _positions(count, values.ndim - 1)
    if endpoint:
        values = ops.where(positions == count - 1, last, values)
    values = ops.where(positions == 0, first, values) * direction
    return astype(moveaxis(values, 0, axis), working if dtype is None else dtype, copy=False)
