"""The chain rule for elementwise primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ndfuse._core.dtypes import FLOAT32, HALF
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node

Partial: TypeAlias = Callable[..., Any] | None
Partials: TypeAlias = tuple[Partial, ...]


def one(out: Node, *inputs: Node) -> int:
    return 1


def minus_one(out: Node, *inputs: Node) -> int:
    return -1


def times(amount: Node | None, partial: Partial, out: Node, inputs: Sequence[Node]) -> Node | None:
    """A tangent or cotangent times a partial derivative. Half floats round only the product."""
    if amount is None or partial is None:
        return None
    if partial is one or partial is minus_one:
        return amount if partial is one else -amount
    if out.dtype in HALF:
        wide, *operands = (nodes.cast(x, FLOAT32) for x in (out, *inputs))
        return nodes.cast(nodes.scale(nodes.cast(amount, FLOAT32), partial(wide, *operands)), out.dtype)
    return nodes.scale(amount, partial(out, *inputs))


def total(*terms: Node | None) -> Node | None:
    """The sum of terms, where None stands for zero."""
    given = [term for term in terms if term is not None]
    return sum(given[1:], given[0]) if given else None
