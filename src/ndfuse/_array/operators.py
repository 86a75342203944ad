"""Python's operators for arrays, and the other special methods that inner loops call."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import operands
from ndfuse._array.cell import WRITING
from ndfuse._array.gate import Gated, numpy_runner, operand_host, operand_size
from ndfuse._array.state import (
    CLASS_FOR,
    OUR_CLASSES,
    SCALARS,
    ArrayState,
    alone_with,
    shape_of,
    size_of,
    strong_value,
)
from ndfuse._array.subscripts import get_item, host_for_writing, set_item, written
from ndfuse._array.tape import NO_OPERAND
from ndfuse._core.dtypes import FLOAT64, DType
from ndfuse._core.errors import REFUSALS, ArgumentError, DTypeError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._runtime.budget import is_main_thread

if TYPE_CHECKING:
    from ndfuse._array.array import Array

# Comparisons of elements give one of these two, as NumPy's do: making an object would take longer than all the rest.
TRUTHS: list[Any] = []

# What Python's floats compute exactly as NumPy's do, and so can in their place.
_OTHER, _SUM, _DIFFERENCE, _PRODUCT, _QUOTIENT, _NEGATION, _MAGNITUDE, _COMPARISON = 0, 1, 2, 3, 4, 5, 6, 7
_EXACT_IN_FLOAT = 1 << 53
_FLOAT64, _TRUE, _FALSE = np.float64, np.True_, np.False_
_INTEGER_TYPES = frozenset([np.dtype(code).type for code in np.typecodes["AllInteger"]])
_REAL_TYPES = _INTEGER_TYPES | {np.bool, np.float16, np.float32, np.float64, float}
_BY_VALUE = ("power", "matmul")  # a small exponent is multiplied out


class _Operator(Gated):
    """`in_place` is the gate of `x += y` and its kin."""

    __slots__ = ("arithmetic", "in_place")

    def __init__(self, name: str, function: Any, arithmetic: int = 0, in_place: Any = None, arity: int = 2) -> None:
        number_dtypes = None if name in _BY_VALUE else partial(operands.loop_of, name)
        general = partial(operands.binary if arity == 2 else operands.unary, name, function)
        is_floored = function is operator.floordiv
        Gated.__init__(self, name, general, operands.floor_divide if is_floored else function, number_dtypes)
        self.arithmetic, self.in_place = arithmetic, None
        if in_place is not None:
            reference = operands.floor_divide_in_place if is_floored else in_place
            self.in_place = Gated(
                f"{name}=", partial(operands.in_place, name, in_place), reference, number_dtypes, True
            )

    def apply(self, a: Any, b: Any, is_reflected: bool) -> Any:
        result = self._of_floats(a, b) if self.arithmetic else None
        if result is None:
            result = self.elementwise(a, b)
        if result is not None:
            return result
        return self.general(a) if b is NO_OPERAND else self.general(a, b, is_reflected)

    def _of_floats(self, a: Any, b: Any) -> Any:
        a = _as_float(a)
        if a is None:
            return None
        b = a if b is NO_OPERAND else _as_float(b)
        if b is None:
            return None
        mode, kind = current_mode(), self.arithmetic
        if not mode.is_small(1) or mode.is_strict:
            return None
        x, y = float(a), float(b)
        if kind == _COMPARISON:
            return TRUTHS[self.reference(x, y)]  # type: ignore[misc]
        if kind == _QUOTIENT:
            return alone_with(CLASS_FOR[_FLOAT64], x / y) if y else None
        if kind == _NEGATION or kind == _MAGNITUDE:
            return alone_with(CLASS_FOR[_FLOAT64], -x if kind == _NEGATION else abs(x))
        return alone_with(CLASS_FOR[_FLOAT64], x + y if kind == _SUM else x - y if kind == _DIFFERENCE else x * y)

    def update(self, x: ArrayState, other: Any) -> Any:
        """`x += other`. A scalar is rebound."""
        if type(x) in SCALARS:
            return self.apply(x, other, False)
        mode, writer = current_mode(), self.in_place
        assert writer is not None
        if operand_size(other) >= 0 and type(x) in OUR_CLASSES and not mode.is_strict:
            if written(writer, x, other, mode) is not None:
                return x
            source = operand_host(other) if mode.is_small(size_of(x)) else None
            if source is not None and (x._cell.node is None or operand_host(x) is not None):
                with WRITING:
                    host = host_for_writing(x)
                    try:
                        if host is not None:
                            numpy_runner(mode, is_main_thread())(writer.reference, host, source)
                            return x
                    except REFUSALS:
                        pass
        return writer.general(x, other)


def _as_float(value: Any) -> Any:
    """An evaluated float64 scalar's value, or a Python number that becomes a float64 beside one. Otherwise None."""
    kind = type(value)
    if kind is float:
        return value
    if kind is int:
        return value if abs(value) <= _EXACT_IN_FLOAT else None
    if kind in OUR_CLASSES:
        x = value
        if type(x._value) is float or type(x._value) is _FLOAT64:
            return x._value
    return None


