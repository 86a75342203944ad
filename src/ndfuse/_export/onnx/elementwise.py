"""Elementwise primitives in ONNX."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ml_dtypes

from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from ndfuse._core.errors import ExportError
from ndfuse._export.onnx import complex_numbers, floats, integers
from ndfuse._export.onnx.tensors import Pair, Tensor, Value, carrier, parts, partwise, where
from ndfuse._ir.primitives import random


def _comparison(holds: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    def compare(x: Tensor, y: Tensor) -> Tensor:
        if x.dtype == y.dtype:
            return holds(x, y)
        # One is int64 and the other uint64. Floats order them rightly if either is outside the other's range.
        first, second = x.cast(INT64), y.cast(INT64)
        return where((first < 0) | (second < 0), holds(x.cast(FLOAT64), y.cast(FLOAT64)), holds(first, second))

    return compare


def _uniform(word: Tensor, dtype: DType) -> Tensor:
    precision = ml_dtypes.finfo(dtype).nmant + 1  # type: ignore[no-untyped-call]
    return (word >> (64 - precision)).cast(FLOAT64) * math.ldexp(1, -precision)


def _normal(word: Tensor, dtype: DType) -> Tensor:
    return floats.erfinv(random.centred(_uniform(word, FLOAT64))) * math.sqrt(2)


def _by_operators(lower: Callable[..., Any]) -> Callable[..., Value]:
    """A kernel's own lowering, for one that uses nothing but operators, and so no builder."""
    return partial(lower, None)


_FOR_BOOLEANS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}

_FOR_REALS: dict[str, Callable[..., Value]] = {
    **_FOR_BOOLEANS,
    **dict.fromkeys(("real", "conjugate"), lambda x: x),
    "imag": lambda x: x.like(0),
    "complex": Pair,
    "subtract": operator.sub,
    "negative": operator.neg,
    "absolute": abs,
    "equal": _comparison(lambda x, y: x.equals(y)),
    "not_equal": _comparison(lambda x, y: ~x.equals(y)),
    "less": _comparison(operator.lt),
    "less_equal": _comparison(operator.le),
    "greater": _comparison(operator.gt),
    "greater_equal": _comparison(operator.ge),
    "isnan": lambda x: x.isnan,
    "isinf": lambda x: x.isinf,
    "isfinite": lambda x: ~(x.isnan | x.isinf),
    "uniform": _uniform,
    "normal": _normal,
    **{p.name: _by_operators(p.lower) for p in (random.PHILOX, random.BOUNDED, random.WIDELY_BOUNDED)},
}


def _cast(x: Value, dtype: DType) -> Value:
    real = parts(x)[0]
    if dtypes.is_complex(dtype):
        return x if isinstance(x, Pair) else Pair(real, real.like(0))
    return ~complex_numbers.is_zero(x) if isinstance(x, Pair) and dtype == BOOL else real


def _rule(name: str, given: DType, result: DType) -> Callable[..., Value] | None:
    if name == "where":
        return lambda condition, x, y: partwise(partial(floats.choose, condition), x, y)
    if name == "cast" or (name == "bitcast" and dtypes.is_integer(given) and dtypes.is_integer(result)):
        return _cast
    if dtypes.is_complex(given):
        return complex_numbers.FUNCTIONS.get(name)
    if given == BOOL and name not in _FOR_BOOLEANS and (rule := _rule(name, INT32, result)):
        return lambda *operands: rule(*(x.cast(INT32) for x in operands))
    if name in _FOR_REALS:
        return _FOR_REALS[name]
    if dtypes.is_floating(given):
        return floats.FUNCTIONS.get(name)
    return partial(integers.FUNCTIONS[name], given) if name in integers.FUNCTIONS else None


def apply(name: str, given: DType, result: DType, operands: Sequence[Value], *params: Any) -> Value:
    """The value in the carrier of `result`. `given` is the first operand's own dtype."""
    rule = _rule(name, given, result)
    if rule is None:
        raise ExportError(f"ONNX cannot express {name} of {given}")
    shape, part = max((parts(x)[0].shape for x in operands), key=len), dtypes.real_dtype(result)
    if name == "where":  # it makes no new values, so there is nothing to round
        part = carrier(part)
    return partwise(lambda x: x.rounded(part).broadcast(shape), rule(*operands, *params))
