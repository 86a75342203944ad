"""Modules whose parameters are gradients: their arithmetic, and those that one call of `grad` gives twice."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ndfuse._array.bridge import is_unreached
from ndfuse._core.errors import DTypeError
from ndfuse._transforms import trees
from ndfuse._transforms.parameters import Model
from ndfuse.nn._homes import lineage, original

if TYPE_CHECKING:
    from ndfuse.nn._module import Module


def combined(operator: Callable[[Any, Any], Any], first: Module, second: Any) -> Any:
    """The sum or difference of two gradients of one module. Zero stands for a gradient, as it does in `sum`."""
    if first._origin is None:
        return NotImplemented
    if type(second) is int and second == 0:
        return scaled(lambda x, _: x.copy(), first, 1)
    if not isinstance(second, Model):
        return NotImplemented
    (ours, structure), (theirs, found) = trees.flatten_leaves(first), trees.flatten_leaves(second)
    if second._origin is None or found != structure or lineage(first) != lineage(second):  # type: ignore[attr-defined, arg-type]
        raise DTypeError(f"the gradient of a {type(first).__name__} can be added only to another of the same module")
    pairs = zip(ours, theirs, strict=True)
    return structure.unflatten([x.copy() if is_unreached(x) and is_unreached(y) else operator(x, y) for x, y in pairs])


def scaled(operator: Callable[[Any, Any], Any], gradient: Module, number: Any) -> Any:
    """The product or quotient of a gradient and a number."""
    if gradient._origin is None or not isinstance(number, trees.NUMERIC) or getattr(number, "shape", ()) != ():
        return NotImplemented
    leaves, structure = trees.flatten_leaves(gradient)
    return structure.unflatten([x.copy() if is_unreached(x) else operator(x, number) for x in leaves])


def repeats(tree: Any) -> set[int]:
    """The ids of the gradients in a tree that an earlier module of the same call has too.

    Modules that share a layer each get its whole gradient, which must count once.
    """
    members = [member for model in trees.models_in(tree) for member in _members(model)]
    first: dict[tuple[int, int], int] = {}
    for key, position, _ in members:
        first[key] = min(position, first.get(key, position))
    return {id(gradient) for key, position, gradient in members if position > first[key]}


def _members(model: Any) -> Iterator[tuple[tuple[int, int], int, Any]]:
    if model._origin is not None:
        call, position = model._origin
        for part in model.modules():
            for name, gradient in part._parameters.items():
                yield (call, id(original(part)._parameters.get(name))), position, gradient
