"""An axis continued periodically past both ends. A kernel reads it with one load, where a concatenation takes three."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.index import Coordinates, at_least, below, combine
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Movement, Piece, Typed
from ndfuse._ir.rules.stacks import with_next_axis


def _reference(x: HostArray, axis: int, before: int, after: int) -> HostArray:
    outer = (slice(None),) * axis
    return np.concatenate((x[*outer, x.shape[axis] - before :], x, x[*outer, :after]), axis)


def _spec(x: Typed, axis: int, before: int, after: int) -> tuple[Shape, DType]:
    return (*x.shape[:axis], before + x.shape[axis] + after, *x.shape[axis + 1 :]), x.dtype


def _pieces(at: Coordinates, x: Typed, axis: int, before: int, after: int) -> list[Piece]:
    index, length = at[axis], x.shape[axis]
    wrapped = combine(
        [(index, 1), (below(index, before), length), (at_least(index, before + length), -length)], -before
    )
    return [Piece(0, (*at[:axis], wrapped, *at[axis + 1 :]))]


def _transpose(cotangent: Node, inputs: Sequence[Node], k: int, axis: int, before: int, after: int) -> Node:
    shape = inputs[0].shape
    end = before + shape[axis]

    def margin(start: int, stop: int, place: int) -> Node:
        starts = [place * (a == axis) for a in range(len(shape))]
        return nodes.embed(nodes.section(cotangent, axis, start, stop), shape, starts)

    return (
        nodes.section(cotangent, axis, before, end)
        + margin(0, before, shape[axis] - before)
        + margin(end, end + after, 0)
    )


# Neither margin is longer than the axis.
WRAP = Movement("wrap", _reference, _spec, _pieces, cost=0, transpose=_transpose, batch=with_next_axis("wrap"))
