"""An operator that the gate has not served: whether it is ours at all, and what it reports."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Number
from types import NoneType
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.state import OUR_CLASSES, SCALARS
from ndfuse._array.tape import NUMBERS
from ndfuse._core.dtypes import DType
from ndfuse._core.foreign_arrays import INERT, has_own_rules, packages_of
from ndfuse._core.mode import current_mode
from ndfuse._ir.primitives.division import FLOOR_DIVIDE

Operator = Callable[..., Any]


def floor_divide(a: Any, b: Any) -> Any:
    """At infinities the standard's answer is not NumPy's."""
    quotient = a // b
    if isinstance(quotient, np.generic) and math.isfinite(a) and math.isfinite(b):
        return quotient
    return FLOOR_DIVIDE.reference(a, b) if quotient.dtype.kind == "f" else quotient


def floor_divide_in_place(a: Any, b: Any) -> None:
    np.copyto(a, floor_divide(a, b))


def loop_of(name: str, operands: Sequence[Any]) -> Sequence[DType]:
    loop: Sequence[DType] = getattr(ops, name)._loop_of(operands)
    return loop


def _defers(other: Any) -> bool:
    """Whether Python should offer the operation to the other operand."""
    if isinstance(other, list | tuple | range | Number | np.generic | str | None):
        return False
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    if hasattr(other, "__array__"):
        return False
    # The operators of SciPy's sparse arrays and of pandas' times know only NumPy's arrays. Others' may know ours.
    return not has_own_rules(type(other)) or packages_of(type(other)).isdisjoint(("pandas", "scipy"))


def _is_numpys(kind: type) -> bool:
    """Whether NumPy must apply the operator, as for a masked array, or for None, text and fractions."""
    if issubclass(kind, int | float | complex | np.generic) and not issubclass(kind, str):
        return False
    return issubclass(kind, NoneType | str | Number) or has_own_rules(kind)


def _repeats(x: Any, other: Any) -> bool:
    """Whether a product is left to a sequence: `[0] * n` repeats the list, also if `n` is one of NumPy's integers."""
    return type(x) in SCALARS and x.dtype.kind in "iu" and isinstance(other, list | tuple)


def _bare(name: str) -> Any:
    """The function behind the gate, which the operator has been through."""
    function = getattr(ops, name)
    return getattr(function, "_call", function)


def unary(name: str, operator: Operator, x: Any) -> Any:
    if current_mode().reported:
        return ops.floating_errors.reporting(partial(_bare(name), x), operator, name, x)
    return _bare(name)(x)


def binary(name: str, operator: Operator, a: Any, b: Any, is_reflected: bool = False) -> Any:
    """`operator` is the same on NumPy's arrays. Ours is the second operand if the operator `is_reflected`."""
    x, other = (b, a) if is_reflected else (a, b)
    # NumPy's operators on scalars report an integer overflow, and its ufuncs do not.
    if current_mode().reported and type(x) in SCALARS:
        return ops.floating_errors.reporting(partial(binary, name, operator, a, b, is_reflected), operator, name, a, b)
    if type(other) not in NUMBERS and type(other) not in OUR_CLASSES:
        if name == "multiply" and _repeats(x, other):
            return other * int(x)
        if _defers(other):
            return NotImplemented
        if _is_numpys(other.__class__):
            return ops.host.call_on_host(operator, name, (a, b), {}, ())
        return getattr(ops, name)(a, b)
    if name == "power" and type(b) is int and b == 2 and a.dtype.kind == "b":  # NumPy's operator squares, in int8
        return ops.square(a)
    return _bare(name)(a, b)


def in_place(name: str, operator: Operator, x: Any, other: Any) -> Any:
    if type(other) not in INERT and has_own_rules(type(other)):
        return ops.host.call_on_host(operator, name, (x, other), {}, (x,))
    return getattr(ops, name)(x, other, out=x)
