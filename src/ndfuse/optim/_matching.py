"""Which array of a tree of gradients belongs to which of an optimiser's parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, ValuesView
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._transforms import trees
from ndfuse.nn import Module
from ndfuse.nn._homes import homes, lineage


def as_tree(given: Any) -> Any:
    """What `parameters()` or a dict's `values()` gives, as a list. Any other tree stays as it is."""
    return list(given) if isinstance(given, Iterator | ValuesView) else given


def parameters_in(tree: Any, call: str) -> list[Array]:
    """The leaves, which must be arrays that a step can write to."""
    leaves, _ = trees.flatten_leaves(tree)
    for leaf in leaves:
        if not isinstance(leaf, Array) or isinstance(leaf, Scalar):
            raise DTypeError(
                f"{call}: parameters are updated in place, so they must be ndfuse's arrays, "
                f"but one is a {type(leaf).__name__}; convert it with nf.array"
            )
        if not dtypes.is_floating(leaf.dtype):
            raise DTypeError(f"{call}: parameters must be real floating point, but one is {leaf.dtype}")
    return leaves


def _modules_in(tree: Any) -> Iterator[Module]:
    if isinstance(tree, Module):
        yield from tree.modules()
    elif isinstance(tree, list | tuple | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _modules_in(item)


class Matcher:
    """Gradients may come in the structure that the parameters came in, as a flat list, or inside any modules.

    Inside a module, a parameter is known by its name there. To go by order would confuse layers of one shape.
    """

    def __init__(self) -> None:
        self._trees: list[Any] = []  # of each group
        self._homes: list[tuple[Module, str, Array]] = []

    def add(self, tree: Any, parameters: Sequence[Array]) -> None:
        self._trees.append(tree)
        wanted = set(map(id, parameters))
        for module in {id(x): x for x in (*_modules_in(tree), *homes())}.values():
            members = list(module._parameters.items())
            self._homes += [(module, name, x) for name, x in members if x is not None and id(x) in wanted]

    def gradients(self, grads: Any, parameters: Sequence[Array], call: str) -> list[Array | None]:
        """The gradient of each parameter, or None if that is to be left alone."""
        grads = as_tree(grads)
        named = self._by_name(_modules_in(grads), call)
        if all(id(x) in named for x in parameters):
            found = [named[id(x)] for x in parameters]
        else:
            frozen = {id(x) for home, name, x in self._homes if name in home._frozen}
            pairs = zip(self._by_position(grads, len(parameters), call), parameters, strict=True)
            found = [None if id(x) in frozen else gradient for gradient, x in pairs]
        return [_checked(*pair, k, call) for k, pair in enumerate(zip(found, parameters, strict=True))]

    def _by_name(self, modules: Iterable[Module], call: str) -> dict[int, Any]:
        copies = {lineage(module): module for module in modules}
        named, frozen, replaced = {}, [], {}
        for home, name, x in self._homes:
            if (copy := copies.get(lineage(home))) is not None and name in copy._parameters:
                if home._parameters.get(name) is x:
                    named[id(x)] = copy._parameters[name]
                    frozen += [id(x)] if name in copy._frozen else []
                else:
                    replaced[id(x)] = f"{type(home).__name__}'s {name}"
        for key, member in replaced.items():
            if key not in named:
                raise ArgumentError(f"{call}: a {member} was replaced by another array; make the optimiser after that")
        return named | dict.fromkeys(frozen)

    def _by_position(self, grads: Any, count: int, call: str) -> list[Any]:
        _, structure = trees.flatten_leaves(self._trees[0] if len(self._trees) == 1 else self._trees)
        if isinstance(grads, list | tuple) and len(grads) == count and all(map(_is_gradient, grads)):
            return list(grads)
        try:
            found = structure.flatten_up_to(grads)
        except ValueError:
            found = []
        if not found or not all(map(_is_gradient, found)):
            raise DTypeError(
                f"{call}: the gradients must have the parameters' structure, {structure}, "
                f"but have {trees.flatten_leaves(grads)[1]}. Pass what nf.grad gives for the same parameters."
            )
        return found


def _is_gradient(leaf: Any) -> bool:
    return leaf is None or isinstance(leaf, trees.NUMERIC)


def _checked(leaf: Any, parameter: Array, position: int, call: str) -> Array | None:
    if leaf is None:
        return None
    if leaf is parameter:
        raise DTypeError(f"{call}: it was given the parameters themselves; pass their gradients, from nf.grad")
    gradient = trees.as_array(leaf, call)
    if gradient.shape != parameter.shape:
        raise ShapeError(
            f"{call}: parameter {position} has the shape {parameter.shape}, but its gradient has {gradient.shape}"
        )
    if dtypes.is_complex(gradient.dtype):
        raise DTypeError(f"{call}: parameter {position} is real, but its gradient is {gradient.dtype}")
    return gradient
