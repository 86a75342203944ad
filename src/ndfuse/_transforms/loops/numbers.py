"""Conversions between numbers, which raise where Python or NumPy would."""

from __future__ import annotations

from typing import Any

from ndfuse._backends.storage import literal
from ndfuse._core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from ndfuse._core.mode import silently
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.choices import for_each_type
from ndfuse._transforms.loops.code import Code, Int, Truth
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.forms import number_form
from ndfuse._transforms.loops.storing import converted
from ndfuse._transforms.loops.values import Either, Elements, Fixed, Items, Number, Origin, Outside, Selected
from ndfuse._transforms.loops.writer import Writer

_LARGEST = (1 << 63) - 1


def describe(w: Writer, value: Any) -> str:
    match value:
        case Outside():
            return w.inputs.describe(value)
        case Fixed():
            return f"`{getattr(value.object, '__name__', value.object)!s:.40}`"
        case Items():
            return f"a {value.kind.__name__}"
        case Number():
            return f"a number of type {value.dtype}"
    return "an array" if isinstance(value, Elements | Selected) else "a value of changing type"


def constant(code: Code, x: Any) -> Number:
    if (form := number_form(x)) is None:
        raise Unreadable("has an integer of more than 64 bits")
    value = code.constant(x, form.dtype) if form.dtype.kind in "biu" else literal(code, x, form.dtype)
    return Number(value, form.origin, x if form.origin is Origin.PYTHON else None)


def integer(code: Code, x: Int) -> Number:
    return constant(code, x) if isinstance(x, int) else Number(x, Origin.PYTHON)


def boolean(code: Code, x: Truth) -> Number:
    return constant(code, x) if isinstance(x, bool) else Number(x, Origin.PYTHON)


def _limits(dtype: DType) -> tuple[int, int]:
    bits = 8 * dtype.itemsize
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.kind == "i" else (0, min((1 << bits) - 1, _LARGEST))


def whole(code: Code, x: Number) -> Int:
    """`int(x)`."""
    if isinstance(x.constant, int):
        return int(x.constant)
    value = code.own(x.value)
    if x.dtype.kind == "c":
        raise Unreadable("takes a complex number for an integer")
    if x.dtype.kind == "f":
        code.check(code.abs(value) < 2.0**63)
    elif x.dtype == UINT64:
        code.check(value <= _LARGEST)
    return code.cast(value, INT64)


def as_dtype(code: Code, x: Number, dtype: DType) -> Value:
    """A number as an element of an array. One that an integer dtype cannot hold is left to Python."""
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise Unreadable("stores a complex number as a real one")
    if dtype.kind in "iu" and x.dtype not in (dtype, BOOL):
        number, (low, high) = whole(code, x), _limits(dtype)
        if dtype != INT64 and not (x.dtype.kind in "iu" and low <= _limits(x.dtype)[0] and _limits(x.dtype)[1] <= high):
            code.check_within(number, low, high)
        return code.cast(code.word(number), dtype)
    if x.constant is not None and dtype.kind in "fc":
        return literal(code, silently(dtype.type, x.constant), dtype)
    is_python_int = x.origin is Origin.PYTHON and x.dtype == INT64 and dtype.kind in "fc"
    return converted(code, code.cast(code.own(x.value), FLOAT64) if is_python_int else x.value, dtype)


def element(w: Writer, x: Any, dtype: DType) -> Value:
    def one(x: Any) -> Number:
        if not isinstance(x, Number):
            raise Unreadable(f"stores {describe(w, x)} in an element")
        return Number(as_dtype(w.code, x, dtype), Origin.NUMPY)

    return w.code.own(for_each_type(w, one, x).value)


def is_number_of(x: Any, kinds: str = "biufc") -> bool:
    cases = [case for _, case in x.cases] if isinstance(x, Either) else [x]
    return all(isinstance(case, Number) and case.dtype.kind in kinds for case in cases)


def index(w: Writer, x: Any) -> Int:
    """`operator.index(x)`."""
    if not is_number_of(x, "iu"):
        raise Unreadable(f"takes {describe(w, x)} for an integer")
    return whole(w.code, for_each_type(w, lambda x: integer(w.code, whole(w.code, x)), x))


def truth(w: Writer, x: Any) -> Truth:
    def one(x: Any) -> Number:
        x = w.inputs.opened(x)
        if isinstance(x, Number):
            return boolean(w.code, converted(w.code, x.value, BOOL) if x.constant is None else bool(x.constant))
        if isinstance(x, Fixed) and isinstance(x.object, str | None):
            return boolean(w.code, bool(x.object))
        if isinstance(x, Items) and issubclass(x.kind, tuple | list):
            return boolean(w.code, bool(x.parts))
        raise Unreadable(f"asks whether {describe(w, x)} is true")

    result: Number = for_each_type(w, one, x)
    return w.code.own(result.value) if result.constant is None else bool(result.constant)
