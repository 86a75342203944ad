"""NumPy's dispatch protocols: `np.f(x)` calls our function of that name, or else runs on the host."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._core.errors import Error
from ndfuse._core.foreign_arrays import has_own_rules
from ndfuse._core.loading import imported
from ndfuse._numpy.calls.host import call_on_host, linked
from ndfuse._runtime import profile

_MIRRORED = {
    "numpy": "ndfuse._numpy",
    "numpy.lib.stride_tricks": "ndfuse._numpy",
    "numpy.linalg": "ndfuse.linalg",
    "numpy.fft": "ndfuse.fft",
}
_OURS: dict[Any, Callable[..., Any] | None] = {}  # it has only NumPy's own functions, so it keeps no other alive

# SciPy passes what a callback returns through these, and hands the result to compiled code.
_COERCIONS = frozenset({np.atleast_1d, np.atleast_2d, np.atleast_3d})
_WRITE_TO_FIRST = frozenset({np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask})
_NOT_GIVEN = np._NoValue


def counterpart(function: Any) -> Callable[..., Any] | None:
    """Our function for one of NumPy's, which is the one of the same name."""
    if function not in _OURS:
        name = getattr(function, "__name__", "")
        for theirs, path in _MIRRORED.items():
            if getattr(sys.modules.get(theirs), "__dict__", {}).get(name) is function:
                ours = imported(path)
                _OURS[function] = getattr(ours, name) if name in ours.__all__ else None
                break
    return _OURS.get(function)


def _qualified_name(function: Any) -> str:
    """The name in the profile, such as "polyfit" or "linalg.cond"."""
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}".removeprefix("numpy.")


def _run(
    ours: Callable[..., Any] | None,
    theirs: Any,
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    targets: tuple[Any, ...] | None = None,
) -> Any:
    if ours is None:
        return call_on_host(theirs, name, args, kwargs, targets)
    try:
        return ours(*args, **kwargs)
    except TypeError as error:  # a keyword or dtype that only NumPy takes, or the caller's mistake
        refusal = error
    try:
        return call_on_host(theirs, name, args, kwargs, targets)
    except TypeError:
        if isinstance(refusal, Error):
            raise refusal from None
        raise
    finally:
        del refusal  # its traceback refers to this frame, and the cycle would keep the arguments held


def dispatch_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    ours, name, out = counterpart(ufunc), ufunc.__name__, kwargs.get("out", ())
    if method != "__call__":
        ours, name = getattr(ours, method, None), f"{name}.{method}"
    targets = inputs[:1] if method == "at" else out
    if targets and not all(target is None or isinstance(target, Array) for target in targets):
        ours = None
    if len(out) == 1:
        kwargs["out"] = out[0]
    return _run(ours, getattr(ufunc, method), name, inputs, kwargs, targets)


def dispatch_function(function: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = _qualified_name(function)
    if any(map(has_own_rules, types)):
        return call_on_host(function, name, args, kwargs)
    # Dispatching again would never end for an array inside a container that the host call does not open.
    theirs = getattr(function, "_implementation", function)
    if function in _COERCIONS:
        profile.record_host_call(name)
        return theirs(*[linked(x) if isinstance(x, Array) else x for x in args])
    target = args[0] if args and function in _WRITE_TO_FIRST else kwargs.get("out")
    ours = None if isinstance(target, np.ndarray) else counterpart(function)
    return _run(ours, theirs, name, args, {key: value for key, value in kwargs.items() if value is not _NOT_GIVEN})
