"""The 0-d arrays that stand where NumPy gives a scalar: immutable snapshots that act as numbers."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._array.eager import BASIC_INDEXES, CLASS_FOR, OUR_CLASSES
from ndfuse._array.operators import Operators
from ndfuse._core import dtypes
from ndfuse._core.errors import DTypeError


class Scalar(Array):
    """The result of `x[i, j]` or `x.sum()`. It may be pending like any array, but `+=` rebinds it."""

    __slots__ = ()

    __iadd__ = Array.__add__
    __isub__ = Array.__sub__
    __imul__ = Array.__mul__
    __itruediv__ = Array.__truediv__
    __ifloordiv__ = Array.__floordiv__
    __imod__ = Array.__mod__
    __ipow__ = Array.__pow__
    __iand__ = Array.__and__
    __ior__ = vars(Operators)["__or__"]  # `Array.__or__` would read as the union of types
    __ixor__ = Array.__xor__
    __ilshift__ = Array.__lshift__
    __irshift__ = Array.__rshift__

    def __hash__(self) -> int:  # type: ignore[override]
        value = self.item()
        return hash(value) if value == value else 0  # each NaN from `item` is a new object, with a new hash

    def __setitem__(self, key: Any, value: Any) -> None:
        raise DTypeError("a scalar does not support item assignment; nf.array(scalar) is a 0-d array that does")


class RealScalar(Scalar):
    __slots__ = ()

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None else ops.round(self, ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return int(math.floor(self.item()))  # noqa: RUF046

    def __ceil__(self) -> int:
        return int(math.ceil(self.item()))  # noqa: RUF046

    def is_integer(self) -> bool:
        return float(self).is_integer()

    def as_integer_ratio(self) -> tuple[int, int]:
        ratio: tuple[int, int] = self.item().as_integer_ratio()
        return ratio


class IntegerScalar(RealScalar):
    __slots__ = ()

    @property
    def numerator(self) -> int:
        return int(self)

    @property
    def denominator(self) -> int:
        return 1


class ComplexScalar(Scalar):
    __slots__ = ()


numbers.Integral.register(IntegerScalar)
numbers.Real.register(RealScalar)
numbers.Complex.register(ComplexScalar)

SCALAR_CLASSES: dict[str, type[Scalar]] = {
    "b": Scalar,
    "i": IntegerScalar,
    "u": IntegerScalar,
    "f": RealScalar,
    "c": ComplexScalar,
}
OUR_CLASSES.update(SCALAR_CLASSES.values())
BASIC_INDEXES.add(IntegerScalar)
CLASS_FOR.update(
    (dtype.type, SCALAR_CLASSES[dtype.kind])
    for dtype in map(np.dtype, np.typecodes["All"])
    if dtype in dtypes.CANONICAL
)
