"""Operations on the bits of integers and booleans."""

from __future__ import annotations

import numpy as np

from ndfuse._core.dtypes import UINT8, unsigned_dtype
from ndfuse._ir.builder import Builder, Value
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ABSOLUTE


def _shift_count(b: Builder, count: Value) -> tuple[Value, Value]:
    """The count, limited to the width less one, and whether it was in range. A negative count is too large."""
    width = 8 * count.dtype.itemsize
    unsigned = b.bitcast(count, unsigned_dtype(count.dtype))
    return b.bitcast(b.min(unsigned, width - 1), count.dtype), unsigned < width


def _left_shift(b: Builder, x: Value, count: Value) -> Value:
    limited, in_range = _shift_count(b, count)
    return b.select(in_range, x << limited, 0)


def _right_shift(b: Builder, x: Value, count: Value) -> Value:
    limited, in_range = _shift_count(b, count)
    return x >> limited if x.dtype.kind == "i" else b.select(in_range, x >> limited, 0)


def _bitwise_count(b: Builder, x: Value) -> Value:
    return b.cast(b.intrinsic("ctpop", ABSOLUTE.lower(b, x)), UINT8)


BITWISE_AND = Elementwise("bitwise_and", np.bitwise_and, lambda b, x, y: x & y)
BITWISE_OR = Elementwise("bitwise_or", np.bitwise_or, lambda b, x, y: x | y)
BITWISE_XOR = Elementwise("bitwise_xor", np.bitwise_xor, lambda b, x, y: x ^ y)
INVERT = Elementwise("invert", np.invert, lambda b, x: ~x)
LEFT_SHIFT = Elementwise("left_shift", np.left_shift, _left_shift, cost=3)
RIGHT_SHIFT = Elementwise("right_shift", np.right_shift, _right_shift, cost=3)
BITWISE_COUNT = Elementwise("bitwise_count", np.bitwise_count, _bitwise_count, result=lambda x: UINT8, cost=8)
