"""Importing one module as soon as another has been imported, without causing that import."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Follower:
    """A finder that asks the other finders for one module, and adds a step to its loader."""

    def __init__(self, leader: str, follower: str) -> None:
        self._leader, self._follower = leader, follower

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._leader:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_follow(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # an archive has one loader for all its modules
                    self._follow()

            loader.exec_module = execute_and_follow
        return spec

    def _follow(self) -> None:
        try:
            import_module(self._follower)
        except (AttributeError, ImportError) as error:  # programs that never use ndfuse come here too
            warnings.warn(f"ndfuse cannot plug into this version of {self._leader}: {error}", stacklevel=1)


def import_after(leader: str, follower: str) -> None:
    """Import `follower` when the import of `leader` ends, or now if that has begun."""
    if leader in sys.modules:
        import_module(follower)
    else:
        sys.meta_path.insert(0, _Follower(leader, follower))
