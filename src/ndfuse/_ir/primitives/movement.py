"""Primitives that move no data: they change the address that a kernel reads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.layout import Layout, axis_map
from ndfuse._core.shapes import Shape
from ndfuse._ir.bind import bind
from ndfuse._ir.index import ZERO, Coordinates, Index, at_least, below, combine, ravel, unravel
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Library, Movement, Piece, Typed
from ndfuse._ir.primitives.indirect import UPDATE, batch_write
from ndfuse._ir.rules.regions import sum_into_base
from ndfuse._ir.rules.stacks import repeated, with_next_axis


def _replaced(coordinates: Coordinates, axis: int, index: Index) -> Coordinates:
    return (*coordinates[:axis], index, *coordinates[axis + 1 :])


def _view_pieces(at: Coordinates, x: Typed, layout: Layout) -> list[Piece]:
    rows = axis_map(layout, x.shape)
    if rows is None:
        return [Piece(0, unravel(ravel(at, layout.strides, layout.offset), x.shape))]
    return [Piece(0, tuple(combine([(at[axis], step) for axis, step in steps], start) for start, steps in rows))]


# Slices, transposes, flips, broadcasts, reshapes, diagonals and sliding windows.
VIEW = Movement(
    "view",
    lambda x, layout: layout.over(np.asarray(x, order="C")),
    lambda x, layout: (layout.shape, x.dtype),
    _view_pieces,
    cost=0,
    transpose=lambda cotangent, inputs, k, layout: sum_into_base(cotangent, layout, inputs[0].shape),
    batch=lambda inputs, batched, size, layout: nodes.view(inputs[0], repeated(layout, size, inputs[0].size // size)),
)


def _roll_reference(x: HostArray, axis: int, shift: int) -> HostArray:
    """`np.roll` spends several microseconds on its arguments."""
    before, cut = (slice(None),) * axis, x.shape[axis] - shift
    return np.concatenate((x[*before, cut:], x[*before, :cut]), axis)


def _roll_pieces(at: Coordinates, x: Typed, axis: int, shift: int) -> list[Piece]:
    wrapped = combine([(at[axis], 1), (below(at[axis], shift), x.shape[axis])], -shift)
    return [Piece(0, _replaced(at, axis, wrapped))]


# The shift is between 0 and the axis's length.
ROLL: Movement = Movement(
    "roll",
    _roll_reference,
    lambda x, *_: (x.shape, x.dtype),
    _roll_pieces,
    cost=0,
    transpose=lambda cotangent, inputs, k, axis, shift: bind(ROLL, (cotangent,), axis, cotangent.shape[axis] - shift),
    batch=with_next_axis("roll"),
)


def _concat_reference(*arguments: Any, out: HostArray | None = None) -> HostArray:
    return np.concatenate(arguments[:-1], arguments[-1], out)


def _concat_spec(*arguments: Any) -> tuple[Shape, DType]:
    *parts, axis = arguments
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return tuple(shape), parts[0].dtype


def _concat_pieces(at: Coordinates, *arguments: Any) -> list[Piece]:
    *parts, axis = arguments
    pieces, start = [], 0
    for number, part in enumerate(parts):
        stop = start + part.shape[axis]
        guards = (at_least(at[axis], start), below(at[axis], stop))
        pieces.append(Piece(number, _replaced(at, axis, at[axis].plus(-start)), guards))
        start = stop
    return pieces


def _concat_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node | None], axis: int) -> Node:
    return nodes.concat([t or nodes.full(x.shape, 0, x.dtype) for t, x in zip(tangents, inputs, strict=True)], axis)


def _concat_vjp(
    out: Node, inputs: Sequence[Node], cotangent: Node, wanted: Sequence[bool], axis: int
) -> list[Node | None]:
    ranges = pairwise(accumulate((x.shape[axis] for x in inputs), initial=0))
    return [nodes.section(cotangent, axis, *ends) if flag else None for ends, flag in zip(ranges, wanted, strict=True)]


_CONCAT_DERIVATIVES: dict[str, Any] = {"jvp": _concat_jvp, "vjp": _concat_vjp}

# No operand is empty. A kernel computes every operand for every element, so many operands are copied instead.
CONCAT = Movement(
    "concat", _concat_reference, _concat_spec, _concat_pieces, **_CONCAT_DERIVATIVES, batch=with_next_axis("concat")
)
CONCAT_MANY = Library(
    "concat_many",
    _concat_reference,
    _concat_spec,
    **_CONCAT_DERIVATIVES,
    batch=with_next_axis("concat_many"),
    takes_out=True,
)


def is_box(layout: Layout, base: Shape) -> bool:
    """Whether a view is a block of its base, perhaps transposed, with no steps."""
    rows = axis_map(layout, base)
    if rows is None or any(len(steps) > 1 or any(step != 1 for _, step in steps) for _, steps in rows):
        return False
    moving = sorted(axis for _, steps in rows for axis, _ in steps)
    return moving == [axis for axis, n in enumerate(layout.shape) if n > 1]


def _overlay_pieces(at: Coordinates, base: Typed, value: Typed, layout: Layout) -> list[Piece]:
    inside, guards = [ZERO] * len(layout.shape), []
    for index, (start, steps) in zip(at, axis_map(layout, base.shape) or (), strict=True):
        length = 1
        for axis, _ in steps:
            inside[axis], length = index.plus(-start), layout.shape[axis]
        guards += [at_least(index, start), below(index, start + length)]
    return [Piece(1, tuple(inside), tuple(guards)), Piece(0, at)]


def _overlay_transpose(cotangent: Node, inputs: Sequence[Node], k: int, layout: Layout) -> Node:
    if k:
        return nodes.view(cotangent, layout)
    return bind(OVERLAY, (cotangent, nodes.full(layout.shape, 0, cotangent.dtype)), layout)


# UPDATE of a box, as a choice between two operands. It fuses, and never reads what it has overwritten.
OVERLAY = Movement(
    "overlay",
    UPDATE.reference,
    UPDATE.spec,
    _overlay_pieces,
    transpose=_overlay_transpose,
    batch=batch_write("overlay"),
)
