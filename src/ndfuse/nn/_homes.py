"""The living modules that have parameters. An array does not know its module, nor a gradient its original."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from ndfuse.nn._module import Module

_HOMES: WeakValueDictionary[int, Module] = WeakValueDictionary()


def lineage(module: Module) -> int:
    """What a module has in common with those that transforms rebuild from it, its gradients among them."""
    return id(module._buffers)


def enrol(module: Module) -> None:
    _HOMES.setdefault(lineage(module), module)


def original(module: Module) -> Module:
    """The module that this one was rebuilt from, or else itself."""
    return _HOMES.get(lineage(module), module)


def homes() -> list[Module]:
    return [module for reference in _HOMES.valuerefs() if (module := reference()) is not None]
