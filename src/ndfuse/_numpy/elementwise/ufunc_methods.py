"""The methods of a ufunc. A fold with a primitive is one node; any other applies the ufunc a slice at a time."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING, from_host, small_host
from ndfuse._array.state import OUR_CLASSES
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT64, INT64, DType, HostArray
from ndfuse._core.errors import ArgumentError, DTypeError, IndexingError, ShapeError, translated
from ndfuse._core.mode import silently
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ADD, FMAX, FMIN, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT
from ndfuse._ir.primitives.reduction import IDENTITIES
from ndfuse._numpy.calls.library import find_positions
from ndfuse._numpy.creation.conversion import asarray, astype, operand
from ndfuse._numpy.elementwise.broadcasting import WEAK, deliver, destination, typed, weak_or_array
from ndfuse._numpy.indexing.indexing import stored_by_numpy
from ndfuse._numpy.indexing.keys import on_axis
from ndfuse._numpy.reductions.folding import as_mask, fold, folded_axes, lanes, restored, running_fold

if TYPE_CHECKING:
    from ndfuse._numpy.elementwise.ufunc import ufunc

_WITHOUT_NAN = {FMAX: MAXIMUM, FMIN: MINIMUM}
_AS_IN_NUMPY = (ADD, SUBTRACT, MULTIPLY, MAXIMUM, MINIMUM, FMAX, FMIN)
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_MOST_PADDING = 4  # times the elements


def fold_dtype(function: ufunc[Any], x: Array, dtype: Any, out: Any, call: str, axes: int = 1) -> DType:
    """The dtype that a fold over some number of axes works in."""
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    target = None if out is None else destination(out, call).dtype
    try:
        return _numpy_fold_dtype(function.model, x.dtype, wanted, target, axes)
    except (TypeError, ValueError) as error:
        raise translated(error, call) from None


@lru_cache(maxsize=1024)
def _numpy_fold_dtype(model: np.ufunc, source: DType, wanted: DType | None, target: DType | None, axes: int) -> DType:
    """What NumPy gives for one element. It also refuses the ufuncs, dtypes and numbers of axes that cannot fold."""
    sample = np.ones((1,) * axes, FLOAT16 if source == BFLOAT16 else source)
    if wanted is not None:
        model.reduce(sample.real, None, wanted)
        return wanted
    found = model.reduce(sample, None).dtype
    if target is not None and found != BOOL:
        found = model.resolve_dtypes((target, sample.dtype, None), casting="unsafe")[-1]
    return BFLOAT16 if source == BFLOAT16 and found == FLOAT16 else dtypes.as_dtype(found)


def _combiner(function: ufunc[Any], dtype: DType) -> Elementwise | None:
    """The primitive that does the ufunc's work on two operands of this dtype, if there is one."""
    combiner = function.combiner
    if combiner is None or (function.model is np.power and dtypes.is_integer(dtype)):  # its exponents need a check
        return None
    return combiner if dtypes.is_inexact(dtype) else _WITHOUT_NAN.get(combiner, combiner)


def _prefixes(function: ufunc[Any], x: Array, axis: int, dtype: DType) -> Array:
    combiner = _combiner(function, dtype)
    if combiner is not None:
        return running_fold(x, combiner, axis, dtype)
    steps = list(ops.moveaxis(astype(x, dtype), axis, 0))
    for k in range(1, len(steps)):
        steps[k] = function(steps[k - 1], steps[k])
    return ops.stack(steps, axis) if steps else astype(x, dtype)


def _reduce_in_order(function: ufunc[Any], x: Array, axes: tuple[int, ...], start: Any, where: Any, call: str) -> Array:
    rows = lanes(x, axes)
    if start is not None:
        start = ops.full(rows.shape[:-1], start, x.dtype)
    elif where is not True:
        raise ArgumentError(f"{call}: the reduction has no identity, so where needs initial")
    elif not rows.shape[-1]:
        raise ShapeError(f"{call}: a zero-size reduction has no identity; the shape is {x.shape}, with axes {axes}")
    if where is True:
        rows = rows if start is None else ops.concatenate([start[..., None], rows], -1)
        return ops.copy(_prefixes(function, rows, rows.ndim - 1, dtypes.as_dtype(x.dtype))[..., -1])
    chosen = lanes(ops.broadcast_to(as_mask(where, call), x.shape), axes)
    for k in range(rows.shape[-1]):
        start = ops.where(chosen[..., k], function(start, rows[..., k]), start)
    return asarray(start)


