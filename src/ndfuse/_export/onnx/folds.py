"""Reductions and running folds in ONNX, which has operators for only a few combiners."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, INT32, INT64, UINT64, DType
from ndfuse._core.layout import inverse_order
from ndfuse._export.onnx import elementwise, pooling
from ndfuse._export.onnx.tensors import Tensor, Value, concat, join, parts, partwise, where
from ndfuse._ir.primitive import Primitive

_ANY = ("add", "maximum", "fmax", "bitwise_or")
_EXTREMES = {"maximum": "ReduceMax", "minimum": "ReduceMin", "fmax": "ReduceMax", "fmin": "ReduceMin"}
_ASSOCIATIVE = (*_EXTREMES, "bitwise_and", "bitwise_or", "bitwise_xor")


def _combining(combiner: Primitive, dtype: DType) -> Callable[[Value, Value], Value]:
    return lambda x, y: elementwise.apply(combiner.name, dtype, dtype, (x, y))


def _rows(x: Value, start: int, stop: int) -> Value:
    return partwise(lambda part: part.pick({0: range(start, stop)}), x)


def _stacked(x: Value, y: Value) -> Value:
    return partwise(lambda *both: concat(both, 0), x, y)


def _extreme(x: Tensor, name: str, axes: tuple[int, ...]) -> Tensor:
    """ONNX does not say what NaN does to a maximum."""
    missing, operator = x.isnan, _EXTREMES[name]
    if name in ("maximum", "minimum"):
        return where(missing.any(axes), math.nan, x.fold(operator, axes))
    filled = where(missing, -math.inf if name == "fmax" else math.inf, x)
    return where((~missing).any(axes), filled.fold(operator, axes), math.nan)


def reduce(x: Value, dtype: DType, combiner: Primitive, axes: tuple[int, ...]) -> Value:
    name = combiner.name
    if isinstance(x, Tensor) and (pooled := pooling.pool(x, name, axes)):
        return pooled
    if name == "add" and dtypes.is_inexact(dtype):
        return partwise(lambda part: part.fold("ReduceSum", axes), x)
    if isinstance(x, Tensor) and dtype == BOOL and name != "bitwise_xor":
        return x.any(axes) if name in _ANY else ~(~x).any(axes)
    if isinstance(x, Tensor) and dtype.kind == "f":
        return x.fold("ReduceProd", axes) if name == "multiply" else _extreme(x, name, axes)
    if isinstance(x, Tensor) and axes and x.dtype in (INT32, INT64) and name in ("add", "maximum", "minimum"):
        return _reduce_integers(x, name, axes)
    return _reduce_by_halves(x, _combining(combiner, dtype), axes)


def _reduce_integers(x: Tensor, name: str, axes: tuple[int, ...]) -> Tensor:
    """By operators that are exact, and in as many nodes for any length."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    length, rest = math.prod(x.shape[axis] for axis in axes), tuple(x.shape[axis] for axis in kept)
    rows, builder = x.permute([*kept, *axes]).reshape((*rest, length)), x.builder
    if name == "add":
        return _running_sum(rows, len(rest)).take(builder.constant(-1), len(rest))
    results = [builder.tensor((*rest, 1), x.dtype), builder.tensor((*rest, 1), INT64)]
    builder.emit("TopK", [rows, builder.constant([1])], results, largest=int(name == "maximum"))
    return results[0].reshape(rest)


def _reduce_by_halves(x: Value, combine: Callable[[Value, Value], Value], axes: tuple[int, ...]) -> Value:
    """Other folds of integers come here too, since a runtime may fold them as floats, or saturate."""
    shape = parts(x)[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    length, rest = math.prod(shape[axis] for axis in axes), tuple(shape[axis] for axis in kept)
    x = partwise(lambda part: part.permute([*axes, *kept]).reshape((length, *rest)), x)
    while length > 1:
        half, odd = divmod(length, 2)
        folded = combine(_rows(x, 0, half), _rows(x, half, 2 * half))
        x, length = _stacked(folded, _rows(x, 2 * half, length)) if odd else folded, half + odd
    return partwise(lambda part: part.reshape(rest), x)


def _running_sum(x: Tensor, axis: int) -> Tensor:
    signed = x.cast(INT64) if x.dtype == UINT64 else x
    return signed.moved("CumSum", x.shape, axis).cast(x.dtype)


def scan(x: Value, dtype: DType, combiner: Primitive, axis: int) -> Value:
    if combiner.name == "add" and dtype not in (BOOL, *dtypes.HALF):
        return partwise(partial(_running_sum, axis=axis), x)
    shape, combine = parts(x)[0].shape, _combining(combiner, dtype)
    order = [axis, *(other for other in range(len(shape)) if other != axis)]
    by = _scan_by_doubling if combiner.name in _ASSOCIATIVE else _scan_in_turn
    result = by(partwise(lambda part: part.permute(order), x), combine, shape[axis])
    return partwise(lambda part: part.permute(inverse_order(order)), result)


def _scan_by_doubling(x: Value, combine: Callable[[Value, Value], Value], length: int) -> Value:
    for reach in (1 << k for k in range((length - 1).bit_length())):
        x = _stacked(_rows(x, 0, reach), combine(_rows(x, 0, length - reach), _rows(x, reach, length)))
    return x


def _scan_in_turn(x: Value, combine: Callable[[Value, Value], Value], length: int) -> Value:
    def turn(index: Tensor, flag: Tensor, *total: Tensor) -> list[Tensor]:
        following = parts(combine(join(total), partwise(lambda part: part.take(index + 1), x)))
        return [flag, *following, *following]

    builder = parts(x)[0].builder
    first = [part.take(builder.constant(0)) for part in parts(x)]
    return _stacked(_rows(x, 0, 1), join(builder.loop(length - 1, None, first, turn)[len(first) :]))
