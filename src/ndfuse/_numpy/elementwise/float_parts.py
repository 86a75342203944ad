"""The ufuncs that take floats apart, or step between neighbouring ones."""

from __future__ import annotations

import numpy as np

from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import FLOAT16, INT32, DType
from ndfuse._ir import nodes
from ndfuse._numpy.creation.conversion import astype
from ndfuse._numpy.elementwise.broadcasting import elementwise, typed
from ndfuse._numpy.elementwise.elementwise import copysign, isfinite, isinf, isnan, ldexp, trunc, where
from ndfuse._numpy.elementwise.ufunc import composed

__all__ = ["frexp", "modf", "nextafter", "spacing"]

_SUBNORMAL_SHIFT = 64  # enough to make any subnormal number normal


def _same_bits(x: Array, dtype: DType) -> Array:
    return elementwise(
        lambda node: nodes.reshape(nodes.reinterpret(node, dtype), node.shape), [x], [dtypes.as_dtype(x.dtype)], "view"
    )


def _bits(x: Array) -> Array:
    return _same_bits(x, dtypes.signed_dtype(x.dtype))


@composed(np.nextafter)
def nextafter(x: Array, y: Array) -> Array:
    dtype = dtypes.as_dtype(x.dtype)
    # The bits of floats of one sign count up with their magnitude. From zero, the step is to the side of y.
    bits = _bits(where(x == 0, copysign(x, y), x))
    stepped = _same_bits(where((x == 0) | ((y > x) == (x > 0)), bits + 1, bits - 1), dtype)
    return where(isnan(x) | isnan(y), x + y, where(x == y, y, stepped))


@composed(np.spacing)
def spacing(x: Array) -> Array:
    # NumPy steps away from zero, except that a float16 always steps up.
    infinity = typed(np.inf, dtypes.as_dtype(x.dtype), "spacing")
    towards = infinity if x.dtype == FLOAT16 else where(x < 0, -infinity, infinity)
    return where(isinf(x), np.nan, nextafter(x, towards) - x)


@composed(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    wide = astype(x, dtypes.compute_dtype(x.dtype), copy=False)
    limits = np.finfo(wide.dtype)
    subnormal = abs(wide) < limits.smallest_normal
    field = astype(_bits(abs(where(subnormal, wide * 2.0**_SUBNORMAL_SHIFT, wide))) >> limits.nmant, INT32)
    exponent = where(subnormal, field - _SUBNORMAL_SHIFT, field) + limits.minexp
    exponent = where(isfinite(x) & (x != 0), exponent, 0)
    return ldexp(x, -exponent), exponent


@composed(np.modf)
def modf(x: Array) -> tuple[Array, Array]:
    whole = trunc(x)
    return copysign(where(isinf(x), 0, x - whole), x), whole
