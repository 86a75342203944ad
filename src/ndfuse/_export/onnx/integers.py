"""Integer operations with NumPy's results where ONNX leaves them undefined. Each also takes the operands' own dtype."""

from __future__ import annotations

from collections.abc import Callable

from ndfuse._core.dtypes import INT64, UINT64, DType
from ndfuse._export.onnx.tensors import Tensor, where


def _divide(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """C's quotient and remainder. A runtime would trap on a divisor of 0, and on the lowest integer over -1."""
    special = y.equals(0) if x.dtype == UINT64 else y.equals(0) | y.equals(-1)
    quotient = where(special, x * y, x / where(special, 1, y))
    return quotient, where(special, 0, x - quotient * y)


def _floored(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    quotient, rest = _divide(x, y)
    opposed = (~rest.equals(0) & ((rest < 0) ^ (y < 0))).cast(x.dtype)
    return quotient - opposed, rest + opposed * y


def _shift(dtype: DType, x: Tensor, places: Tensor, move: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """ONNX shifts only unsigned integers, and only by less than their width."""
    unsigned = places.cast(UINT64)
    return where(unsigned < 8 * dtype.itemsize, move(x.cast(UINT64), unsigned & 63).cast(x.dtype), 0)


def _right_shift(dtype: DType, x: Tensor, places: Tensor) -> Tensor:
    fill = -(x < 0).cast(x.dtype)
    return _shift(dtype, x ^ fill, places, Tensor.__rshift__) ^ fill


def _magnitude(x: Tensor) -> Tensor:
    return x if x.dtype == UINT64 else abs(x.cast(INT64)).cast(UINT64)


def _bitwise_count(dtype: DType, x: Tensor) -> Tensor:
    """Sums of neighbouring fields of 1, 2, 4 and more bits."""
    counts = _magnitude(x)
    for width in (1, 2, 4, 8, 16, 32):
        mask = (2**64 - 1) // (2**width + 1)
        counts = (counts & mask) + ((counts >> width) & mask)
    return counts


def _while_not_zero(step: Callable[..., tuple[Tensor, ...]], *state: Tensor) -> Tensor:
    """The first of some uint64 tensors, once `step` has made the last all zero."""
    shape = max((x.shape for x in state), key=len)

    def turn(_: Tensor, flag: Tensor, *carry: Tensor) -> list[Tensor]:
        following = step(*carry)
        return [(following[-1] > 0).any(), *following]

    return state[0].builder.loop(None, (state[-1] > 0).any(), [x.broadcast(shape) for x in state], turn)[0]


def _power(dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    """By squaring, since a runtime's `Pow` goes through floats."""
    base = x.cast(UINT64)

    def step(result: Tensor, square: Tensor, exponent: Tensor) -> tuple[Tensor, ...]:
        return where((exponent & 1) > 0, result * square, result), square * square, exponent >> 1

    return _while_not_zero(step, base.like(1), base, y.cast(UINT64))


def _gcd(dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    return _while_not_zero(lambda a, b: (where(b > 0, b, a), _divide(a, b)[1]), _magnitude(x), _magnitude(y))


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda dtype, x: x),
    **dict.fromkeys(("maximum", "fmax"), lambda dtype, x, y: where(x > y, x, y)),
    **dict.fromkeys(("minimum", "fmin"), lambda dtype, x, y: where(x < y, x, y)),
    "sign": lambda dtype, x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
    "floor_divide": lambda dtype, x, y: _floored(x, y)[0],
    "remainder": lambda dtype, x, y: _floored(x, y)[1],
    "fmod": lambda dtype, x, y: _divide(x, y)[1],
    "left_shift": lambda dtype, x, y: _shift(dtype, x, y, Tensor.__lshift__),
    "right_shift": _right_shift,
    "bitwise_count": _bitwise_count,
    "power": _power,
    "gcd": _gcd,
}
