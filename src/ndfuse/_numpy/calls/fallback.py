"""NumPy's public names that we do not define: functions run on the host, and modules are mirrored."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import GenericAlias, ModuleType
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._core.loading import imported

# A host call restores NumPy's error state as it ends, which would undo these.
_ERROR_STATE = frozenset({"geterr", "geterrcall", "setbufsize", "seterr", "seterrcall"})
# Other classes are NumPy's own objects. These keep their arguments, and write to them or return arrays later.
_CONSTRUCTORS = frozenset({"ma.masked_array", "nditer"})
_TOOLING = frozenset({"core", "f2py", "test"})


class HostFunction:
    """One of NumPy's callables, taking and giving our arrays."""

    def __init__(self, function: Any, name: str) -> None:
        self.__wrapped__, self._name, self.__doc__ = function, name, function.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return ops.host.call_on_host(self.__wrapped__, self._name, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in ("__name__", "__qualname__"):
            raise AttributeError(name)
        value = getattr(self.__wrapped__, name)
        return HostFunction(value, f"{self._name}.{name}") if callable(value) else value

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self.__wrapped__)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, self.__wrapped__)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"<numpy.{self._name}, on the host>"


class vectorize(np.vectorize):
    """`numpy.vectorize`, taking and giving our arrays. It runs on the host."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        source = next((x for x in args if isinstance(x, ops.conversion.Subclassed)), None)
        if source is not None:
            return ops.conversion.call_keeping_class(source, self, *args, **kwargs)
        return ops.host.call_on_host(super().__call__, "vectorize", args, kwargs)


def _mirrored(value: Any, path: str) -> Any:
    """What we offer for the object at `numpy.<path>`."""
    if isinstance(value, ModuleType):
        return imported(f"ndfuse.{path}")
    if value is np.vectorize:
        return vectorize
    if path in _CONSTRUCTORS:
        return HostFunction(value, path)
    if not callable(value) or isinstance(value, type | GenericAlias) or path in _ERROR_STATE:
        return value
    return value if path.startswith("typing.") else ops.counterpart(value) or HostFunction(value, path)


def module_fallback(numpy_module: ModuleType, path: str | None = None) -> Callable[[str], Any]:
    """A module's `__getattr__` that finds missing names in one of NumPy's. `path` is that one's name, if an alias."""
    prefix = f"{path or numpy_module.__name__}.".removeprefix("numpy.")

    @cache
    def find(name: str) -> Any:
        if name.startswith("_") or not hasattr(numpy_module, name):
            raise AttributeError(f"module {f'ndfuse.{prefix}'[:-1]!r} has no attribute {name!r}")
        return _mirrored(getattr(numpy_module, name), prefix + name)

    return find


def public_names(names: Iterable[str]) -> list[str]:
    """The public ones of these names, and NumPy's."""
    return sorted(name for name in {*names, *np.__all__} if not name.startswith("_") and name not in _TOOLING)


def star_names(names: Iterable[str]) -> list[str]:
    """`public_names`, without those that would hide a name of Python's that `from numpy import *` leaves alone."""
    hiding = {*dir(builtins), *sys.stdlib_module_names}.difference(np.__all__)
    return [name for name in public_names(names) if name not in hiding]


def _numpy_module(path: str) -> ModuleType | None:
    """The module at a dotted path, which may be an alias as `numpy.emath` is, or not yet imported."""
    module = np
    for part in path.split(".")[1:]:
        if part.startswith("_"):
            return None
        try:
            module = getattr(module, part, None) or import_module(f"{module.__name__}.{part}")
        except ModuleNotFoundError:
            return None
        if not isinstance(module, ModuleType):
            return None
    return module


class _MirrorImporter:
    """Makes `import ndfuse.ma` work. It comes last in `sys.meta_path`, so it sees only modules that we lack."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        module = _numpy_module(name) if name.startswith("ndfuse.") else None
        return None if module is None else ModuleSpec(name, self, loader_state=module, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        theirs = module.__spec__.loader_state
        names = [name for name in getattr(theirs, "__all__", dir(theirs)) if not name.startswith("_")]
        module.__doc__, module.__all__, module.__dir__ = theirs.__doc__, names, names.copy
        module.__getattr__ = module_fallback(theirs, module.__name__.replace("ndfuse", "numpy", 1))


sys.meta_path.append(_MirrorImporter())