def _product_size(a: Any, b: Any) -> float:
    size: float = ops.result_size(a, b)
    return size


_ADD = _Operator("add", operator.add, _SUM, operator.iadd)
_SUBTRACT = _Operator("subtract", operator.sub, _DIFFERENCE, operator.isub)
_MULTIPLY = _Operator("multiply", operator.mul, _PRODUCT, operator.imul)
_DIVIDE = _Operator("divide", operator.truediv, _QUOTIENT, operator.itruediv)
_FLOOR_DIVIDE = _Operator("floor_divide", operator.floordiv, _OTHER, operator.ifloordiv)
_REMAINDER = _Operator("remainder", operator.mod, _OTHER, operator.imod)
_POWER = _Operator("power", operator.pow, _OTHER, operator.ipow)
_AND = _Operator("bitwise_and", operator.and_, _OTHER, operator.iand)
_OR = _Operator("bitwise_or", operator.or_, _OTHER, operator.ior)
_XOR = _Operator("bitwise_xor", operator.xor, _OTHER, operator.ixor)
_LEFT_SHIFT = _Operator("left_shift", operator.lshift, _OTHER, operator.ilshift)
_RIGHT_SHIFT = _Operator("right_shift", operator.rshift, _OTHER, operator.irshift)
_MATMUL = _Operator("matmul", operator.matmul, _OTHER, operator.imatmul)
_EQUAL = _Operator("equal", operator.eq, _COMPARISON)
_NOT_EQUAL = _Operator("not_equal", operator.ne, _COMPARISON)
_LESS = _Operator("less", operator.lt, _COMPARISON)
_LESS_EQUAL = _Operator("less_equal", operator.le, _COMPARISON)
_GREATER = _Operator("greater", operator.gt, _COMPARISON)
_GREATER_EQUAL = _Operator("greater_equal", operator.ge, _COMPARISON)
_NEGATIVE = _Operator("negative", operator.neg, _NEGATION, arity=1)
_POSITIVE = _Operator("positive", operator.pos, _OTHER, arity=1)
_ABSOLUTE = _Operator("absolute", operator.abs, _MAGNITUDE, arity=1)
_INVERT = _Operator("invert", operator.invert, _OTHER, arity=1)
_MATMUL.result_size = _product_size
_AND.is_quiet = _OR.is_quiet = _XOR.is_quiet = _LEFT_SHIFT.is_quiet = _RIGHT_SHIFT.is_quiet = True


