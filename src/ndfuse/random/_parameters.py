"""The parameters of a distribution: their types, their checks, and the shape of the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import small_host
from ndfuse._array.demands import require
from ndfuse._array.gate import is_small
from ndfuse._core import shapes
from ndfuse._core.dtypes import FLOAT64, DType
from ndfuse._core.errors import ArgumentError, DTypeError, Error, ShapeError, translated
from ndfuse._core.shapes import Shape

LARGEST_POISSON_MEAN = 2.0**63 - 10 * math.sqrt(2.0**63)


class Check(NamedTuple):
    """`fails` takes all the parameters, as numbers or arrays. As in NumPy, most checks let NaN through."""

    rule: str
    fails: Callable[..., Any]
    error: type[Error] = ArgumentError

    def enforce(self, call: str, *parameters: Any) -> None:
        failed = self.fails(*parameters)
        if isinstance(failed, Array):
            require(~failed.any(), self.error, f"{call}: {self.rule}")
        elif failed is not False and (failed is True or failed.any()):
            numbers = all(isinstance(x, int | float) for x in parameters)
            given = f", but the parameters are {', '.join(map(str, parameters))}" if numbers else ""
            raise self.error(f"{call}: {self.rule}{given}")


def not_negative(name: str, position: int = 0) -> Check:
    return Check(f"{name} must not be negative", lambda *all_of: all_of[position] < 0)


def positive(name: str, position: int = 0) -> Check:
    return Check(f"{name} must be positive", lambda *all_of: all_of[position] <= 0)


def outside(x: Any, low: float, high: float) -> Any:
    """Whether `x` is NaN or beyond the limits."""
    return (x < low) | (x > high) | (x != x)


def as_parameter(x: Any, dtype: DType, call: str) -> Any:
    """A Python number if `x` is a single one that is known, a NumPy array if it is small, and otherwise an `Array`."""
    kind = x.dtype.kind if isinstance(x, (Array, np.ndarray, np.generic)) else None
    if kind == "c" or (kind == "f" and dtype is not FLOAT64 and x.ndim):
        raise DTypeError(f"{call}: cannot cast a parameter from {x.dtype} to {dtype}")
    if isinstance(x, Array):
        host = small_host(x)
        if host is None:
            return ops.astype(x, dtype, copy=False)
        x = host
    try:
        host = np.asarray(x, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise translated(error, call) from None
    return host.item() if not host.ndim else host if is_small(host.size) else ops.asarray(host)


def result_shape(size: Any, parameters: Sequence[Shape], call: str) -> Shape:
    """`size`, which the shapes of the parameters must broadcast to, or else their common shape."""
    if size is None:
        return shapes.broadcast(parameters, call)
    length = size[0] if type(size) is tuple and len(size) == 1 else size
    shape = (length,) if type(length) is int and 0 <= length <= shapes.MAX_SIZE else shapes.as_shape(size, call)
    for given in parameters:
        if not shapes.fits(given, shape):
            raise ShapeError(f"{call}: a parameter of shape {given} does not broadcast to the size {shape}")
    return shape
