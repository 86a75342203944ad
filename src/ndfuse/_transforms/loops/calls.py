"""What a call of a library's function, a builtin or an array's method becomes."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ndfuse._core.dtypes import BOOL, COMPLEX128, FLOAT64, INT64
from ndfuse._core.loading import imported
from ndfuse._numpy.elementwise.ufunc import ufunc
from ndfuse._transforms.compile import purity
from ndfuse._transforms.loops import arithmetic, elementwise
from ndfuse._transforms.loops.choices import for_each_type
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.forms import SUPPORTED
from ndfuse._transforms.loops.functions import NATIVE, outer
from ndfuse._transforms.loops.numbers import as_dtype, boolean, describe, index, integer, is_number_of, truth, whole
from ndfuse._transforms.loops.python_calls import NOTHING, call_python
from ndfuse._transforms.loops.sequences import length_of, sequence
from ndfuse._transforms.loops.storing import converted, stored
from ndfuse._transforms.loops.subscripts import write_to
from ndfuse._transforms.loops.values import NONE, Elements, Fixed, Items, Number, Origin, Selected, View, rearranged
from ndfuse._transforms.loops.writer import NotNative, Writer

Keywords = Mapping[str, Any]
_ROUNDING = {math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", round: "rint"}
_METHODS = frozenset(dir(np.ndarray)) - purity.MUTATORS - set(purity.ESCAPES) - {"view", "tolist", "tobytes", "dumps"}
# NumPy's functions of these names make NumPy's arrays even of ours.
_CONVERTING = ("array", "asanyarray", "asarray", "full")
_TOOLBOXES = tuple(f"ndfuse.{name}" for name in ("fft", "image", "linalg", "signal", "special", "stats"))
_HOLDERS = (Items, Elements, Selected)
_OPERATOR_NAMES = {function: name for name, function in arithmetic.IN_PYTHON.items()} | {pow: "power"}


def _origin(values: Sequence[Any]) -> Origin:
    """Ours if one of these is an array of ours, to which NumPy's functions defer."""
    parts = (_origin(x.parts) if isinstance(x, Items) else x.origin for x in values if isinstance(x, _HOLDERS))
    return max([Origin.NUMPY, *parts])


def _numpy_name(function: Any) -> str | None:
    """The name under which both libraries have a function."""
    name = str(getattr(function, "__name__", ""))
    library = imported("ndfuse") if purity.is_ours(function) else np
    for part in ("", "linalg", "fft"):
        theirs = getattr(np, part) if part else np
        if name in vars(theirs) and getattr(getattr(library, part) if part else library, name) is function:
            return f"{part}.{name}".lstrip(".")
    return None


def _only_computes(function: Any) -> bool:
    """Some of our functions that a trace can follow draw numbers or write, and a call here may be made twice."""
    if not purity.is_ours(function) or _numpy_name(function):
        return purity.is_pure(function)
    return purity.is_pure(function) and purity.module_of(inspect.unwrap(function)).startswith(_TOOLBOXES)


def _natively(
    w: Writer, function: Callable[..., Any], origin: Origin, arguments: Sequence[Any], keywords: Keywords
) -> Any:
    try:
        inspect.signature(function).bind(w, origin, *arguments, **keywords)
    except TypeError:
        raise NotNative from None
    return function(w, origin, *arguments, **keywords)


def write_in_place(w: Writer, target: View, result: Any) -> None:
    """Store the result of a ufunc, under NumPy's rule for casts."""
    result = stored(w, result) if isinstance(result, Selected) else result
    if not hasattr(result, "dtype") or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise Unreadable(f"stores a result in place that does not fit {target.dtype}")
    if isinstance(result, Number):
        result = Number(converted(w.code, result.value, target.dtype), result.origin)
    write_to(w, target, result)()


def _call_ufunc(
    w: Writer, function: Any, origin: Origin, arguments: Sequence[Any], keywords: Keywords, may_write: bool
) -> Any:
    outputs = [*arguments[function.nin :], *keywords.values()]
    if len(arguments) < function.nin or len(outputs) > 1 or set(keywords) - {"out"} or function.signature:
        raise NotNative
    if outputs and not (may_write and isinstance(outputs[0], View)):
        raise NotNative
    result = elementwise.apply(w, function.__name__, arguments[: function.nin], origin)
    for target in outputs:
        write_in_place(w, target, result)
    return outputs[0] if outputs else result


