"""The value that a loop hands from turn to turn, and the types that the Python numbers in it come to have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndfuse._array.bridge import from_node
from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType
from ndfuse._core.mode import changed_mode
from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Typed
from ndfuse._transforms import trees
from ndfuse._transforms.control.bodies import BodyTracer
from ndfuse._transforms.control.values import Leaf, Values, zero_like
from ndfuse._transforms.draws import DrawingTracer, call_once_for_all


class _Rehearsal(BodyTracer, DrawingTracer):
    """A trace that is thrown away, and so takes no random numbers."""


class Carry:
    """`step` maps a carry's tree, and a node for each of `items`, to the next carry and a tree to stack.

    The types are those of the same loop in Python. So the body is first tried on the numbers themselves. One that
    becomes an array starts as such an array. One that stays a number, such as a counter, is carried in 64 bits, and
    the results that this widens are narrowed again.
    """

    def __init__(self, call: str, init: Any, step: Callable[..., Any], items: Sequence[Typed] = ()) -> None:
        self._step, self._items = step, items
        self._start = Values.of(init, call)
        self._stacked = Values.of(None, call)
        self._narrow: dict[int, DType] = {}
        while not all(isinstance(x, Node) for x in self._start.leaves) and self._settle_numbers():
            pass
        self.initial = self._start.nodes

    def _settle_numbers(self) -> bool:
        """Give the numbers the types that one turn gives them, and say whether any changed."""
        start, results = self._start, self._rehearse()
        if results is None:
            return False
        leaves = [self._grown(x, following) for x, following in zip(start.leaves, results, strict=False)]
        if all(x.__class__ is y.__class__ for x, y in zip(leaves, start.leaves, strict=True)):
            self._narrow = {k: x.dtype for k, x in enumerate(results) if isinstance(x, Node)}
            return False
        self._start = start.with_leaves(leaves)
        return True

    def _rehearse(self) -> list[Leaf] | None:
        """The leaves of one turn's results, or None if the body does not take numbers."""
        start = self._start
        tracer = _Rehearsal([*(x for x in start.leaves if isinstance(x, Node)), *self._items])
        arguments, tracer.call = iter(tracer.arguments), start.call
        with changed_mode(recorders=()), tracer.recording():
            try:
                leaves = [from_node(next(arguments)) if isinstance(x, Node) else x for x in start.leaves]
                following, stacked = self._results(start.structure.unflatten(leaves), *arguments)
            except Exception:  # it may use an array's methods; any other error comes again when it is traced
                return None
        return [*following.leaves, *stacked.leaves] if following.structure == start.structure else None

    def _grown(self, x: Leaf, following: Leaf) -> Leaf:
        if isinstance(x, Node):
            return x
        if isinstance(following, Node):
            return nodes.broadcast(self._start.number_like(x, following), following.shape)
        return x + zero_like(following)

    def _results(self, *arguments: Any) -> tuple[Values, Values]:
        following, stacked = call_once_for_all(self._step, *arguments)
        return Values.of(following, self._start.call), Values.of(stacked, self._start.call)

    def _narrowed(self, values: Values, first: int) -> Values:
        def narrowed(x: Leaf, dtype: DType | None) -> Leaf:
            if not isinstance(x, Node) or dtype is None or (dtype == dtypes.BOOL) != (x.dtype == dtypes.BOOL):
                return x  # Python's `~` and `+` make integers of the truth values that an array keeps
            return nodes.cast(x, dtype)

        return values.with_leaves([narrowed(x, self._narrow.get(k)) for k, x in enumerate(values.leaves, first)])

    def turn(self, *arguments: Node) -> list[Node]:
        """The nodes of the next carry and of what to stack, from those of a carry and of the items."""
        count, start = len(self.initial), self._start.with_leaves(self.initial)
        following, stacked = self._results(self.rebuilt(arguments[:count]), *arguments[count:])
        following, self._stacked = self._narrowed(following, 0).typed_like(start), self._narrowed(stacked, count)
        following.check_same(start, "the carry that the body returns", "the one that it is given")
        return [*following.nodes, *self._stacked.nodes]

    def rebuilt(self, carry: Sequence[Node]) -> Any:
        return self._start.rebuilt(carry)

    def rebuilt_with_stacks(self, results: Sequence[Node]) -> tuple[Any, Any]:
        arrays, count = trees.arrays_from(results), len(self.initial)
        return self._start.structure.unflatten(arrays[:count]), self._stacked.structure.unflatten(arrays[count:])
