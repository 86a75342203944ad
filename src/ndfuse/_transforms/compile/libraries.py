"""What is known of library code, which the walk does not read: which of it gives another answer each time."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_PACKAGES = frozenset({"ndfuse", "numpy", "scipy", "ml_dtypes", "optree"})
_STANDARD_FOLDER = threading.__file__.removesuffix("threading.py")
_VOLATILE_MODULES = (
    "time", "random", "_random", "secrets", "uuid", "os", "posix", "nt", "pathlib", "glob", "subprocess", "socket",
    "urllib", "sqlite3", "queue", "_queue", "concurrent", "multiprocessing", "numpy.random", "scipy.io", "scipy.stats",
    "ndfuse.io",
)  # fmt: skip
_VOLATILE_FUNCTIONS = {
    "builtins": {"input", "eval", "exec", "globals", "__import__"},
    "importlib": {"import_module"},
    "io": {"open"},
    "_io": {"open"},
    "threading": {"Thread", "get_ident"},
    "numpy": {"load", "loadtxt", "genfromtxt", "fromfile", "memmap"},
}
_CLOCK_METHODS = frozenset({"now", "utcnow", "today"})
_VOLATILE_TYPES = (Iterator, ContextVar, threading.local, bytearray, memoryview)
_HEAP_TYPE = 1 << 9

# A function that mentions one of these may read attributes whose names it does not mention.
REFLECTION = frozenset({
    "getattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller", "asdict", "astuple", "getmembers",
    "dumps",
})  # fmt: skip


def is_library(module: Any) -> bool:
    """Whether the module of this name belongs to Python, to us or to what we build on."""
    package = module.partition(".")[0] if isinstance(module, str) else ""
    if package not in sys.stdlib_module_names:
        return package in _PACKAGES
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(_STANDARD_FOLDER)  # a user's `code.py` hides Python's


def is_library_class(cls: type) -> bool:
    made_by_exec = cls.__module__ == "builtins" and cls.__flags__ & _HEAP_TYPE
    return is_library(cls.__module__) and not made_by_exec


def has_unread_methods(cls: type) -> bool:
    """Whether library code may compute with an instance's attributes. Logging, like printing, is no computation."""
    methods = (name for base in cls.__mro__ for name, x in vars(base).items() if isinstance(x, FunctionType))
    return is_library_class(cls) and cls.__module__ != "logging" and any(not x.startswith("_") for x in methods)


def is_volatile_module(module: Any) -> bool:
    return isinstance(module, str) and any(f"{module}.".startswith(f"{name}.") for name in _VOLATILE_MODULES)


def is_volatile(value: Any, names: set[str]) -> bool:
    """Whether code that mentions `names` could get another answer from this object although nothing was rebound."""
    if isinstance(value, ModuleType):
        return False
    if isinstance(value, np.ndarray):
        return _can_change(value)
    if isinstance(value, _VOLATILE_TYPES) or any(is_volatile_module(cls.__module__) for cls in type(value).__mro__):
        return True
    if hasattr(type(value), "__array__") or hasattr(type(value), "__dlpack__") or hasattr(type(value), "buffer_info"):
        return True
    if not callable(value) or not is_library_class(type(value)):
        return False
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    owner = getattr(value, "__self__", None)
    if "datetime" in (module, getattr(owner, "__module__", None)):
        return name in _CLOCK_METHODS or not _CLOCK_METHODS.isdisjoint(names)
    if is_volatile_module(module) or name in _VOLATILE_FUNCTIONS.get(str(module), ()):
        return True
    return is_volatile_module(type(owner).__module__)


def _can_change(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        if array.flags.writeable or array.dtype.hasobject or isinstance(array, np.memmap):
            return True
        array = getattr(array.base, "base", None) if not isinstance(array.base, np.ndarray | memoryview) else array.base
    return isinstance(array, memoryview) and not isinstance(array.obj, bytes)
