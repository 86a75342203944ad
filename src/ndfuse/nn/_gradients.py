"""Modules whose parameters are gradients: their arithmetic, and those that one call of `grad` gives twice."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ndfuse._array.bridge import is_unreached
from ndfuse._core.errors import DTypeError
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.parameters import Model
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
    (ours, structure), (theirs, _) = trees.flatten_leaves(first), trees.flatten_leaves(second)
    if second._origin is None or len(ours) != len(theirs) or lineage(first) != lineage(second):  # type: ignore[attr-defined, arg-type]
        raise DTypeError(f"the gradient of a {type(first).__name__} can be added only to another of the same module")
    pairs = zip(ours, theirs, strict=True)
    return structure.unflatten([x.copy() if is_unreached(x) and is_unreached(y) else operator(x, y) for x, y in pairs])


def scaled(operator: Callable[[Any, Any], Any], gradient: Module, number: Any) -> Any:
    """The product or quotient of a gradient and a number."""
    if gradient._origin is None or not isinstance(number, trees.NUMERIC) or getattr(number, "shape", ()) != ():
        return NotImplemented
    leaves, structure = trees.flatten_leaves(gradient)
    return structure.unflatten([x.copy() if is_unreached(x) else operator(x, number) for x in leaves])


def shares(tree: Any) -> list[tuple[Module, set[int]]]:
    """The outermost modules in a tree, each with the ids of its leaves that an earlier one stands for.

    Modules that share a layer each get its whole gradient from one call, and that must count once.
    """
    found, owners = [], dict[tuple[int, int], tuple[int, int]]()
    for model in trees.models_in(tree):
        (call, position), repeated = model._origin or (-1, 0), set()
        owner = position, lineage(model)
        for part in model.modules():
            for name, leaf in part._parameters.items():
                if owners.setdefault((call, id(original(part)._parameters.get(name))), owner) != owner:
                    repeated.add(id(leaf))
        found.append((model, repeated))
    return found


def distinct_leaves(tree: Any) -> list[Any]:
    """The leaves of a tree of gradients, with those of a shared layer once."""
    own = [x for model, repeated in shares(tree) for x in model.parameters() if id(x) not in repeated]
    return own + [x for x in trees.flatten_until_models(tree) if not isinstance(x, Model)]
