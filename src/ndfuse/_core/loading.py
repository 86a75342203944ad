"""Importing a module when it is first used, which may be in any thread and inside any transform."""

from __future__ import annotations

from contextvars import Context
from importlib import import_module
from types import ModuleType
from typing import Any

from ndfuse._core.system import delaying_fork


def imported(name: str) -> ModuleType:
    """A child of `fork` would wait for ever on a module that another thread had half imported, so a fork waits.

    The empty context keeps the module's own code from the caller's transforms and NumPy error state.
    """
    with delaying_fork():
        return Context().run(import_module, name)


class _LoadedModule:
    """It has no `__getattr__`, which would make every look-up some three times as slow."""


class LazyModule:
    """Stands for a module, which is imported when an attribute is first read. From then on they share one namespace."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        module = imported(self.__name__)
        self.__dict__ = vars(module)
        self.__class__ = _LoadedModule  # type: ignore[assignment]
        return getattr(module, name)