def _conversion(w: Writer, kind: Any, arguments: Sequence[Any]) -> Any:
    """`int(x)`, `np.float32(x)` and their like."""
    code = w.code
    if not all(isinstance(x, Number) for x in arguments) or not arguments:
        raise NotNative
    if kind is complex and len(arguments) == 2 and all(x.dtype.kind != "c" for x in arguments):
        return Number(code.complex(*(as_dtype(code, x, FLOAT64) for x in arguments)), Origin.PYTHON)
    if len(arguments) > 1:
        raise NotNative
    if kind is int:
        return integer(code, whole(code, arguments[0]))
    dtype = {float: FLOAT64, complex: COMPLEX128, bool: BOOL}.get(kind) or SUPPORTED.get(np.dtype(kind))
    if dtype is None:
        raise NotNative
    w.leaves_ndfuse |= dtype == FLOAT64
    return Number(as_dtype(code, arguments[0], dtype), Origin.NUMPY if issubclass(kind, np.generic) else Origin.PYTHON)


def _fold_as_builtin(w: Writer, function: Any, x: Elements) -> Number:
    """`sum(x)` and its like. Python takes over where they part from NumPy's: with no elements, or with a NaN."""
    if x.dtype.kind == "c" or (function is sum and x.dtype not in (BOOL, INT64, FLOAT64)):
        raise NotNative
    result: Number = NATIVE[function.__name__](w, x.origin, x)
    if function in (any, all):
        return boolean(w.code, result.value)
    w.code.check(w.code.is_less(0, x.shape[0]) if function is sum else result.value == result.value)
    return result


def _call_builtin(w: Writer, function: Any, arguments: Sequence[Any]) -> Any:
    code, count = w.code, len(arguments)
    if function is range and 1 <= count <= 3:
        numbers = [index(w, x) for x in arguments]
        start, stop, step = (0, *numbers, 1) if count == 1 else (*numbers, 1)[:3]
        code.check(code.negation(code.is_equal(step, 0)))
        return Items(range, tuple(integer(code, x) for x in (start, stop, step)))
    if function is slice and 1 <= count <= 3:
        return Items(slice, (NONE, *arguments, NONE) if count == 1 else (*arguments, NONE)[:3])
    if function is len and count == 1:
        return integer(code, length_of(w, sequence(w, arguments[0])))
    if function is bool and count == 1:
        return boolean(code, truth(w, arguments[0]))
    if function in (max, min):
        items = w.inputs.opened(arguments[0]) if count == 1 else Items(tuple, tuple(arguments))
        if (
            isinstance(items, Items)
            and items.kind in (tuple, list)
            and items.parts
            and all(map(is_number_of, items.parts))
        ):
            return arithmetic.extreme(w, "greater" if function is max else "less", items.parts)
    if function in (sum, max, min, any, all) and count == 1 and isinstance(x := arguments[0], Elements) and x.ndim == 1:
        return _fold_as_builtin(w, function, x)
    if function is math.gcd and count == 2 and all(is_number_of(x, "iu") for x in arguments):
        return integer(code, arithmetic.common_divisor(code, *(index(w, x) for x in arguments)))
    if function is divmod and count == 2:
        return Items(tuple, tuple(arithmetic.operate(w, name, *arguments) for name in ("floor_divide", "remainder")))
    if function in arithmetic.MATH:
        return arithmetic.call_math(w, arithmetic.MATH[function], arguments)
    if function in _ROUNDING and count == 1:
        return arithmetic.rounded(w, _ROUNDING[function], arguments[0])
    if function in (int, float, complex) or (isinstance(function, type) and issubclass(function, np.number | np.bool)):
        return _conversion(w, function, arguments)
    raise NotNative


def _call_python(
    w: Writer, function: Any, arguments: Sequence[Any], keywords: Keywords, may_write: bool, written: Sequence[Any]
) -> Any:
    given = [*arguments, *keywords.values()]
    if not written:
        return call_python(w, function, given, list(keywords))
    # Each of these checks its arguments before it writes. The result is not kept, so it cannot be of a wrong type.
    is_known = any(function is x for x in purity.WRITERS) or getattr(function, "__name__", "") == "at"
    if not may_write or not is_known or not all(isinstance(x, View) for x in written):
        raise Unreadable(f"calls `{getattr(function, '__name__', function)}`, which writes to an argument")
    for x in written:
        w.before_write(x)
    return call_python(w, function, given, list(keywords), NOTHING)


