"""Python's operators for arrays."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import callers
from ndfuse._array.eager import binary, in_place, unary
from ndfuse._ir.primitives.division import FLOOR_DIVIDE

if TYPE_CHECKING:
    from ndfuse._array.array import Array


def _floor_divide(a: Any, b: Any) -> Any:
    """At infinities the standard's answer is not NumPy's."""
    quotient = a // b
    if isinstance(quotient, np.generic) and math.isfinite(a) and math.isfinite(b):
        return quotient
    return FLOOR_DIVIDE.reference(a, b) if quotient.dtype.kind == "f" else quotient


def _floor_divide_in_place(a: Any, b: Any) -> None:
    np.copyto(a, _floor_divide(a, b))


class Operators:
    __slots__ = ()

    @property
    def __pandas_priority__(self) -> int:
        """Above a DataFrame's, so that pandas leaves `table + x` to us: it would take `x` for a list, or for a scalar.

        Its in-place operators call the plain ones, and fail if those decline.
        """
        return 0 if callers.is_pandas_operating_in_place(self) else 5000

    __neg__ = unary("negative", operator.neg)
    __pos__ = unary("positive", operator.pos)
    __abs__ = unary("absolute", operator.abs)
    __invert__ = unary("invert", operator.invert)

    __eq__ = binary("equal", operator.eq)  # type: ignore[assignment]
    __ne__ = binary("not_equal", operator.ne)  # type: ignore[assignment]
    __lt__ = binary("less", operator.lt)
    __le__ = binary("less_equal", operator.le)
    __gt__ = binary("greater", operator.gt)
    __ge__ = binary("greater_equal", operator.ge)

    __add__ = binary("add", operator.add)
    __sub__ = binary("subtract", operator.sub)
    __mul__ = binary("multiply", operator.mul)
    __truediv__ = binary("divide", operator.truediv)
    __floordiv__ = binary("floor_divide", operator.floordiv, own=_floor_divide)
    __mod__ = binary("remainder", operator.mod)
    __pow__ = binary("power", operator.pow)
    __and__ = binary("bitwise_and", operator.and_)
    __or__ = binary("bitwise_or", operator.or_)
    __xor__ = binary("bitwise_xor", operator.xor)
    __lshift__ = binary("left_shift", operator.lshift)
    __rshift__ = binary("right_shift", operator.rshift)

    __radd__ = binary("add", operator.add, reflected=True)
    __rsub__ = binary("subtract", operator.sub, reflected=True)
    __rmul__ = binary("multiply", operator.mul, reflected=True)
    __rtruediv__ = binary("divide", operator.truediv, reflected=True)
    __rfloordiv__ = binary("floor_divide", operator.floordiv, reflected=True, own=_floor_divide)
    __rmod__ = binary("remainder", operator.mod, reflected=True)
    __rpow__ = binary("power", operator.pow, reflected=True)
    __rand__ = binary("bitwise_and", operator.and_, reflected=True)
    __ror__ = binary("bitwise_or", operator.or_, reflected=True)
    __rxor__ = binary("bitwise_xor", operator.xor, reflected=True)
    __rlshift__ = binary("left_shift", operator.lshift, reflected=True)
    __rrshift__ = binary("right_shift", operator.rshift, reflected=True)

    __iadd__ = in_place("add", operator.iadd)
    __isub__ = in_place("subtract", operator.isub)
    __imul__ = in_place("multiply", operator.imul)
    __itruediv__ = in_place("divide", operator.itruediv)
    __ifloordiv__ = in_place("floor_divide", operator.ifloordiv, own=_floor_divide_in_place)
    __imod__ = in_place("remainder", operator.imod)
    __ipow__ = in_place("power", operator.ipow)
    __iand__ = in_place("bitwise_and", operator.iand)
    __ior__ = in_place("bitwise_or", operator.ior)
    __ixor__ = in_place("bitwise_xor", operator.ixor)
    __ilshift__ = in_place("left_shift", operator.ilshift)
    __irshift__ = in_place("right_shift", operator.irshift)

    __matmul__ = binary("matmul", operator.matmul)
    __rmatmul__ = binary("matmul", operator.matmul, reflected=True)
    __imatmul__ = in_place("matmul", operator.imatmul)

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return ops.divmod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return ops.divmod(other, self)
