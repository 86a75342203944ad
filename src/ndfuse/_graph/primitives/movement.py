"""Primitives that move no data: they change the address that a kernel reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.layout import Layout, axis_map
from ndfuse._core.shapes import Shape
from ndfuse._graph.index import ZERO, Coordinates, Index, at_least, below, combine, ravel, unravel
from ndfuse._graph.primitive import Library, Movement, Piece, Typed
from ndfuse._graph.primitives.indirect import UPDATE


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
)


def _roll_pieces(at: Coordinates, x: Typed, axis: int, shift: int) -> list[Piece]:
    wrapped = combine([(at[axis], 1), (below(at[axis], shift), x.shape[axis])], -shift)
    return [Piece(0, _replaced(at, axis, wrapped))]


# The shift is between 0 and the axis's length.
ROLL = Movement(
    "roll", lambda x, axis, shift: np.roll(x, shift, axis), lambda x, *_: (x.shape, x.dtype), _roll_pieces, cost=0
)


def _concat_reference(*arguments: Any) -> HostArray:
    return np.concatenate(arguments[:-1], arguments[-1])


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


# No operand is empty. A kernel computes every operand for every element, so many operands are copied instead.
CONCAT = Movement("concat", _concat_reference, _concat_spec, _concat_pieces)
CONCAT_MANY = Library("concat_many", _concat_reference, _concat_spec)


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


# UPDATE of a box, as a choice between two operands. It fuses, and never reads what it has overwritten.
OVERLAY = Movement("overlay", UPDATE.reference, UPDATE.spec, _overlay_pieces)
