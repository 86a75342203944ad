"""Running a body for only some members of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ndfuse._core.layout import Layout, contiguous
from ndfuse._ir import nodes
from ndfuse._ir.function import Function
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise, Movement
from ndfuse._ir.primitives.arithmetic import MAXIMUM
from ndfuse._ir.primitives.bitwise import BITWISE_OR
from ndfuse._ir.primitives.reduction import REDUCE
from ndfuse._ir.primitives.sources import IOTA


def any_member(mask: Node) -> Node:
    return nodes.reduce(mask, BITWISE_OR, (0,))


def _along_batch(values: Node, x: Node) -> Node:
    """One value for each member, broadcast over the member's elements in `x`."""
    return nodes.view(values, Layout(x.shape, (1,) + (0,) * (len(x.shape) - 1)))


def select(mask: Node, chosen: Node, other: Node) -> Node:
    return nodes.where(_along_batch(mask, chosen), chosen, other)


def is_harmless(body: Function) -> bool:
    """Whether it may run on values that it was not meant for: it ends, raises nothing, and a zero cotangent stays zero.

    A matrix product does not qualify, since its transpose would multiply the zero by a NaN.
    """
    primitives = (step.primitive for step in body.steps)
    return all(isinstance(p, Elementwise | Movement) or p is IOTA or p is REDUCE for p in primitives)


def safe_arguments(body: Function, arguments: Sequence[Node], batched: Sequence[bool], mask: Node) -> list[Node]:
    """Arguments on which a body can run for the whole batch, given a mask that holds for some member.

    The members that are masked out repeat one that is not, so they do only what the program does anyway.
    """
    if is_harmless(body):
        return list(arguments)
    members = nodes.iota(mask.shape)
    sources = nodes.where(mask, members, nodes.reduce(nodes.where(mask, members, 0), MAXIMUM, (0,)))

    def repeated(x: Node) -> Node:
        offsets = _along_batch(sources * prod(x.shape[1:]), x)
        return nodes.gather(x, offsets, contiguous(x.shape[1:]).broadcast(x.shape))

    return [repeated(x) if flag and x.size else x for x, flag in zip(arguments, batched, strict=True)]
