"""Comparisons, and the choice that they drive."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from ndfuse._core.dtypes import INT64, UINT64
from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.primitive import Elementwise, boolean


def _comparison(ufunc: np.ufunc, holds: Callable[..., Value]) -> Elementwise:
    def lower(b: Builder, x: Value, y: Value) -> Value:
        if x.dtype == y.dtype:
            return holds(x, y)
        # One is int64 and the other uint64. Their bits compare correctly unless the signed one is negative.
        negative = (x if x.dtype == INT64 else y) < 0
        general = holds(b.bitcast(x, UINT64), b.bitcast(y, UINT64))
        holds_if_negative = holds(-1, 0) if x.dtype == INT64 else holds(0, -1)
        return general | negative if holds_if_negative else general & ~negative

    def lower_complex(b: Builder, z: Value, w: Value) -> Value:
        """Complex numbers are ordered by real part and then by imaginary part. A NaN in any part unorders them."""
        (x, y), (u, v) = b.parts(z), b.parts(w)
        if holds is operator.eq:
            return (x == u) & (y == v)
        if holds is operator.ne:
            return (x != u) | (y != v)
        return b.select(x == u, holds(y, v), holds(x, u) & (y == y) & (v == v))

    return Elementwise(ufunc.__name__, ufunc, lower, lower_complex=lower_complex, result=boolean)


EQUAL = _comparison(np.equal, operator.eq)
NOT_EQUAL = _comparison(np.not_equal, operator.ne)
LESS = _comparison(np.less, operator.lt)
LESS_EQUAL = _comparison(np.less_equal, operator.le)
GREATER = _comparison(np.greater, operator.gt)
GREATER_EQUAL = _comparison(np.greater_equal, operator.ge)
WHERE = Elementwise(
    "where",
    np.where,
    Builder.select,
    result=lambda condition, x, y: x,
    transpose=lambda cotangent, inputs, k: nodes.where(inputs[0], *((cotangent, 0) if k == 1 else (0, cotangent))),
    linear=lambda k: k > 0,
)
