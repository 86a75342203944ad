"""Which array of a tree of gradients belongs to which of an optimiser's parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, ValuesView
from functools import reduce
from operator import add
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import is_unreached
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._ir.bind import report_change
from ndfuse._transforms import trees
from ndfuse.nn import Module
from ndfuse.nn._gradients import shares
from ndfuse.nn._homes import homes, lineage


def as_tree(given: Any) -> Any:
    """What `parameters()` or a dict's `values()` gives, as a list. Any other tree stays as it is."""
    return list(given) if isinstance(given, Iterator | ValuesView) else given


def parameters_in(tree: Any, call: str) -> list[Array]:
    """The leaves, which must be arrays that a step can write to. One that several modules share comes once."""
    leaves, _ = trees.flatten_leaves(tree)
    for leaf in leaves:
        if not isinstance(leaf, Array) or isinstance(leaf, Scalar):
            raise DTypeError(
                f"{call}: parameters are updated in place, so they must be ndfuse's arrays, "
                f"but one is a {type(leaf).__name__}; convert it with nf.array"
            )
        if not dtypes.is_floating(leaf.dtype):
            raise DTypeError(f"{call}: parameters must be real floating point, but one is {leaf.dtype}")
    return list({id(x): x for x in leaves}.values()) if _is_all_modules(tree) else leaves


def _is_all_modules(tree: Any) -> bool:
    return all(isinstance(x, Module) for x in trees.flatten_until_models(tree))


class Matcher:
    """Gradients may come in the structure that the parameters came in, as a flat list, or inside any modules.

    Several for one parameter add up, and so does a list of such trees.

    Inside a module, a parameter is known by its name there. To go by order would confuse layers of one shape.
    """

    def __init__(self) -> None:
        self._trees: list[Any] = []  # of each group
        self._homes: list[tuple[Module, str, Array]] = []

    def add(self, tree: Any, parameters: Sequence[Array]) -> None:
        report_change(self._trees, self._homes)
        self._trees.append(tree)
        wanted, given = set(map(id, parameters)), (part for model in trees.models_in(tree) for part in model.modules())
        for module in {id(x): x for x in (*given, *homes())}.values():
            members = list(module._parameters.items())
            self._homes += [(module, name, x) for name, x in members if x is not None and id(x) in wanted]

    def gradients(self, grads: Any, parameters: Sequence[Array], call: str) -> list[Array | None]:
        """The sum of each parameter's gradients, or None if it is to be left alone."""
        grads, frozen = as_tree(grads), self.frozen()
        named = self._by_names(grads, call)
        found = {id(x): [part[id(x)] for part in named if id(x) in part] for x in parameters}
        # Position is for what has no names here: flat lists, trees with plain arrays, and gradients of a copy.
        if not all(found.values()) and not (named and all(named) and _is_all_modules(grads)):
            found = self._by_position(grads, parameters, call)
        return [_total([] if id(x) in frozen else found[id(x)], x, k, call) for k, x in enumerate(parameters)]

    def frozen(self) -> set[int]:
        return {id(x) for home, name, x in self._homes if name in home._frozen}

    def _by_names(self, grads: Any, call: str) -> list[dict[int, Any]]:
        """For each module among the gradients, those of our parameters."""
        named = []
        for model, repeated in shares(grads):
            found = self._by_name(model.modules(), call)
            if model._origin is None and not repeated.isdisjoint(map(id, found.values())):
                raise ArgumentError(
                    f"{call}: several of these modules have a gradient for one parameter, and it is unknown whether "
                    "those add up, since they did not come from nf.grad. Accumulate with `total += grads`."
                )
            named.append({key: None if id(x) in repeated else x for key, x in found.items()})
        return named

    def _by_name(self, modules: Iterable[Module], call: str) -> dict[int, Any]:
        copies = {lineage(module): module for module in modules}
        named, replaced = {}, {}
        for home, name, x in self._homes:
            if (copy := copies.get(lineage(home))) is not None and name in copy._parameters:
                if home._parameters.get(name) is x:
                    named[id(x)] = copy._parameters[name]
                else:
                    replaced[id(x)] = f"{type(home).__name__}'s {name}"
        for key, member in replaced.items():
            if key not in named:
                raise ArgumentError(f"{call}: a {member} was replaced by another array; make the optimiser after that")
        return named

    def _by_position(self, grads: Any, parameters: Sequence[Array], call: str) -> dict[int, list[Any]]:
        leaves, structure = trees.flatten_leaves(self._trees[0] if len(self._trees) == 1 else self._trees)

        def matched(tree: Any) -> dict[int, Any] | None:
            if isinstance(tree, list | tuple) and len(tree) == len(parameters) and all(map(_is_gradient, tree)):
                return dict(zip(map(id, parameters), tree, strict=True))
            try:
                found = structure.flatten_up_to(tree)
            except ValueError:
                return None
            return dict(zip(map(id, leaves), found, strict=True)) if all(map(_is_gradient, found)) else None

        whole = matched(grads)
        parts = [matched(as_tree(x)) for x in grads] if not whole and isinstance(grads, list | tuple) else [whole]
        if not parts or not all(parts):
            raise DTypeError(
                f"{call}: the gradients must have the parameters' structure, {structure}, "
                f"but have {trees.flatten_leaves(grads)[1]}. Pass what nf.grad gives for the same parameters."
            )
        return {id(x): [part[id(x)] for part in parts if part] for x in parameters}


def _is_gradient(leaf: Any) -> bool:
    return leaf is None or isinstance(leaf, trees.NUMERIC)


def _total(leaves: Iterable[Any], parameter: Array, position: int, call: str) -> Array | None:
    arrays = [_checked(leaf, parameter, position, call) for leaf in leaves if leaf is not None]
    reached = [x for x in arrays if not is_unreached(x)]
    if len(reached) > 1:  # a sum of half floats would overflow sooner than the update
        reached = [ops.astype(x, ops.promote_types(x.dtype, dtypes.FLOAT32), copy=False) for x in reached]
    return reduce(add, reached) if reached else None


def _checked(leaf: Any, parameter: Array, position: int, call: str) -> Array:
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
