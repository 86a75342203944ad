"""Small calls of a composed function go to NumPy's function of the same meaning, in one step."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ndfuse._array.bridge import from_host, small_host
from ndfuse._array.eager import CLASS_FOR, OUR_CLASSES, wrap
from ndfuse._core.mode import current_mode, silently

P = ParamSpec("P")
R = TypeVar("R")

_SEQUENCES = frozenset({list, tuple, range})


class _NotSmall(Exception):
    pass


def _to_numpy(argument: Any, limit: int, seen: list[Any]) -> Any:
    kind = type(argument)
    if kind in OUR_CLASSES:
        argument = small_host(argument, limit)
        if argument is None:
            raise _NotSmall
    elif kind in _SEQUENCES:
        if not argument:
            raise _NotSmall
        return argument if kind is range else kind([_to_numpy(item, limit, seen) for item in argument])
    elif not isinstance(argument, np.ndarray):
        return argument
    if not 0 < argument.size < limit:  # NumPy warns about empty arrays
        raise _NotSmall
    seen.append(argument)
    return argument


def _holds_complex(argument: Any) -> bool:
    if type(argument) in (list, tuple):
        return any(map(_holds_complex, argument))
    return argument.dtype.kind == "c" if isinstance(argument, np.ndarray | np.generic) else type(argument) is complex


def _from_numpy(result: Any, seen: list[Any]) -> Any:
    if isinstance(result, np.ndarray):
        if not result.dtype.isnative:  # which our arrays cannot keep
            raise _NotSmall
        return from_host(result.copy("K") if result.base is not None or any(result is x for x in seen) else result)
    if isinstance(result, np.generic):
        return wrap(result) if type(result) in CLASS_FOR else from_host(result)
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))([_from_numpy(item, seen) for item in result])
    return result


def shortcut(reference: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Call `reference` instead when every array argument is small and evaluated.

    It suits a function that returns new arrays, of a size that follows from its arrays, and writes only to `out`.
    A call with `out`, or one that NumPy refuses, goes to the function itself.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        code = function.__code__
        positional = code.co_varnames[: code.co_argcount]
        before_out, before_dtype = (
            positional.index(name) if name in positional else 1 << 30 for name in ("out", "dtype")
        )

        @wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            limit = current_mode().eager_below
            if limit and len(args) <= before_out and kwargs.get("out") is None:
                seen: list[Any] = []
                try:
                    operands = [_to_numpy(argument, limit, seen) for argument in args]
                    options = {name: _to_numpy(value, limit, seen) for name, value in kwargs.items()}
                    if (len(args) > before_dtype or kwargs.get("dtype") is not None) and _holds_complex(operands):
                        raise _NotSmall  # NumPy warns if the dtype drops the imaginary parts
                    result: R = _from_numpy(silently(reference, *operands, **options), seen)
                    return result
                except Exception:
                    pass
            return function(*args, **kwargs)

        return wrapper

    return decorate
