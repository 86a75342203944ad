"""For a function whose value takes a special path, such as a choice at a single point, that has the wrong slope."""

from __future__ import annotations

from collections.abc import Callable

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._core.mode import current_mode
from ndfuse._graph import nodes


def with_derivative_of(value: Array, formula: Callable[[], Array]) -> Array:
    """`value`, differentiated as another formula with its shape and dtype. That is built only inside a transform."""
    if not current_mode().recorders:
        return value
    other = formula()
    return from_node(nodes.surrogate(to_node(value), to_node(other)))
