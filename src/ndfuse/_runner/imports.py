"""Making `import numpy` give ndfuse in one program, while the libraries that it uses keep NumPy."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from ndfuse._core.settings import config
from ndfuse._runner import instances

_NEVER_REDIRECTED = ("ndfuse", "numpy")


class Program:
    """The user's own code: a main module, and the modules and packages that Python finds in its folder."""

    def __init__(self, main: Mapping[str, Any], folder: str) -> None:
        self._main, self._folder = main, os.path.realpath(folder)
        self._verdicts: dict[tuple[str, str], bool] = {}

    def owns(self, names: Mapping[str, Any] | None) -> bool:
        """Whether these are the globals of one of its modules."""
        if names is None or names is self._main:
            return names is not None
        module, file = names.get("__name__"), names.get("__file__")
        if type(module) is not str or type(file) is not str:
            return False
        if (verdict := self._verdicts.get((module, file))) is None:
            verdict = self._verdicts[module, file] = self._is_beside(module.partition(".")[0], file)
        return verdict

    def _is_beside(self, top: str, file: str) -> bool:
        # Being somewhere under the folder is not enough, since a virtual environment often is.
        place, path = os.path.join(self._folder, top), os.path.realpath(file)
        is_inside = path == os.path.realpath(f"{place}.py") or path.startswith(os.path.realpath(place) + os.sep)
        return is_inside and top not in _NEVER_REDIRECTED


def _counterpart(name: str, wanted: Sequence[str], theirs: ModuleType) -> ModuleType:
    """What an import statement gets in place of `theirs`, which is what it would have got."""
    if not wanted:
        return import_module("ndfuse")
    if "._" in name:  # a private module has no counterpart
        return theirs
    ours = import_module(name.replace("numpy", "ndfuse", 1))
    # `from numpy import *` must bring only NumPy's names. One of ours, such as `stats`, could hide the program's.
    selection = ModuleType(ours.__name__)
    if "*" in wanted:
        wanted = getattr(theirs, "__all__", [name for name in vars(theirs) if not name.startswith("_")])
        vars(selection)["__all__"] = wanted
    for attribute in wanted:
        owner = theirs if attribute.startswith("_") else ours  # such as `__version__`
        if hasattr(owner, attribute):
            setattr(selection, attribute, getattr(owner, attribute))
    return selection


def redirect(program: Program) -> Callable[[], None]:
    """Returns what undoes it. The program also draws NumPy's random numbers, unless the user has chosen a stream."""
    original, stream = builtins.__import__, config.random
    restore_json = instances.encode_floats_in_json()
    modules: dict[int, Any] = {}  # the globals of those that have imported NumPy

    def redirecting_import(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        # NumPy's module is imported in any case. Compiled code, such as pickle's, comes here with the globals of
        # whoever called it, and then looks for the module in `sys.modules`.
        module = original(name, globals, locals, fromlist or (), level)
        if level == 0 and name.partition(".")[0] == "numpy" and program.owns(globals):
            if type(globals) is dict:
                modules[id(globals)] = globals
                globals.setdefault("isinstance", instances.isinstance)
            return _counterpart(name, fromlist or (), module)
        return module

    def undo() -> None:
        builtins.__import__, config.random = original, stream
        restore_json()
        for names in modules.values():
            if names.get("isinstance") is instances.isinstance:
                del names["isinstance"]

    builtins.__import__ = redirecting_import
    if not os.environ.get("NDFUSE_RANDOM"):
        config.random = "numpy"
    return undo
