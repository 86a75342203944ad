"""The zeros that are the gradient of an argument which the result does not depend on. An optimiser skips those.

The mark is on the node, so a copy has it too, and a write takes it away.
"""

from __future__ import annotations

from weakref import WeakSet

from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Typed

UNREACHED: WeakSet[Node] = WeakSet()


def unreached(like: Typed) -> Node:
    node = nodes.alias(nodes.full(like.shape, 0, like.dtype))
    UNREACHED.add(node)
    return node
