"""For a function whose value takes a special path, such as a choice at a single point, that has the wrong slope."""

from __future__ import annotations

from collections.abc import Callable

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._core.layout import memory_order
from ndfuse._core.mode import current_mode
from ndfuse._ir import nodes


def with_derivative_of(value: Array, formula: Callable[[], Array]) -> Array:
    """`value`, differentiated as another formula with its shape and dtype. That is built only inside a transform."""
    if not current_mode().recorders:
        return value
    other, order = formula(), memory_order([layout_of(value)])
    return from_node(nodes.surrogate(*(to_node(x, layout_of(x).permuted(order)) for x in (value, other))), order)
