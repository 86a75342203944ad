"""The one wrapper around every public function: it runs on its arrays' device, or in NumPy if they cannot hold it."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from ndfuse._array.placement import call_on, other_device
from ndfuse._core.devices import ACCELERATORS
from ndfuse._core.errors import ForeignDTypeError
from ndfuse._ops.host import call_on_host

F = TypeVar("F", bound=Callable[..., Any])


def _astype(x: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    return (x if isinstance(x, np.generic) else np.asanyarray(x)).astype(*args, **kwargs)


_REFERENCES: dict[Any, Callable[..., Any]] = {np.astype: _astype}  # ours also takes the arguments of the method


def entered(function: F, reference: Callable[..., Any] | None, name: str) -> F:
    """`function`, except that a call which meets strings, objects, dates or records goes to NumPy's `reference`."""

    @wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if (ACCELERATORS or "device" in kwargs) and (device := other_device(args, kwargs)):
            return call_on(device, entry, *args, **kwargs)
        try:
            return function(*args, **kwargs)
        except ForeignDTypeError:
            if reference is None:
                raise
        except TypeError:
            if "like" not in kwargs:
                raise
            del kwargs["like"]  # it picks the library that makes the array, and the caller has picked ours
            return entry(*args, **kwargs)
        # Dispatching would lead back here for an array inside a container that the host call does not open.
        return call_on_host(getattr(reference, "_implementation", reference), name, args, kwargs)

    return cast(F, entry)


def install(module: ModuleType, public_name: str, theirs: ModuleType | None = None) -> None:
    """Wrap the plain functions in a module's `__all__`. Users know it as `public_name`, and NumPy's as `theirs`."""
    prefix = f"{public_name}.".removeprefix("ndfuse.")
    entries: dict[FunctionType, Callable[..., Any]] = {}  # aliases stay one object
    for name in sorted(module.__all__, key=lambda name: name != getattr(vars(module)[name], "__name__", None)):
        function = vars(module)[name]
        if isinstance(function, FunctionType):
            if function not in entries:
                reference = None if theirs is None else vars(theirs).get(name)
                entry = entries[function] = entered(function, _REFERENCES.get(reference, reference), prefix + name)
                entry.__module__, entry.__name__, entry.__qualname__ = public_name, name, name  # where pickle looks
            setattr(module, name, entries[function])
