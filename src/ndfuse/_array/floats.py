"""The operations on float64 scalars that Python's floats compute exactly as NumPy's do, and far sooner."""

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

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _NEGATIVE, _ABSOLUTE, _SQRT = 1, 2, 3, 4, 5, 6, 7
_EQUAL, _NOT_EQUAL, _LESS, _LESS_EQUAL, _GREATER, _GREATER_EQUAL = 8, 9, 10, 11, 12, 13
_POWER = 14
EXACT_OPERATIONS = {
    "add": _ADD, "subtract": _SUBTRACT, "multiply": _MULTIPLY, "divide": _DIVIDE, "negative": _NEGATIVE,
    "absolute": _ABSOLUTE, "sqrt": _SQRT, "equal": _EQUAL, "not_equal": _NOT_EQUAL, "less": _LESS,
    "less_equal": _LESS_EQUAL, "greater": _GREATER, "greater_equal": _GREATER_EQUAL, "power": _POWER,
}  # fmt: skip

_FLOAT64, _INT64 = np.float64, np.int64
_LEAST_EXACT, _EXACT_IN_FLOAT = -(1 << 53), 1 << 53


def as_float(value: Any) -> Any:
    """A float64 scalar's value, or a Python number or int64 that becomes a float64 beside one. Otherwise None."""
    x = typecheck.as_array(value, ArrayState)
    if x is not None:
        value = x._value if x._size == 0 else None
    if type(value) is float or type(value) is _FLOAT64:
        return value
    if type(value) is _INT64:
        value = int(value)
    return value if type(value) is int and _LEAST_EXACT <= value <= _EXACT_IN_FLOAT else None


def of_floats(operation: int, a: Any, b: Any, mode: Mode) -> Any:
    """The result, or None if this is a case for NumPy. An operation on one number has it twice."""
    a = as_float(a)
    b = None if a is None else as_float(b)
    if b is None or mode.is_strict:
        return None
    if type(a) is int and type(b) is int and operation != _DIVIDE and operation != _SQRT:
        return alone_with(_INT64(abs(a))) if operation == _ABSOLUTE else None
    x, y = intrinsics.as_double(a), intrinsics.as_double(b)
    if operation <= _MULTIPLY:
        return alone_with(x + y if operation == _ADD else x - y if operation == _SUBTRACT else x * y)
    if operation == _DIVIDE:
        return alone_with(x / y) if y else None
    if operation <= _ABSOLUTE:
        return alone_with(-x if operation == _NEGATIVE else abs(x))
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
