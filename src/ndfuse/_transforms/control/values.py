"""What goes into and comes out of a body: trees of nodes, and of Python numbers that have no dtype yet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

from ndfuse._array.array import Array
from ndfuse._array.bridge import to_node
from ndfuse._core.dtypes import BOOL
from ndfuse._core.errors import DTypeError, ShapeError
from ndfuse._ir.bind import keeper
from ndfuse._ir.node import Node
from ndfuse._numpy.creation.conversion import astype, operand
from ndfuse._numpy.elementwise.broadcasting import number_node, promote
from ndfuse._transforms import trees
from ndfuse._transforms.trees import Structure

Leaf: TypeAlias = Node | complex


def zero_like(number: complex) -> complex:
    """Its type is all that is read, so a number that changes between compiled calls makes no guard."""
    return number.__class__()


class Values:
    """A flattened tree, whose nodes stay readable while it lives."""

    def __init__(self, leaves: Sequence[Leaf], structure: Structure, call: str) -> None:
        self.leaves, self.structure, self.call = list(leaves), structure, call
        self.nodes = [x if isinstance(x, Node) else self.number_like(x, x) for x in leaves]
        self._kept = keeper(self.nodes)

    @classmethod
    def of(cls, tree: Any, call: str) -> Self:
        """A bool becomes a node at once: it widens nothing, and `~True` is not `~array(True)`."""
        leaves, structure = trees.flatten_leaves(tree)
        kept = [x if x.__class__ in (int, float, complex) else to_node(trees.as_array(x, call)) for x in leaves]
        return cls(kept, structure, call)

    def with_leaves(self, leaves: Sequence[Leaf]) -> Values:
        return Values(leaves, self.structure, self.call)

    def number_like(self, number: complex, other: Leaf) -> Node:
        """A Python number, in the dtype that it would take in an operation with the other value."""
        kinds = [x.dtype if isinstance(x, Node) else zero_like(x) for x in (number, other)]
        return number_node(number, promote(kinds), self.call)

    def typed_like(self, other: Values) -> Values:
        """The same tree, with each number in the dtype that its counterpart suggests."""
        if self.structure != other.structure:
            return self
        pairs = zip(self.leaves, other.leaves, strict=True)
        return self.with_leaves([x if isinstance(x, Node) else self.number_like(x, like) for x, like in pairs])

    def check_same(self, other: Values, name: str, other_name: str) -> None:
        """Raise unless the two have one structure, and the same shapes and dtypes."""
        if self.structure != other.structure:
            raise DTypeError(
                f"{self.call}: {name} has the structure {self.structure}, but {other_name} has {other.structure}"
            )
        for k, (x, y) in enumerate(zip(self.nodes, other.nodes, strict=True)):
            if x.shape != y.shape or x.dtype != y.dtype:
                place = "".join(f"[{key!r}]" for key in self.structure.paths()[k])
                start = f"{self.call}: {name}{place and ', at ' + place + ','} has"
                if x.shape != y.shape:
                    raise ShapeError(f"{start} the shape {x.shape}, but {other_name} has {y.shape}")
                raise DTypeError(f"{start} the dtype {x.dtype}, but {other_name} has {y.dtype}; cast one with astype")

    def rebuilt(self, nodes: Sequence[Node]) -> Any:
        """A tree of new arrays with this structure."""
        return trees.unflatten_nodes(self.structure, nodes)


def as_predicate(value: Any, name: str) -> Array:
    """The truth of a number or a 0-d array."""
    if not isinstance(value, trees.NUMERIC):
        raise DTypeError(f"{name} must be a boolean or a number, not {type(value).__name__}")
    x = operand(value)
    if x.shape:
        raise ShapeError(f"{name} must be 0-d, but it has the shape {x.shape}; reduce it with any or all")
    return astype(x, BOOL, copy=False)
