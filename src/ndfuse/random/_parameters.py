"""The parameters of a distribution: their types, their checks, and the shape of the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._array.gate import is_small, small_host
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import FLOAT64, INT64, DType
from ndfuse._core.errors import ArgumentError, DTypeError, Error, ShapeError, translated
from ndfuse._core.shapes import MAX_SIZE, Shape

LARGEST_POISSON_MEAN = 2.0**63 - 10 * math.sqrt(2.0**63)
_FLOAT64 = np.float64
_LEAST, _MOST = -(2**63), 2**63 - 1


class Check:
    """`fails` takes all the parameters, as numbers or arrays. As in NumPy, most checks let NaN through."""

    __slots__ = ("error", "fails", "rule")

    def __init__(self, rule: str, fails: Callable[..., Any], error: type[Error] = ArgumentError) -> None:
        self.rule, self.fails, self.error = rule, fails, error

    def enforce(self, call: str, *parameters: Any) -> None:
        failed = self.fails(*parameters)
        if isinstance(failed, Array):
            require(~failed.any(), self.error, f"{call}: {self.rule}")
        elif failed is not False and (failed is True or np.count_nonzero(failed)):
            numbers = all(isinstance(x, int | float) for x in parameters)
            given = f", but the parameters are {', '.join(map(str, parameters))}" if numbers else ""
            raise self.error(f"{call}: {self.rule}{given}")


class Distribution:
    """`formula` takes a `Draw` and the parameters, of which all but the first are float64. `name` is NumPy's."""

    __slots__ = ("checks", "first_dtype", "formula", "name")

    def __init__(self, formula: Callable[..., Any], checks: tuple[Check, ...], first_dtype: DType = FLOAT64) -> None:
        self.name, self.formula = formula.__name__, formula
        self.checks, self.first_dtype = checks, first_dtype


def not_negative(name: str, position: int = 0) -> Check:
    return Check(f"{name} must not be negative", lambda *all_of: all_of[position] < 0)


def positive(name: str, position: int = 0) -> Check:
    return Check(f"{name} must be positive", lambda *all_of: all_of[position] <= 0)


def outside(x: Any, low: float, high: float) -> Any:
    """Whether `x` is NaN or beyond the limits."""
    return (x < low) | (x > high) | (x != x)


def as_inexact(dtype: Any, call: str, real: bool = False) -> DType:
    if dtype is _FLOAT64:
        return FLOAT64
    found = dtypes.as_dtype(dtype)
    if not (dtypes.is_floating(found) if real else dtypes.is_inexact(found)):
        raise DTypeError(f"{call}: the dtype must be {'real ' if real else ''}floating-point, not {found}")
    return found


def as_parameter(x: Any, dtype: DType, call: str) -> Any:
    """A Python number if `x` is a single one that is known, a NumPy array if it is small, and otherwise an `Array`."""
    if type(x) is float and dtype is FLOAT64:
        return x
    if type(x) is int and (dtype is FLOAT64 or dtype is INT64) and _LEAST <= x <= _MOST:
        return float(x) if dtype is FLOAT64 else x
    host = small_host(x) if isinstance(x, Array) else x
    if type(host) is _FLOAT64 and dtype is FLOAT64:
        return float(host)
    kind = x.dtype.kind if isinstance(x, (Array, np.ndarray, np.generic)) else None
    if kind == "c" or (kind == "f" and dtype is not FLOAT64 and x.ndim):
        raise DTypeError(f"{call}: cannot cast a parameter from {x.dtype} to {dtype}")
    if host is None and x is not None:
        return ops.astype(x, dtype, copy=False)
    try:
        host = np.asarray(host, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise translated(error, call) from None
    return host.item() if not host.ndim else host if is_small(host.size) else ops.asarray(host)


def result_shape(size: Any, parameters: Sequence[Shape], call: str) -> Shape:
    """`size`, which the shapes of the parameters must broadcast to, or else their common shape."""
    if size is None:
        return parameters[0] if len(set(parameters)) == 1 else shapes.broadcast(parameters, call)
    length = size[0] if type(size) is tuple and len(size) == 1 else size
    shape = (length,) if type(length) is int and 0 <= length <= MAX_SIZE else shapes.as_shape(size, call)
    for given in parameters:
        if not shapes.fits(given, shape):
            raise ShapeError(f"{call}: a parameter of shape {given} does not broadcast to the size {shape}")
    return shape
