"""The operations on float64 and int64 scalars that Python's floats compute exactly as NumPy's do, and far sooner."""

from __future__ import annotations

from math import pow as power_of
from math import sqrt
from typing import Any

import numpy as np

from ndfuse._array import typecheck
from ndfuse._array.state import ArrayState, alone_with
from ndfuse._core import intrinsics
from ndfuse._core.mode import Mode

# Comparisons of elements give one of these two, as NumPy's do: making an object would take longer than all the rest.
TRUTHS: list[Any] = []

# Those before `_DIVIDE` give an integer for integers.
_ADD, _SUBTRACT, _MULTIPLY, _NEGATIVE, _ABSOLUTE, _POWER, _FLOOR_DIVIDE, _DIVIDE, _SQRT = 1, 2, 3, 4, 5, 6, 7, 8, 9
_EQUAL, _NOT_EQUAL, _LESS, _LESS_EQUAL, _GREATER, _GREATER_EQUAL = 10, 11, 12, 13, 14, 15
EXACT_OPERATIONS = {
    "add": _ADD, "subtract": _SUBTRACT, "multiply": _MULTIPLY, "divide": _DIVIDE, "negative": _NEGATIVE,
    "absolute": _ABSOLUTE, "sqrt": _SQRT, "equal": _EQUAL, "not_equal": _NOT_EQUAL, "less": _LESS,
    "less_equal": _LESS_EQUAL, "greater": _GREATER, "greater_equal": _GREATER_EQUAL, "power": _POWER,
    "floor_divide": _FLOOR_DIVIDE,
}  # fmt: skip

_FLOAT64, _INT64 = np.float64, np.int64
_EXACT = 2.0**53  # a float holds every integer below it


def _value(operand: Any) -> Any:
    """That of an evaluated scalar, None for any other array, and otherwise the operand itself."""
    if type(operand) is float:
        return operand
    x = typecheck.as_array(operand, ArrayState)
    if x is None:
        return operand
    return x._value if x._size == 0 else None


def _of_integers(operation: int, x: float, y: float) -> Any:
    if operation <= _MULTIPLY:
        value = x + y if operation == _ADD else x - y if operation == _SUBTRACT else x * y
    elif operation == _NEGATIVE or operation == _ABSOLUTE:
        value = -x if operation == _NEGATIVE else abs(x)
    elif operation == _FLOOR_DIVIDE and y:
        value = intrinsics.as_whole(x) // intrinsics.as_whole(y)
    else:
        return None
    return alone_with(intrinsics.new_int64(_INT64, value)) if abs(value) < _EXACT else None


def of_floats(operation: int, a: Any, b: Any, mode: Mode) -> Any:
    """The result, or None if this is a case for NumPy. An operation on one number has it twice."""
    first, second = _value(a), _value(b)
    is_x_whole, is_y_whole = type(first) is int or type(first) is _INT64, type(second) is int or type(second) is _INT64
    if not (type(first) is float or is_x_whole or type(first) is _FLOAT64) or mode.is_strict:
        return None
    if not (type(second) is float or is_y_whole or type(second) is _FLOAT64):
        return None
    x, y = intrinsics.as_double(first), intrinsics.as_double(second)
    if (is_x_whole and abs(x) >= _EXACT) or (is_y_whole and abs(y) >= _EXACT):
        return None
    if is_x_whole and is_y_whole and operation < _DIVIDE:
        return _of_integers(operation, x, y)
    if operation <= _MULTIPLY:
        return alone_with(x + y if operation == _ADD else x - y if operation == _SUBTRACT else x * y)
    if operation <= _ABSOLUTE:
        return alone_with(-x if operation == _NEGATIVE else abs(x))
    if operation == _DIVIDE:
        return alone_with(x / y) if y else None
    if operation == _FLOOR_DIVIDE:
        return None
    if operation == _SQRT:
        return alone_with(sqrt(x)) if x >= 0 else None
    if operation == _POWER:  # within these bounds nothing overflows, so Python does not raise
        return alone_with(power_of(x, y)) if 1e-30 < x < 1e30 and abs(y) <= 10 else None
    if operation <= _NOT_EQUAL:
        holds = x == y if operation == _EQUAL else x != y
    elif operation <= _LESS_EQUAL:
        holds = x < y if operation == _LESS else x <= y
    else:
        holds = x > y if operation == _GREATER else x >= y
    return TRUTHS[1] if holds else TRUTHS[0]
