"""Whether arrays are equal, or nearly so."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._core import dtypes, shapes
from ndfuse._core.errors import ShapeError
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import weak_or_array
from ndfuse._numpy.elementwise.elementwise import absolute, equal, isfinite, isnan, less_equal, subtract
from ndfuse._numpy.reductions.reduction import all

__all__ = ["allclose", "array_equal", "array_equiv", "isclose"]


@gated(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    """Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    x, y, relative, fixed = map(weak_or_array, (a, b, rtol, atol))
    shapes.broadcast([z.shape for z in (x, y) if isinstance(z, Array)], "isclose")
    if isinstance(y, int):
        y = float(y)
    elif isinstance(y, Array) and not dtypes.is_inexact(y.dtype):
        y = astype(y, float)
    size: Any = abs(y)
    close = less_equal(absolute(subtract(x, y)), fixed + relative * size) & isfinite(y) | equal(x, y)
    return close | isnan(x) & isnan(y) if equal_nan else close


@gated(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(all(isclose(a, b, rtol, atol, equal_nan)))


@gated(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether two arrays have the same shape and elements."""
    x, y = operand(a1), operand(a2)
    return x.shape == y.shape and bool(all(equal(x, y) | isnan(x) & isnan(y) if equal_nan else equal(x, y)))


@gated(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> bool:
    """Whether two arrays broadcast together and then have the same elements."""
    try:
        return bool(all(equal(operand(a1), operand(a2))))
    except ShapeError:
        return False
