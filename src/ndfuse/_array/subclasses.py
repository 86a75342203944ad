"""Users' subclasses of `Array`, whose slices and results keep their class, as those of an ndarray's subclass do."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import become, layout_of, with_layout
from ndfuse._array.operators import Operators
from ndfuse._array.state import SCALARS

REDUCING_METHODS = ("all", "any", "max", "mean", "min", "prod", "std", "sum", "var")
_KEEPING_METHODS = (
    "__getitem__", "argmax", "argmin", "argsort", "astype", "choose", "clip", "compress", "conj", "conjugate", "copy",
    "cumprod", "cumsum", "diagonal", "dot", "flatten", "ravel", "repeat", "reshape", "round", "squeeze", "swapaxes",
    "take", "transpose", "__copy__", "__deepcopy__",
)  # fmt: skip
_BINARY = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift"
)  # fmt: skip
_OPERATORS = (
    *("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"),
    *(side + name for name in _BINARY for side in ("", "r", "i") if side + name != "idivmod"),
)


class Subclassed(Array):
    """It takes the place of `Array` among a subclass's bases, so plain arrays pay nothing, and `super()` finds it."""

    __slots__ = ()


def plain(x: Any) -> Any:
    """A view of class `Array` for an instance of a subclass, and any other value as it is."""
    return with_layout(x, layout_of(x)) if isinstance(x, Subclassed) else x


def as_class(kind: type[Array], x: Array, source: Array | None) -> Array:
    """`x` as an instance of a subclass, which takes its attributes from `source`."""
    result = become(Operators.__new__(kind), x)
    if hasattr(result, "__array_finalize__"):
        result.__array_finalize__(source)
    return result


def call_keeping_class(source: Array, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function with plain operands. A new array among its results gets the class of `source`."""
    operands = [plain(x) for x in args]
    result = function(*operands, **kwargs)
    outputs = out if type(out := kwargs.get("out")) is tuple else (out,)
    given = dict(zip(map(id, (*operands, *outputs)), (*args, *outputs), strict=True))

    def kept(x: Any) -> Any:
        return given[id(x)] if id(x) in given else as_class(type(source), x, source) if type(x) is Array else x

    return type(result)(map(kept, result)) if type(result) in (tuple, list) else kept(result)


def call_keeping_class_of_scalars(source: Array, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`call_keeping_class` for ufuncs and reductions, which give a 0-d instance in place of a scalar."""

    def as_arrays(*operands: Any, **options: Any) -> Any:
        result = function(*operands, **options)
        return tuple(map(_as_0d, result)) if type(result) is tuple else _as_0d(result)

    return call_keeping_class(source, as_arrays, *args, **kwargs)


def _as_0d(x: Any) -> Any:
    return with_layout(x, layout_of(x)) if type(x) in SCALARS else x


def _keeping(function: Callable[..., Any], call: Callable[..., Any] = call_keeping_class) -> Callable[..., Any]:
    @wraps(function)
    def method(self: Array, /, *args: Any, **kwargs: Any) -> Any:
        return call(self, function, self, *args, **kwargs)

    return method


for _name in _KEEPING_METHODS:
    setattr(Subclassed, _name, _keeping(getattr(Array, _name)))
for _name in (*REDUCING_METHODS, *(f"__{name}__" for name in _OPERATORS)):
    setattr(Subclassed, _name, _keeping(getattr(Array, _name), call_keeping_class_of_scalars))
for _name in ("T", "imag", "mT", "real"):
    _attribute = getattr(Array, _name)  # a compiled one is no `property`
    setattr(Subclassed, _name, property(_keeping(_attribute.__get__), _attribute.__set__, doc=_attribute.__doc__))
