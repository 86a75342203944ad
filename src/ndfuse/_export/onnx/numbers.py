"""The lengths that the user's Python reads during an export, as numbers that record each choice that is made by them.

Sums and products of lengths are polynomials, so a formula can give them at any length. Each other use of one records
either a margin, whose sign the model checks as it runs, or a value, which must be the same in every trace. Only our own
functions take one freely, since what they do with it shows in the graph.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._core.dtypes import DType
from ndfuse._ir import nodes
from ndfuse._ir.changing import ChangingNumber
from ndfuse._ir.node import Node
from ndfuse._numpy.calls.host import map_nested
from ndfuse._transforms.bytecode import is_library

_WATCHING = (__name__, "ndfuse._export.onnx.watcher")
_LARGEST_MARGIN = 1 << 62  # the model computes in int64
_EXACT_DENOMINATOR = 1 << 10  # arithmetic with a float such as 0.25 rounds nothing, unlike that with 0.1


class Condition(NamedTuple):
    """That a margin stands to zero in this relation."""

    line: str
    relation: Literal[">=", "==", "!="]


class Choices:
    """All that one call of a function has learned about its lengths."""

    def __init__(self) -> None:
        self.is_open = True
        self.conditions: list[Condition] = []
        self.margins: list[int] = []
        self.values: dict[tuple[str, Hashable], None] = {}  # each with its line

    def require(self, margin: int, relation: Literal[">=", "==", "!="] = ">=") -> None:
        if abs(margin) < _LARGEST_MARGIN:
            self.conditions.append(Condition(users_line(), relation))
            self.margins.append(margin)
        else:
            self.fix(margin)

    def fix(self, value: Hashable) -> None:
        self.values[users_line(), value] = None

    def match(self, other: Choices) -> bool:
        """Whether they differ only in their margins."""
        return self.conditions == other.conditions and self.values == other.values


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("ndfuse.")


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__"))


def runs_for_user(frame: FrameType | None) -> bool:
    """Whether a frame is the user's, or one of Python's or NumPy's that the user's code has called."""
    while frame and not is_users(frame) and (not is_ours(frame) or frame.f_globals["__name__"] in _WATCHING):
        frame = frame.f_back
    return frame is not None and is_users(frame)


def users_line() -> str:
    frame = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


class Watched(ChangingNumber):
    """A number that follows from lengths. It is no subclass of int or float, whose values C code reads unseen.

    `ratio` is the number as two polynomials, of which the second is positive. A float has it only if no rounding
    can have changed how it compares with an integer.
    """

    __slots__ = ("choices", "ratio", "value")

    def __init__(self, choices: Choices, value: Any, ratio: tuple[int, int] | None = None) -> None:
        self.choices, self.value, self.ratio = choices, value, (int(value), 1) if _is_integer(value) else ratio

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def node(self, dtype: DType) -> Node:
        return nodes.number(self.value, dtype)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # asking for what it lacks reveals nothing
        return getattr(plain(self), name)

    def __bool__(self) -> bool:
        return bool(_compared(operator.ne, self, 0))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(plain(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, Array) for x in inputs):
            return NotImplemented
        if method == "__call__" and ufunc in _SMOOTH_UFUNCS and not options:
            return smooth(ufunc, *inputs)
        return getattr(ufunc, method)(*map(plain, inputs), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*map_nested(plain, args), **map_nested(plain, kwargs))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.value), (plain(self),)


_SMOOTH_UFUNCS = (np.add, np.subtract, np.multiply, np.divide, np.sqrt)


def _value(x: Any) -> Any:
    return x.value if type(x) is Watched else x


def _choices(*operands: Any) -> Choices | None:
    """The record, if it is the user's code that uses these numbers, during the call that made them."""
    choices = next((x.choices for x in operands if type(x) is Watched and x.choices.is_open), None)
    return choices if choices and runs_for_user(sys._getframe(1)) else None


def plain(x: Any) -> Any:
    """A value for code that is not watched, so that it must not vary."""
    if choices := _choices(x):
        choices.fix(repr(x.value))
    return _value(x)


def _unwatched(function: Callable[..., Any], *operands: Any) -> Any:
    return function(*map(plain, operands))


def _is_integer(x: Any) -> bool:
    return x.__class__ in (bool, int, np.int64)


def _ratio(x: Any) -> tuple[int, int] | None:
    if type(x) is Watched:
        return x.ratio
    if type(x) is float and (x * _EXACT_DENOMINATOR).is_integer():
        return x.as_integer_ratio()
    return (int(x), 1) if _is_integer(x) else None


def smooth(function: Callable[..., Any], *operands: Any) -> Any:
    """A function with no steps or corners, whose results at some lengths settle those at the others."""
    choices = _choices(*operands)
    if not choices or not all(isinstance(x, int | float | np.int64 | np.floating) for x in operands):
        return _unwatched(function, *operands)
    return Watched(choices, function(*map(_value, operands)))


def as_float(function: Callable[..., Any], x: Watched) -> Any:
    return x * 1.0 if _is_integer(x) else x if x.__class__ is float else function(x)  # type: ignore[operator]


