"""Python's operators for arrays, and the other special methods that inner loops call."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import operands
from ndfuse._array.cell import WRITING
from ndfuse._array.direct_calls import PRODUCT
from ndfuse._array.gate import (
    Gated,
    is_passing,
    numpy_runner,
    operand_host,
    operand_size,
    product_size,
    raw_host,
    recordable,
)
from ndfuse._array.pytorch_habits import check_size_is_not_called
from ndfuse._array.state import (
    CLASSES,
    NDARRAY,
    SCALARS,
    ArrayState,
    shape_of,
    strong_value,
)
from ndfuse._array.subscripts import get_item, host_for_writing, set_item, transposed, written
from ndfuse._array.tape import NO_OPERAND
from ndfuse._core import intrinsics
from ndfuse._core.dtypes import FLOAT64, DType
from ndfuse._core.errors import REFUSALS, ArgumentError, DTypeError
from ndfuse._core.mode import Mode, current_mode
from ndfuse._core.shapes import Shape

if TYPE_CHECKING:
    from ndfuse._array.array import Array

_TRUE, _FALSE = np.True_, np.False_
_INTEGER_TYPES = frozenset([np.dtype(code).type for code in np.typecodes["AllInteger"]])
_REAL_TYPES = _INTEGER_TYPES | {np.bool, np.float16, np.float32, np.float64, float}
_BY_VALUE = ("power", "matmul")  # a small exponent is multiplied out
_BY_UFUNC: dict[np.ufunc, Any] = {}


class _Operator(Gated):
    """`in_place` is the gate of `x += y` and its kin."""

    __slots__ = ("in_place",)

    def __init__(self, name: str, function: Any, in_place: Any = None, arity: int = 2) -> None:
        number_dtypes = None if name in _BY_VALUE else partial(operands.loop_of, name)
        general = partial(operands.binary if arity == 2 else operands.unary, name, function)
        is_floored = function is operator.floordiv
        Gated.__init__(self, name, general, operands.floor_divide if is_floored else function, number_dtypes)
        self.in_place: Any = None
        if name not in _BY_VALUE and not is_floored:  # the others only pass their operands on to the ufunc
            self.ufunc = getattr(np, name)
            if arity == 2:
                _BY_UFUNC[self.ufunc] = self
        if in_place is not None:
            reference = operands.floor_divide_in_place if is_floored else in_place
            self.in_place = Gated(
                f"{name}=", partial(operands.in_place, name, in_place), reference, number_dtypes, True
            )

    def apply(self, a: Any, b: Any, is_reflected: bool) -> Any:
        result = self.elementwise(a, b)
        if result is not None:
            return result
        return self.general(a) if b is NO_OPERAND else self.general(a, b, is_reflected)

    def update(self, x: ArrayState, other: Any) -> Any:
        """`x += other`. A scalar is rebound."""
        if type(x) is not CLASSES.array and type(x) in SCALARS:
            return self.apply(x, other, False)
        mode, writer = current_mode(), self.in_place
        if operand_size(other) >= 0 and x._size >= 0 and not mode.is_strict:
            is_small = mode.is_small(x._size)
            is_at_once = not is_small and is_passing((x, other), x._size, mode)
            if not is_at_once and written(writer, x, other if is_small else recordable(other, mode), mode) is not None:
                return x
            source = raw_host(other) if is_small or is_at_once else None
            if source is not None and (x._cell.node is None or operand_host(x) is not None):
                if intrinsics.is_only_thread():
                    is_done = self._update_at_once(x, source, other, mode)
                else:
                    with WRITING:
                        is_done = self._update_at_once(x, source, other, mode)
                if is_done:
                    return x
        return writer.general(x, other)

    def update_numpys(self, target: Any, other: Any) -> Any:
        """`target += other` for a small array of NumPy's, or None."""
        mode, first, second = current_mode(), operand_size(target), operand_size(other)
        if first < 0 or second < 0 or not mode.is_small(max(first, second)):
            return None
        source = raw_host(other)
        return None if source is None else self.by_inner_loop(target, other, target, source, target, mode)

    def _update_at_once(self, x: ArrayState, source: Any, other: Any, mode: Mode) -> bool:
        host = host_for_writing(x)
        if host is None:
            return False
        try:
            if self.ufunc is None or self.by_inner_loop(x, other, host, source, host, mode) is None:
                numpy_runner(mode, False)(self.in_place.reference, host, operand_host(other))
        except REFUSALS:
            return False
        return True


