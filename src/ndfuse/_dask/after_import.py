"""Importing one module as soon as another has been imported, without causing that import."""

from __future__ import annotations

import logging
import sys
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
                    _follow(self._follower)

            loader.exec_module = execute_and_follow
        return spec


def _follow(follower: str) -> None:
    """The leader may have changed what the follower builds on, and a program that never uses ndfuse must not notice."""
    try:
        import_module(follower)
    except Exception:
        logging.getLogger("ndfuse").debug("cannot load %s", follower, exc_info=True)


def import_after(leader: str, follower: str) -> None:
    """Import `follower` when the import of `leader` ends, or now if that has begun."""
    if leader in sys.modules:
        _follow(follower)
    else:
        sys.meta_path.insert(0, _Follower(leader, follower))