def _multiplied(function: Callable[..., Any], x: Any, y: Any) -> Any:
    result, left, right = smooth(function, x, y), _ratio(x), _ratio(y)
    if type(result) is Watched and left and right and all(type(z) is not Watched or _is_integer(z) for z in (x, y)):
        result.ratio = left[0] * right[0], left[1] * right[1]
    return result


def _divided(function: Callable[..., Any], x: Any, y: Any) -> Any:
    result, left, right = smooth(function, x, y), _ratio(x), _ratio(y)
    if type(result) is Watched and left and right and left[1] == right[1] == 1:
        result.ratio = (left[0], right[0]) if y > 0 else (-left[0], -right[0])
    return result


def _power(function: Callable[..., Any], x: Any, y: Any) -> Any:
    return smooth(function, x, plain(y))


def _shifted(function: Callable[..., Any], x: Any, y: Any) -> Any:
    if not (_is_integer(x) and _is_integer(y)):
        return _unwatched(function, x, y)
    return x * (1 << plain(y)) if function is operator.lshift else x // (1 << plain(y))


def _floored(function: Callable[..., Any], x: Any, y: Any) -> Any:
    """`//`, `%` or `divmod`. The quotient is a polynomial for as long as the remainder stays in its range."""
    choices = _choices(x, y)
    if not (choices and _is_integer(x) and _is_integer(y)):
        return _unwatched(function, x, y)
    (quotient, remainder), sign = divmod(_value(x), _value(y)), 1 if _value(y) > 0 else -1
    choices.require(sign * int(remainder))
    choices.require(sign * int(_value(y) - remainder) - 1)
    pair = Watched(choices, quotient), Watched(choices, remainder)
    return pair if function is divmod else pair[function is operator.mod]


def rounded(function: Callable[..., Any], x: Any, *options: Any) -> Any:
    """`int`, `floor`, `ceil`, `trunc` or `round`."""
    choices = _choices(x)
    if choices and x.__class__ is int and not options:
        return x
    if not choices or not x.ratio or options or function is round:
        return _unwatched(function, x, *options)
    top, bottom = (Watched(choices, n) for n in x.ratio)
    is_up = function is math.ceil or (function is not math.floor and x < 0)
    return -(-top // bottom) if is_up else top // bottom  # type: ignore[operator]


def _is_out_of_reach(limit: Any) -> bool:
    """Such as infinity or `sys.maxsize`, which a function may give for no limit."""
    return limit is None or type(limit) is str or (type(limit) in (int, float) and not abs(limit) < _LARGEST_MARGIN)


def _compared(function: Callable[..., Any], x: Watched, y: Any) -> Any:
    choices, left, right = _choices(x, y), x.ratio, _ratio(y)
    if _is_out_of_reach(y) and abs(x.value) < _LARGEST_MARGIN:
        return function(x.value, y)
    if not (choices and left and right):
        return _unwatched(function, x, y)
    margin = left[0] * right[1] - right[0] * left[1]
    outcome = function(margin, 0)
    if function in (operator.eq, operator.ne):
        choices.require(margin, "!=" if margin else "==")
    else:
        is_above = outcome == (function in (operator.gt, operator.ge))
        is_strict = outcome == (function in (operator.gt, operator.lt))
        choices.require((margin if is_above else -margin) - is_strict)
    choices.fix((len(choices.margins), outcome))
    return outcome


def _absolute(function: Callable[..., Any], x: Any) -> Any:
    return _unwatched(function, x) if not _choices(x) else -x if x < 0 else x


def _method(rule: Callable[..., Any], function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Watched, *others: Any) -> Any:
        if others and isinstance(others[0], Array):
            return NotImplemented
        if len(others) > 1:  # `pow` with a modulus
            return _unwatched(function, self, *others)
        return rule(function, *others, self) if reflected else rule(function, self, *others)

    return method


_ARITHMETIC: dict[Callable[..., Any], tuple[Callable[..., Any], ...]] = {
    smooth: (operator.add, operator.sub),
    _multiplied: (operator.mul,),
    _divided: (operator.truediv,),
    _power: (pow,),
    _floored: (operator.floordiv, operator.mod, divmod),
    _shifted: (operator.lshift, operator.rshift),
    _unwatched: (operator.and_, operator.or_, operator.xor),
}
_OTHERS: dict[Callable[..., Any], tuple[Callable[..., Any], ...]] = {
    smooth: (operator.neg, operator.pos, operator.invert),
    _absolute: (abs,),
    _compared: (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
    rounded: (math.floor, math.ceil, math.trunc, round),
    _unwatched: (int, float, complex, operator.index, hash, repr, str, format),  # whose results must be plain
}
for _rule, _functions in (*_ARITHMETIC.items(), *_OTHERS.items()):
    for _function in _functions:
        _name = _function.__name__.rstrip("_")
        setattr(Watched, f"__{_name}__", _method(_rule, _function))
        if _function in _ARITHMETIC.get(_rule, ()):
            setattr(Watched, f"__r{_name}__", _method(_rule, _function, reflected=True))