def call_function(
    w: Writer, function: Any, arguments: Sequence[Any], keywords: Keywords, *, may_write: bool = False
) -> Any:
    """`may_write` if the call is the last thing in its statement that can fail."""
    if not callable(function) or not _only_computes(function):
        raise Unreadable(f"calls {describe(w, Fixed(function))}")
    own = Origin.OURS if purity.is_ours(function) else Origin.NUMPY
    name = "matmul" if function is operator.matmul else _numpy_name(function)
    if isinstance(function, np.ufunc | ufunc) and name is not None:
        with suppress(NotNative):
            return _call_ufunc(w, function, own, arguments, keywords, may_write)
    if function in _OPERATOR_NAMES and len(arguments) == getattr(np, _OPERATOR_NAMES[function]).nin:
        with suppress(NotNative):
            return arithmetic.operate(w, _OPERATOR_NAMES[function], *arguments)

    def with_plain_types(*values: Any) -> Any:
        given, named = values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True))
        origin = max(own, _origin([w.inputs.opened(x) for x in values]))
        with suppress(NotNative):
            if name in NATIVE and (origin is own or name not in _CONVERTING):
                return _natively(w, NATIVE[name], origin, given, named)
            if not named:
                return _call_builtin(w, function, given)
        if isinstance(function, ufunc) and len(given) > function.nin:
            raise Unreadable(f"gives `{function.__name__}` an output")
        model = getattr(np, name, function) if name is not None and "." not in name else function
        written = purity.written_arguments(model, values, list(keywords))
        return _call_python(w, function, given, named, may_write, written)

    return for_each_type(w, with_plain_types, *arguments, *keywords.values())


def _method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(x, name)(*args, **kwargs)


def call_method(w: Writer, x: Any, name: str, arguments: Sequence[Any], keywords: Keywords, *, may_write: bool) -> Any:
    """A method of an array, a number or a ufunc."""
    if isinstance(x, Fixed):
        origin = max(Origin.OURS if purity.is_ours(x.object) else Origin.NUMPY, _origin(arguments))
        if name == "outer" and _numpy_name(x.object):
            with suppress(NotNative):
                return _natively(w, partial(outer, x.object.__name__), origin, arguments, keywords)
        if name not in ("at", "outer", "reduce", "accumulate") or "out" in keywords or len(arguments) > 3:
            raise Unreadable(f"calls a ufunc's `{name}`")
        return _call_python(w, getattr(x.object, name), arguments, keywords, may_write, arguments[: name == "at"])
    if name == "fill" and may_write and isinstance(x, View) and len(arguments) == 1 and is_number_of(arguments[0]):
        write_to(w, x, arguments[0])()
        return NONE
    if name == "item" and isinstance(x, Number) and x.origin is not Origin.PYTHON and not arguments:
        return _conversion(w, type(x.dtype.type(0).item()), [Number(w.code.without_derivative(x.value), x.origin)])
    function = NATIVE.get(f".{name}") or NATIVE.get(name)
    if function is not None and name in _METHODS and (x.origin is not Origin.PYTHON or name == "conjugate"):
        with suppress(NotNative):
            result = _natively(
                w, function, max(x.origin, _origin(arguments)) if name == "dot" else x.origin, [x, *arguments], keywords
            )
            return Number(result.value, x.origin) if isinstance(x, Number) else result
    is_writing = purity.written_arguments(getattr(np, name, None), [x, *arguments, *keywords.values()], list(keywords))
    if name.startswith("_") or is_writing or (name not in _METHODS and x.origin is not Origin.PYTHON):
        raise Unreadable(f"calls an array's `{name}`")
    return call_python(w, partial(_method, name), [x, *arguments, *keywords.values()], list(keywords))


def attribute(w: Writer, x: Any, name: str) -> Any:
    """An attribute of an array or a number."""
    code = w.code
    if name in ("real", "imag"):
        with suppress(NotNative):
            return NATIVE[name](w, x.origin, x)
    if name == "dtype" and x.origin is not Origin.PYTHON:
        return Fixed(x.dtype)
    x = stored(w, x) if isinstance(x, Selected) else x
    if isinstance(x, Elements):
        match name:
            case "shape":
                return Items(tuple, tuple(integer(code, n) for n in x.shape))
            case "size":
                return integer(code, code.size(x.shape))
            case "ndim":
                return integer(code, x.ndim)
            case "T" if x.ndim <= 2 or x.origin is Origin.NUMPY:
                return rearranged(x, list(range(x.ndim))[::-1])
            case "mT" if x.ndim >= 2:
                return rearranged(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    raise Unreadable(f"reads `{name}` of {describe(w, x)}")
