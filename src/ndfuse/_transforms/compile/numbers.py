"""A number argument that changes between calls, while its function is traced.

It stands for a Python int or float. Its arithmetic is recorded to be repeated, an array operation takes it as a launch
argument, and whatever else reads it makes a guard. It is no subclass of those types, whose values C code reads unseen.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._core.mode import silently
from ndfuse._ir import nodes
from ndfuse._ir.changing import ChangingNumber
from ndfuse._ir.node import Node
from ndfuse._numpy.calls.host import map_nested

if TYPE_CHECKING:
    from ndfuse._transforms.compile.recording import Recording

_ARITHMETIC = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift"
_COMPARISONS = "eq ne lt le gt ge"


class Number(ChangingNumber):
    __slots__ = ("is_guarded", "recording", "value", "variable")

    def __init__(self, recording: Recording, variable: int, value: Any) -> None:
        self.recording, self.variable, self.value, self.is_guarded = recording, variable, value, False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    @property
    def is_free(self) -> bool:
        """Whether later calls may have another value here."""
        return not self.is_guarded and self.recording.is_running

    def read(self) -> Any:
        """The value, which from here on is part of the trace."""
        if self.is_free:
            self.recording.test(self.variable, self.value)
            self.is_guarded = True
        return self.value

    def node(self, dtype: DType) -> Node:
        if not self.is_free:
            return nodes.number(self.value, dtype)
        real = dtypes.real_dtype(dtype) if dtypes.is_complex(dtype) else dtype
        variable, value = _computed(self.recording, partial(_converted, real.type), (self,))
        return nodes.cast(self.recording.launch_argument(variable, value), dtype)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # asking for what it lacks reveals nothing
        return getattr(self.read(), name)

    def __bool__(self) -> bool:
        return bool(_apply(operator.truth, self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.read(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, Array) for x in inputs):
            return NotImplemented
        return getattr(ufunc, method)(*map(plain, inputs), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*map_nested(plain, args), **map_nested(plain, kwargs))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.value), (self.read(),)


def plain(value: Any) -> Any:
    """A value, read if it is a changing number."""
    return value.read() if type(value) is Number else value


def _converted(scalar_type: Any, value: Any) -> Any:
    return silently(scalar_type, value if issubclass(scalar_type, np.number | np.bool) else float(value))


def _computed(recording: Recording, function: Callable[..., Any], operands: tuple[Any, ...]) -> tuple[int, Any]:
    try:
        value = function(*[x.value if type(x) is Number else x for x in operands])
    except Exception:
        recording.failed()
        raise
    free = [type(x) is Number and x.is_free for x in operands]
    inputs = [x.variable if is_free else recording.fixed(plain(x)) for x, is_free in zip(operands, free, strict=True)]
    return recording.compute(function, inputs), value


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    """A function of Python numbers: another changing number if it gives one, and otherwise a guarded answer."""
    recording = next((x.recording for x in operands if type(x) is Number and x.is_free), None)
    if recording is None or not all(x.__class__ in (bool, int, float) for x in operands):
        return function(*map(plain, operands))
    variable, value = _computed(recording, function, operands)
    if function is operator.pow:  # the only one whose result's type depends on the values
        recording.test(recording.compute(_type_name, [variable]), _type_name(value))
    number = Number(recording, variable, value)
    return number if type(value) in (int, float) else number.read()


def _type_name(value: Any) -> str:
    return type(value).__name__


def _binary(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, other: Any, *modulus: Any) -> Any:
        if isinstance(other, Array):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        return _apply(pow, *operands, *modulus) if modulus else _apply(function, *operands)

    return method


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *options: _apply(function, self, *options)


def _reading(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *options: function(self.read(), *options)


for _function in (*(getattr(operator, name) for name in _ARITHMETIC.split()), divmod):
    setattr(Number, f"__{_function.__name__.rstrip('_')}__", _binary(_function))
    setattr(Number, f"__r{_function.__name__.rstrip('_')}__", _binary(_function, reflected=True))
for _function in (getattr(operator, name) for name in _COMPARISONS.split()):
    setattr(Number, f"__{_function.__name__}__", _binary(_function))
for _function in (operator.neg, operator.pos, operator.invert, abs, round, math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _unary(_function))
for _function in (int, float, complex, operator.index, hash, repr, str, format):
    setattr(Number, f"__{_function.__name__}__", _reading(_function))
