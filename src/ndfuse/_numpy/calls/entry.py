"""The one wrapper around every public function. It decides whether we run a call, and where, or NumPy does."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper, wraps
from inspect import unwrap
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from ndfuse._array import direct_calls
from ndfuse._array.gate import GatedFunction
from ndfuse._array.placement import call_on, other_device
from ndfuse._array.state import NDARRAY, OUR_CLASSES
from ndfuse._core.devices import ACCELERATORS
from ndfuse._core.errors import DTypeError, ForeignDTypeError, MaskError
from ndfuse._core.foreign_arrays import INERT, as_element, has_own_rules, other_objects, refuse_mask, without_mask
from ndfuse._core.mode import current_mode
from ndfuse._numpy.calls.floating_errors import call_reporting
from ndfuse._numpy.calls.foreign_views import VIEWED, with_shared_memory
from ndfuse._numpy.calls.gated import gate_around
from ndfuse._numpy.calls.host import call_on_host, map_nested
from ndfuse._numpy.calls.subclass_results import call_for_subclass, class_source

F = TypeVar("F", bound=Callable[..., Any])

INERT.update(OUR_CLASSES)


def _astype(x: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    """Ours also takes the arguments of the method."""
    return (x if isinstance(x, np.generic) else np.asanyarray(x)).astype(*args, **kwargs)


def _is_numpys(value: Any) -> bool:
    """Whether only NumPy's function gives NumPy's result for this operand.

    Many functions keep a swapped byte order. Under a transform the operand is only numbers, and must be traced.
    """
    if has_own_rules(type(value)):
        return True
    return isinstance(value, np.ndarray) and not value.dtype.isnative and not current_mode().recorders


def _copy_if_numpys(x: Any) -> Any:
    """The door copies NumPy's arrays, and so must it copy what stands for one in a trace."""
    is_numpys = type(x) in OUR_CLASSES and any(x._cell in recorder.numpy_cells for recorder in current_mode().recorders)
    return x.copy("K") if is_numpys else x


def entered(function: F, reference: Callable[..., Any] | None, name: str, *, is_door: bool = False) -> F:
    """`function`, except that NumPy's `reference` gets the calls that our arrays could not do justice to.

    Those have an operand with rules of its own, or meet strings, objects, dates, records or a swapped byte order.
    """
    # The ways into ndfuse take any array, and `eval` and its kin compute nothing from one.
    takes_all = reference in (np.array, np.asarray, np.from_dlpack) or function.__module__.endswith(".evaluation")
    viewed = VIEWED.get(reference)

    def general(*args: Any, **kwargs: Any) -> Any:
        if (ACCELERATORS or "device" in kwargs) and (device := other_device(args, kwargs)):
            return call_on(device, entry, *args, **kwargs)
        if not takes_all or (kwargs and kwargs.get("subok")):
            values = (*args, *kwargs.values()) if kwargs else args
            for value in values:
                kind = type(value)
                if kind in INERT or (kind is NDARRAY and viewed is None and value.dtype.isnative):
                    continue
                if kind is tuple or kind is list:
                    for item in value:
                        if type(item) not in INERT:
                            break
                    else:
                        continue
                others = other_objects(values)
                if reference is None:
                    for other in others:
                        refuse_mask(other, name)
                elif any(map(_is_numpys, others)):
                    return call_on_host(reference, name, args, kwargs)
                elif (source := class_source(name, args, kwargs)) is not None:
                    return call_for_subclass(source, entry, name, args, kwargs)
                elif viewed is not None:
                    shared = with_shared_memory(viewed, args, kwargs)
                    if shared is None:
                        return call_on_host(reference, name, args, kwargs)
                    args, kwargs = shared
                break
        elif is_door and current_mode().recorders and args and kwargs.get("copy") is not False:
            args = (_copy_if_numpys(args[0]), *args[1:])
        try:
            if current_mode().reported:
                return call_reporting(function, reference, name, args, kwargs)
            return function(*args, **kwargs)
        except MaskError:
            if not is_door:
                raise
            kwargs = {key: without_mask(x) for key, x in kwargs.items()}
            args, kwargs = map_nested(as_element, (tuple(map(without_mask, args)), kwargs))
            return entry(*args, **kwargs)
        except ForeignDTypeError:
            if reference is None or kwargs.get("device") not in (None, "cpu"):  # NumPy has no other
                raise
        except TypeError:
            if "like" not in kwargs:
                raise
            del kwargs["like"]  # it picks the library that makes the array, and the caller has picked ours
            return entry(*args, **kwargs)
        # Dispatching would lead back here for an array inside a container that the host call does not open.
        theirs = _astype if reference is np.astype else getattr(reference, "_implementation", reference)
        return call_on_host(theirs, name, args, kwargs)

    gate = gate_around(function, general, name)
    call = gate.call

    @wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        return call(args, kwargs)

    entry._own_gate = gate  # type: ignore[attr-defined]
    return cast(F, entry)


class _Builtin(GatedFunction):
    """A function that a class can keep as an attribute without its becoming a method, as with NumPy's builtins."""

    __name__: str

    def __init__(self, entry: Any) -> None:
        super().__init__(entry._own_gate)
        self.__func__ = entry
        update_wrapper(self, entry, updated=())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self

    def __reduce__(self) -> str:
        return str(self.__name__)

    def __repr__(self) -> str:
        return repr(self.__func__)


def _is_gate(function: Any) -> bool:
    return hasattr(function, "_gate") and not hasattr(function.__wrapped__, "_gate")


def door(function: Callable[..., Any]) -> Callable[..., Any]:
    """The user's `asarray` or `array`, which takes the data under a mask. The one that we call ourselves refuses to."""
    entry = entered(unwrap(function, stop=_is_gate), getattr(np, function.__name__), function.__name__, is_door=True)
    entry.__module__ = function.__module__
    if function.__name__ == "asarray":
        entry._own_gate.viewer = direct_calls.itself
    return _Builtin(entry)


def astype_door(function: Callable[..., Any]) -> Callable[..., Any]:
    """The user's `astype`, which takes no list, as in NumPy. The one that we call ourselves converts any argument."""

    @wraps(function)
    def entry(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, list | tuple | range):
            raise DTypeError(f"astype: x must be an array, not a {type(x).__name__}; use asarray(x, dtype)")
        return function(x, *args, **kwargs)

    return entry


def install(module: ModuleType, public_name: str, *theirs: Any) -> None:
    """Wrap the plain functions in a module's `__all__`. Users know it as `public_name`, and NumPy's as `theirs`."""
    prefix = f"{public_name}.".removeprefix("ndfuse.")
    # Only our names are looked up, since another thread may be adding a submodule to NumPy's namespace.
    references = {name: x for other in theirs for name in module.__all__ if callable(x := vars(other).get(name))}
    entries: dict[FunctionType, Callable[..., Any]] = {}  # aliases stay one object
    for name in sorted(module.__all__, key=lambda name: name != getattr(vars(module)[name], "__name__", None)):
        function = vars(module)[name]
        if isinstance(function, FunctionType):
            if function not in entries:
                reference = references.get(name)
                entry = entered(function, reference, prefix + name)
                entry.__module__, entry.__name__, entry.__qualname__ = public_name, name, name  # where pickle looks
                binds = reference is None or hasattr(type(reference), "__get__")
                entries[function] = entry if binds else _Builtin(entry)
            setattr(module, name, entries[function])
