"""A module as a tree: its distinct parameters are the leaves, and all the rest is its outline."""

from __future__ import annotations

from collections.abc import Iterable
from types import MethodType
from typing import TYPE_CHECKING, Any

import optree

from ndfuse._core.mode import current_mode
from ndfuse._transforms.differentiate import Tape
from ndfuse._transforms.gradients import stop_gradient
from ndfuse._transforms.trees import NAMESPACE

if TYPE_CHECKING:
    from ndfuse.nn._module import Module


def register(cls: type[Module]) -> None:
    optree.register_pytree_node(cls, _flatten, _Outline.filled, namespace=NAMESPACE)  # type: ignore[arg-type]


class _Outline:
    """What makes a module again around other leaves. Two are equal if their classes and leaves' names are."""

    def __init__(self, root: Module) -> None:
        self.leaves = dict(root.named_parameters())
        self.frozen = self.leaves.keys() - dict(root.named_trainable_parameters()).keys()
        self.parts = [
            (part, {**vars(part), "_parameters": dict(part._parameters), "_modules": dict(part._modules)})
            for part in root.modules()
        ]
        self.key = tuple(self.leaves), tuple(type(part) for part, _ in self.parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Outline) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return ", ".join(self.leaves)

    def filled(self, leaves: Iterable[Any]) -> Module:
        """A copy with these parameters. It shares the table of buffers, so that writes there reach the original."""
        stopped = self.frozen if any(isinstance(x, Tape) for x in current_mode().recorders) else ()
        copies: dict[int, Any] = {id(part): object.__new__(type(part)) for part, _ in self.parts}
        for (name, old), new in zip(self.leaves.items(), leaves, strict=True):
            copies[id(old)] = stop_gradient(new) if name in stopped else new
        for part, attributes in self.parts:
            own = vars(copies[id(part)])
            own.update((name, _redirected(value, copies)) for name, value in attributes.items())
            own.update(_parameters=dict(own["_parameters"]), _modules=dict(own["_modules"]))
        root: Module = copies[id(self.parts[0][0])]
        return root


def _redirected(value: Any, copies: dict[int, Any]) -> Any:
    """An attribute that leads to the copies where it led to the originals. Otherwise it is the same object."""
    kind = type(value)
    if kind is MethodType and id(value.__self__) in copies:
        return MethodType(value.__func__, copies[id(value.__self__)])
    if kind not in (list, tuple, dict):
        return copies.get(id(value), value)
    old = list(value.values()) if kind is dict else value
    new = [_redirected(item, copies) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    return kind(zip(value, new, strict=True) if kind is dict else new)


def _flatten(root: Module) -> tuple[Iterable[Any], _Outline, Iterable[str]]:
    outline = _Outline(root)
    return tuple(outline.leaves.values()), outline, tuple(outline.leaves)
