"""The 0-d arrays that stand where NumPy gives a scalar: immutable snapshots that act as numbers."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import callers
from ndfuse._array.array import Array
from ndfuse._array.floats import TRUTHS
from ndfuse._array.state import SCALARS, register, wrap
from ndfuse._core import dtypes
from ndfuse._core.errors import DTypeError


class Scalar(Array):
    """The result of `x[i, j]` or `x.sum()`. It may be pending like any array, but `+=` rebinds it."""

    __slots__ = ()
    __class__ = vars(object)["__class__"]  # `Array` has a slower one, which every failing `isinstance` would call

    def __new__(cls, value: Any = 0) -> Any:
        """`type(x)(value)` converts a number, as it does for NumPy's scalars."""
        return ops.conversion.operand(_PYTHON_TYPES[cls](value))

    def __hash__(self) -> int:  # type: ignore[override]
        value = self._value if type(self._value) in (float, np.int64) else self.item()
        return hash(value) if value == value else 0  # each NaN from `item` is a new object, with a new hash

    def __setitem__(self, key: Any, value: Any) -> None:
        raise DTypeError("a scalar does not support item assignment; nf.array(scalar) is a 0-d array that does")


class RealScalar(Scalar):
    __slots__ = ()

    @property
    def ndim(self) -> int:
        callers.refuse_scalar_as_label(self)  # this is all that pandas asks of a label
        return 0

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None else ops.round(self, ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return int(math.floor(self.item()))  # noqa: RUF046

    def __ceil__(self) -> int:
        return int(math.ceil(self.item()))  # noqa: RUF046

    def is_integer(self) -> bool:
        return float(self.item()).is_integer()

    def hex(self) -> str:
        return float(self).hex()

    def as_integer_ratio(self) -> tuple[int, int]:
        ratio: tuple[int, int] = ops.number_of(self).as_integer_ratio()
        return ratio


class IntegerScalar(RealScalar):
    __slots__ = ()

    @property
    def numerator(self) -> int:
        return int(self)

    @property
    def denominator(self) -> int:
        return 1

    def bit_count(self) -> int:
        return int(self).bit_count()


class ComplexScalar(Scalar):
    __slots__ = ()


_PYTHON_TYPES: dict[type, type] = {Scalar: bool, IntegerScalar: int, RealScalar: float, ComplexScalar: complex}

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
SCALARS.update(SCALAR_CLASSES.values())
for _dtype in map(np.dtype, np.typecodes["All"]):
    if _dtype in dtypes.CANONICAL:
        register(SCALAR_CLASSES[_dtype.kind], [_dtype.type])

FALSE, TRUE = TRUTHS[:] = wrap(np.False_), wrap(np.True_)