class Operators(ArrayState):
    __slots__ = ()

    @property
    def shape(self) -> Shape:
        return shape_of(self)

    @shape.setter
    def shape(self, shape: Any) -> None:
        ops.attributes.set_shape(self, shape)  # type: ignore[arg-type]

    @property
    def dtype(self) -> DType:
        view = self._view
        return (FLOAT64 if type(self._value) is float else self._value.dtype) if view is None else view[1]

    @property
    def ndim(self) -> int:
        return len(shape_of(self))

    @property
    def size(self) -> int:
        view = self._view
        size: int = strong_value(self).size if view is None else view.layout.size
        return size

    def __len__(self) -> int:
        shape = shape_of(self)
        if not shape:
            raise DTypeError("len() of a 0-d array")
        return shape[0]

    def __getitem__(self, key: Any) -> Array:
        return get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        set_item(self, key, value)

    def __delitem__(self, key: Any) -> None:
        raise ArgumentError("cannot delete array elements")

    # Only an evaluated scalar has a number for its `_value`, and it never changes, so its stamp needs no check.

    def __bool__(self) -> bool:
        value = self._value
        if value is _TRUE or value is _FALSE:
            return value is _TRUE
        return bool(value) if type(value) in _REAL_TYPES else ops.truth(self)

    def __int__(self) -> int:
        return int(self._value if type(self._value) in _REAL_TYPES else ops.only_element(self, "int"))

    def __float__(self) -> float:
        return float(self._value if type(self._value) in _REAL_TYPES else ops.only_element(self, "float"))

    def __index__(self) -> int:
        return int(self._value if type(self._value) in _INTEGER_TYPES else ops.only_element(self, "index"))

    def __neg__(self) -> Array:
        return _NEGATIVE.apply(self, NO_OPERAND, False)

    def __pos__(self) -> Array:
        return _POSITIVE.apply(self, NO_OPERAND, False)

    def __abs__(self) -> Array:
        return _ABSOLUTE.apply(self, NO_OPERAND, False)

    def __invert__(self) -> Array:
        return _INVERT.apply(self, NO_OPERAND, False)

    def __eq__(self, other: Any) -> Array:  # type: ignore[override]
        return _EQUAL.apply(self, other, False)

    def __ne__(self, other: Any) -> Array:  # type: ignore[override]
        return _NOT_EQUAL.apply(self, other, False)

    def __lt__(self, other: Any) -> Array:
        return _LESS.apply(self, other, False)

    def __le__(self, other: Any) -> Array:
        return _LESS_EQUAL.apply(self, other, False)

    def __gt__(self, other: Any) -> Array:
        return _GREATER.apply(self, other, False)

    def __ge__(self, other: Any) -> Array:
        return _GREATER_EQUAL.apply(self, other, False)

    def __add__(self, other: Any) -> Array:
        return _ADD.apply(self, other, False)

    def __radd__(self, other: Any) -> Array:
        return _ADD.apply(other, self, True)

    def __iadd__(self, other: Any) -> Array:
        return _ADD.update(self, other)

    def __sub__(self, other: Any) -> Array:
        return _SUBTRACT.apply(self, other, False)

    def __rsub__(self, other: Any) -> Array:
        return _SUBTRACT.apply(other, self, True)

    def __isub__(self, other: Any) -> Array:
        return _SUBTRACT.update(self, other)

    def __mul__(self, other: Any) -> Array:
        return _MULTIPLY.apply(self, other, False)

    def __rmul__(self, other: Any) -> Array:
        return _MULTIPLY.apply(other, self, True)

    def __imul__(self, other: Any) -> Array:
        return _MULTIPLY.update(self, other)

    def __truediv__(self, other: Any) -> Array:
        return _DIVIDE.apply(self, other, False)

    def __rtruediv__(self, other: Any) -> Array:
        return _DIVIDE.apply(other, self, True)

    def __itruediv__(self, other: Any) -> Array:
        return _DIVIDE.update(self, other)

    def __floordiv__(self, other: Any) -> Array:
        return _FLOOR_DIVIDE.apply(self, other, False)

    def __rfloordiv__(self, other: Any) -> Array:
        return _FLOOR_DIVIDE.apply(other, self, True)

    def __ifloordiv__(self, other: Any) -> Array:
        return _FLOOR_DIVIDE.update(self, other)

    def __mod__(self, other: Any) -> Array:
        return _REMAINDER.apply(self, other, False)

    def __rmod__(self, other: Any) -> Array:
        return _REMAINDER.apply(other, self, True)

    def __imod__(self, other: Any) -> Array:
        return _REMAINDER.update(self, other)

    def __pow__(self, other: Any) -> Array:
        return _POWER.apply(self, other, False)

    def __rpow__(self, other: Any) -> Array:
        return _POWER.apply(other, self, True)

    def __ipow__(self, other: Any) -> Array:
        return _POWER.update(self, other)

    def __and__(self, other: Any) -> Array:
        return _AND.apply(self, other, False)

    def __rand__(self, other: Any) -> Array:
        return _AND.apply(other, self, True)

    def __iand__(self, other: Any) -> Array:
        return _AND.update(self, other)

    def __or__(self, other: Any) -> Array:
        return _OR.apply(self, other, False)

    def __ror__(self, other: Any) -> Array:
        return _OR.apply(other, self, True)

    def __ior__(self, other: Any) -> Array:
        return _OR.update(self, other)

    def __xor__(self, other: Any) -> Array:
        return _XOR.apply(self, other, False)

    def __rxor__(self, other: Any) -> Array:
        return _XOR.apply(other, self, True)

    def __ixor__(self, other: Any) -> Array:
        return _XOR.update(self, other)

    def __lshift__(self, other: Any) -> Array:
        return _LEFT_SHIFT.apply(self, other, False)

    def __rlshift__(self, other: Any) -> Array:
        return _LEFT_SHIFT.apply(other, self, True)

    def __ilshift__(self, other: Any) -> Array:
        return _LEFT_SHIFT.update(self, other)

    def __rshift__(self, other: Any) -> Array:
        return _RIGHT_SHIFT.apply(self, other, False)

    def __rrshift__(self, other: Any) -> Array:
        return _RIGHT_SHIFT.apply(other, self, True)

    def __irshift__(self, other: Any) -> Array:
        return _RIGHT_SHIFT.update(self, other)

    def __matmul__(self, other: Any) -> Array:
        return _MATMUL.apply(self, other, False)

    def __rmatmul__(self, other: Any) -> Array:
        return _MATMUL.apply(other, self, True)

    def __imatmul__(self, other: Any) -> Array:
        return _MATMUL.update(self, other)

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return ops.divmod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return ops.divmod(other, self)
