"""Nested tuples, lists, dicts, named tuples and None, taken apart into arrays or nodes and put together again.

Other containers join by registering with optree under `NAMESPACE`. It is imported on first use, as it is slow to load.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ndfuse._array import placement
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._array.placement import F
from ndfuse._core.containers import NAMESPACE as NAMESPACE
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._core.foreign_arrays import refuse_mask
from ndfuse._ir.bind import keeper
from ndfuse._ir.node import Node
from ndfuse._numpy.creation.conversion import asarray
from ndfuse._transforms.autodiff.parameters import Model

if TYPE_CHECKING:
    from optree import PyTreeSpec

NUMERIC = (Array, np.ndarray, np.generic, bool, int, float, complex)

# Hashable, and equal for trees with the same containers and keys. `structure.unflatten(leaves)` makes a tree.
Structure: TypeAlias = "PyTreeSpec"


@cache
def _optree() -> Any:
    return import_module("optree")


def flatten_leaves(tree: Any) -> tuple[list[Any], Structure]:
    """Whatever is not a container, as it is. The values of a dict come in the order of its sorted keys."""
    flat: tuple[list[Any], Structure] = _optree().tree_flatten(tree, namespace=NAMESPACE)
    return flat


def flatten_until(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Structure]:
    """The leaves of a tree, among which are the containers that `is_leaf` picks."""
    flat: tuple[list[Any], Structure] = _optree().tree_flatten(tree, is_leaf, namespace=NAMESPACE)
    return flat


def _is_model(x: Any) -> bool:
    return issubclass(type(x), Model)  # `isinstance` would also ask an array for its class, which is slow


def flatten_until_models(tree: Any) -> list[Any]:
    """The leaves, where a module counts as one."""
    return flatten_until(tree, _is_model)[0]


def models_in(tree: Any) -> list[Any]:
    """The outermost modules."""
    return [x for x in flatten_until_models(tree) if _is_model(x)]


def placed(function: F) -> F:
    """A function of trees, with their arrays' device as the default while it runs."""
    return placement.placed(function, lambda arguments: flatten_leaves(arguments)[0])


def as_array(leaf: Any, call: str) -> Array:
    """One of our arrays itself, or a copy of a NumPy array or a number."""
    if isinstance(leaf, Array):
        return leaf
    if not isinstance(leaf, NUMERIC) and not hasattr(leaf, "__array__"):
        raise DTypeError(
            f"{call}: expected arrays and numbers, alone or in containers, but found a {type(leaf).__name__}"
        )
    refuse_mask(leaf, call)
    return asarray(leaf)


def flatten(tree: Any, call: str) -> tuple[list[Array], Structure]:
    """The leaves as arrays."""
    leaves, structure = flatten_leaves(tree)
    return [as_array(leaf, call) for leaf in leaves], structure


def flatten_nodes(tree: Any, call: str) -> tuple[list[Node], Structure]:
    """The present values of the leaves. Give them to a `keeper` before anything can evaluate."""
    arrays, structure = flatten(tree, call)
    return [to_node(x) for x in arrays], structure


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return structure.unflatten(leaves)


def arrays_from(nodes: Sequence[Node]) -> list[Array]:
    """A new array for each node."""
    kept = keeper(nodes)
    return [from_node(node) for node in kept.inputs]


def unflatten_nodes(structure: Structure, nodes: Sequence[Node]) -> Any:
    return structure.unflatten(arrays_from(nodes))


def broadcast_prefix(prefix: Any, tree: Any, what: str) -> list[Any]:
    """For each leaf of a tree, the leaf of `prefix` that stands for a subtree around it. There, None is a leaf."""
    options, outline = _optree().tree_flatten(prefix, lambda x: x is None, namespace=NAMESPACE)
    try:
        subtrees = outline.flatten_up_to(tree)
    except ValueError:
        raise ArgumentError(f"{what} is {prefix!r}, which does not match {flatten_leaves(tree)[1]}") from None
    return [option for option, part in zip(options, subtrees, strict=True) for _ in flatten_leaves(part)[0]]