_ADD = _Operator("add", operator.add, operator.iadd)
_SUBTRACT = _Operator("subtract", operator.sub, operator.isub)
_MULTIPLY = _Operator("multiply", operator.mul, operator.imul)
_DIVIDE = _Operator("divide", operator.truediv, operator.itruediv)
_FLOOR_DIVIDE = _Operator("floor_divide", operator.floordiv, operator.ifloordiv)
_REMAINDER = _Operator("remainder", operator.mod, operator.imod)
_POWER = _Operator("power", operator.pow, operator.ipow)
_AND = _Operator("bitwise_and", operator.and_, operator.iand)
_OR = _Operator("bitwise_or", operator.or_, operator.ior)
_XOR = _Operator("bitwise_xor", operator.xor, operator.ixor)
_LEFT_SHIFT = _Operator("left_shift", operator.lshift, operator.ilshift)
_RIGHT_SHIFT = _Operator("right_shift", operator.rshift, operator.irshift)
_MATMUL = _Operator("matmul", operator.matmul, operator.imatmul)
_EQUAL = _Operator("equal", operator.eq)
_NOT_EQUAL = _Operator("not_equal", operator.ne)
_LESS = _Operator("less", operator.lt)
_LESS_EQUAL = _Operator("less_equal", operator.le)
_GREATER = _Operator("greater", operator.gt)
_GREATER_EQUAL = _Operator("greater_equal", operator.ge)
_NEGATIVE = _Operator("negative", operator.neg, arity=1)
_POSITIVE = _Operator("positive", operator.pos, arity=1)
_ABSOLUTE = _Operator("absolute", operator.abs, arity=1)
_INVERT = _Operator("invert", operator.invert, arity=1)
_MATMUL.result_size, _MATMUL.direct = product_size, PRODUCT


class Operators(ArrayState):
    __slots__ = ()

    @property
    def shape(self) -> Shape:
        return shape_of(self)

    @shape.setter
    def shape(self, shape: Any) -> None:
        ops.attributes.set_shape(self, shape)  # type: ignore[arg-type]

    @shape.deleter
    def shape(self) -> None:
        raise AttributeError("cannot delete an array's shape")  # compiled, the default is NotImplementedError

    @property
    def dtype(self) -> DType:
        view = self._view
        return (FLOAT64 if type(self._value) is float else self._value.dtype) if view is None else view[1]

    @property
    def ndim(self) -> int:
        return len(shape_of(self))

    @property
    def size(self) -> int:
        check_size_is_not_called()
        view = self._view
        size: int = strong_value(self).size if view is None else view.layout.size
        return size

    @property
    def T(self) -> Array:
        """The view with the axes reversed."""
        return transposed(self)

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

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        """This is also how an operator arrives that has one of NumPy's arrays or scalars on its left."""
        gate, result = _BY_UFUNC.get(ufunc) if method == "__call__" else None, None
        if gate is not None and not kwargs:
            result = gate.elementwise(inputs[0], inputs[1])
        elif gate is not None and len(kwargs) == 1 and type(inputs[0]) is NDARRAY and "out" in kwargs:
            result = gate.update_numpys(inputs[0], self) if kwargs["out"][0] is inputs[0] else None
        return ops.dispatch_ufunc(ufunc, method, inputs, kwargs) if result is None else result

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