def reduce(
    self: ufunc[Any],
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """The elements along some axes, or all, combined into one."""
    call, x = f"{self.__name__}.reduce", operand(array)
    axes = folded_axes(axis, x.ndim, call)
    dtype = fold_dtype(self, x, dtype, out, call, len(axes) or 1)
    combiner = _combiner(self, dtype)
    if combiner is not None and combiner in IDENTITIES:
        result = fold(x, combiner, axes, dtype, keepdims, call, initial, where)
    else:
        start = self.identity if initial is None else initial
        result = _reduce_in_order(self, astype(x, dtype, copy=False), axes, start, where, call)
        result = restored(result, x.shape, axes, keepdims)
    return deliver(result, out, call, "unsafe")


def _one_axis(x: Array, axis: Any, call: str) -> int:
    if not x.ndim:
        raise DTypeError(f"{call}: the array must have at least one axis")
    axes = shapes.normalize_axes(axis, x.ndim, call)
    if len(axes) != 1:
        raise ArgumentError(f"{call}: it works along one axis, not {axes}")
    return axes[0]


def accumulate(self: ufunc[Any], array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Array:
    """The combination of each prefix along an axis."""
    call, x = f"{self.__name__}.accumulate", operand(array)
    dtype = fold_dtype(self, x, dtype, out, call)
    return deliver(_prefixes(self, x, _one_axis(x, axis, call), dtype), out, call, "unsafe")


def _segment_lengths(starts: HostArray, length: int) -> tuple[HostArray, HostArray]:
    """The length of each segment, and of the longest."""
    counts = np.maximum(np.diff(starts, append=length), 1)
    return counts, np.asarray(counts.max(initial=1))


def _segment_tails(starts: HostArray, counts: HostArray) -> tuple[HostArray, HostArray]:
    """For each element of each segment but its first: the segment, and the position."""
    tails = counts - 1
    segments = np.repeat(np.arange(starts.size), tails)
    return segments, np.repeat(starts + 1 - (np.cumsum(tails) - tails), tails) + np.arange(segments.size)


def _fold_segments(function: ufunc[Any], x: Array, starts: Array, axis: int, call: str) -> Array:
    """Segments of like lengths are padded into the rows of one reduction. Others are scattered an element at a time."""
    length, dtype = x.shape[axis], dtypes.as_dtype(x.dtype)
    counts, longest = find_positions(call, lambda host: _segment_lengths(host, length), starts)
    combiner = _combiner(function, dtype)
    if combiner is not None and combiner in IDENTITIES and int(longest) * starts.size <= _MOST_PADDING * length:
        steps, after = ops.arange(int(longest)), (None,) * (x.ndim - axis - 1)
        rows = ops.take(x, starts[:, None] + steps, axis, mode="clip")
        inside = (steps < counts[:, None])[(..., *after)]
        return fold(rows, combiner, axis + 1, dtype, False, call, IDENTITIES[combiner](dtype), inside)
    segments, positions = find_positions(call, _segment_tails, starts, counts)
    # Adding in order needs more digits than NumPy's sums in pairs.
    working = np.promote_types(dtype, FLOAT64) if combiner is ADD and dtypes.is_inexact(dtype) else dtype
    result = astype(ops.take(x, starts, axis), working)
    at(function, result, on_axis(axis, segments), ops.take(x, positions, axis))
    return astype(result, dtype, copy=False)


def reduceat(self: ufunc[Any], array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Array:
    """`reduce` from each index up to the next, or to the end. An index that is not below the next gives its element."""
    call, x, starts = f"{self.__name__}.reduceat", operand(array), operand(indices)
    dtype, axis = fold_dtype(self, x, dtype, out, call), _one_axis(x, axis, call)
    if starts.ndim != 1:
        raise ShapeError(f"{call}: the indices must have one axis, but their shape is {starts.shape}")
    if starts.size and not dtypes.is_integer(starts.dtype):
        raise DTypeError(f"{call}: the indices must be integers, not {starts.dtype}")
    starts, length = astype(starts, INT64, copy=False), x.shape[axis]
    if ((starts < 0) | (starts >= length)).any():
        raise IndexingError(f"{call}: an index is out of bounds for axis {axis} of length {length}")
    hosts = [small_host(y) for y in (x, starts)]
    if all(host is not None for host in hosts) and (x.dtype.kind != "c" or dtype.kind == "c"):
        return deliver(from_host(silently(self.model.reduceat, *hosts, axis, dtype)), out, call, "unsafe")
    return deliver(_fold_segments(self, astype(x, dtype, copy=False), starts, axis, call), out, call, "unsafe")


def outer(self: ufunc[Any], a: Any, b: Any, /, **options: Any) -> Any:
    """The ufunc of each element of `a` with each of `b`."""
    if self.nin != 2:
        raise ArgumentError(f"{self.__name__}.outer: only a function of two operands has an outer product")
    x, y = map(weak_or_array if _takes_numbers_weakly("outer") else operand, (a, b))
    ndim = getattr(y, "ndim", 0)
    return self(x[..., *(None,) * ndim] if ndim and isinstance(x, Array) else x, y, **options)


def _rounds(positions: HostArray) -> list[HostArray]:
    """The places of the first mention of each position, then those of the second, and so on."""
    order = np.argsort(positions, kind="stable")
    ranks = np.arange(order.size) - np.searchsorted(positions[order], positions[order])
    return np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1])


def _scatters_exactly(function: ufunc[Any], target: Array, values: Array) -> bool:
    """Whether working in the target's dtype gives what working in the loop's and casting each result does."""
    dtype = dtypes.as_dtype(target.dtype)
    loop, combiner = function.loop([target, values]), _combiner(function, dtype)
    if combiner is None or combiner.result(*loop) != loop[0]:
        return False
    wraps_alike = combiner in (ADD, SUBTRACT, MULTIPLY) and dtypes.is_integer(dtype) and dtypes.is_integer(loop[0])
    return wraps_alike or loop == (dtype, dtype)


def _add_wider_terms(function: ufunc[Any], target: Array, indices: Any, terms: Array, wide: DType) -> None:
    """No term is rounded before it is added. NumPy rounds after each; a kernel, which has one dtype, at the end."""
    with WRITING:
        sums = astype(target, wide)
        at(function, sums, indices, terms)
        target[...] = sums


@cache
def _takes_numbers_weakly(method: str) -> bool:
    """Whether the installed NumPy's `at` or `outer` promotes a Python number as a call does, and not as an array."""
    sample = np.zeros(1, "uint8")
    try:
        np.add.at(sample, 0, -1) if method == "at" else np.add.outer(sample, -1)
    except OverflowError:
        return True
    return False


def _second_operand(function: ufunc[Any], target: Array, b: Any, call: str) -> Array:
    is_compared = b.__class__ is int and function.model in _COMPARISONS  # a comparison takes any integer
    if b.__class__ not in WEAK or is_compared or not _takes_numbers_weakly("at"):
        return operand(b)
    return typed(b, function.loop([target, b])[1], call)


def at(self: ufunc[Any], a: Any, indices: Any, b: Any = None, /) -> None:
    """`a[indices] = ufunc(a[indices], b)` in place, once for each mention of a position."""
    call = f"{self.__name__}.at"
    if self.nout != 1 or (b is None) != (self.nin == 1):
        raise ArgumentError(f"{call}: it needs a function of one result, and a second operand only if that takes two")
    target, b = destination(a, call), b if b is None or type(b) in OUR_CLASSES else weak_or_array(b)
    # NumPy's own would follow other rules at infinities for some ufuncs, and for others may fail halfway.
    suits_numpy = self.combiner in _AS_IN_NUMPY and target.dtype is not BFLOAT16
    if suits_numpy and stored_by_numpy(self.model.at, target, indices, b):
        return
    values = [] if b is None else [_second_operand(self, target, b, call)]
    if values and self.combiner in (ADD, SUBTRACT) and dtypes.kind(values[0].dtype) == dtypes.kind(target.dtype) == "f":
        wide = self.loop([target, values[0]])[0]
        if wide != target.dtype and not (type(b) is float and float(silently(target.dtype.type, b)) == b):
            _add_wider_terms(self, target, indices, values[0], wide)
            return
        values = [astype(values[0], target.dtype, copy=False)]  # which is exact
    combiner = _combiner(self, dtypes.as_dtype(target.dtype))
    if values and combiner is not None and _scatters_exactly(self, target, values[0]):
        ops.scatter_at(target, indices, astype(values[0], target.dtype, copy=False), combiner)
        return
    positions = ops.reshape(ops.arange(target.size), target.shape)[indices]
    values = [ops.reshape(ops.broadcast_to(x, positions.shape), -1) for x in values]
    positions, flat = ops.reshape(positions, -1), ops.reshape(target, -1, copy=True)
    for places in find_positions(call, _rounds, positions):
        chosen = positions[places]
        flat[chosen] = self(flat[chosen], *(x[places] for x in values))
    target[...] = ops.reshape(flat, target.shape)
