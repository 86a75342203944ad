"""A module as a tree: its distinct parameters are the leaves, and all the rest is its outline."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable
from operator import is_
from types import MethodType
from typing import TYPE_CHECKING, Any, NoReturn

import optree

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_of
from ndfuse._core.errors import TraceError
from ndfuse._transforms.trees import NAMESPACE
from ndfuse.nn._hooks import Hook
from ndfuse.nn._references import is_dead_end, referents

if TYPE_CHECKING:
    from ndfuse.nn._module import Module

TABLES = ("_parameters", "_buffers", "_modules")


def register(cls: type[Module]) -> None:
    optree.register_pytree_node(cls, _flatten, _Outline.filled, namespace=NAMESPACE)  # type: ignore[arg-type]


class _Outline:
    """What makes a module again around other leaves. Two are equal if their classes and leaves' names are."""

    def __init__(self, root: Module) -> None:
        self.leaves = dict(root.named_parameters())
        self.parts = [
            (part, {**vars(part), "_parameters": part._parameters.copy(), "_modules": part._modules.copy()})
            for part in root.modules()
        ]
        self.key = tuple(self.leaves), tuple([type(part) for part, _ in self.parts])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Outline) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return ", ".join(self.leaves)

    def filled(self, leaves: Iterable[Any]) -> Module:
        """The module itself if these are its parameters, and otherwise a new one that shares its buffers.

        That lacks the closures and views which lead to the old parameters, so it cannot use them by mistake.
        """
        leaves, root = list(leaves), self.parts[0][0]
        if all(map(is_, leaves, self.leaves.values())):
            return root
        new: dict[int, Any] = {id(part): part._blank() for part, _ in self.parts}
        new.update(zip(map(id, self.leaves.values()), leaves, strict=True))
        ends = {*new, *map(id, new.values())}
        for part, attributes in self.parts:
            own = vars(new[id(part)])
            own.update(attributes)
            for table in "_parameters", "_modules":
                own[table] = {name: new.get(id(x)) for name, x in attributes[table].items()}
            others = [name for name, x in attributes.items() if name not in TABLES and not is_dead_end(x)]
            linked = others and [name for name in others if _leads_to(attributes[name], new, new)]
            if not linked:
                continue
            own.update((name, _with_new_members(attributes[name], new)) for name in linked)
            if lost := [name for name in linked if _leads_to(own[name], new, ends)]:
                _leave_out(new[id(part)], lost)
        rebuilt: Module = new[id(root)]
        return rebuilt


def _leads_to(start: Any, members: Collection[int], ends: Collection[int]) -> bool:
    """Whether an object holds one of these modules or arrays, or a view of one."""
    found = referents(start, ends)
    return any(id(x) in members or (isinstance(x, Array) and id(base_of(x)) in members) for x in found)


def _with_new_members(value: Any, new: dict[int, Any]) -> Any:
    """A copy of containers and bound methods. All other objects, closures among them, stay what they are."""
    kept = {id(x): x for x in referents(value, new) if not isinstance(x, list | tuple | dict | MethodType | Hook)}
    return copy.deepcopy(value, kept | new)


def _leave_out(module: Module, names: list[str]) -> None:
    for name in names:
        del vars(module)[name]
    module._left_out = (*module._left_out, *names)
    for name in names:
        if hasattr(type(module), name):  # the class's value would be read in its place, as with hooks
            module._hooks = (Hook(lambda module, args, name=name: refuse_left_out(module, name), True, False),)


def refuse_left_out(module: Module, name: str) -> NoReturn:
    what = "one of its hooks" if name == "_hooks" else f"its attribute {name!r}"
    raise TraceError(
        f"this {type(module).__name__} was rebuilt around other arrays, as a gradient or a mapped or traced argument "
        f"is, but {what} leads to the original's parameters. Reach them through the module's own layers instead."
    )


def _flatten(root: Module) -> tuple[Iterable[Any], _Outline, Iterable[str]]:
    outline = _Outline(root)
    return tuple(outline.leaves.values()), outline, tuple(outline.leaves)
