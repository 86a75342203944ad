"""The border that a sliding window needs, at less cost than `pad`'s."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._array.gate import is_small
from ndfuse._core.layout import Layout, contiguous
from ndfuse._ir import nodes
from ndfuse._ir.node import Node


class Border(NamedTuple):
    """The margins along one axis. The kind is "constant", or one of `pad`'s modes that copy elements."""

    axis: int
    before: int
    after: int
    kind: str


def _filled(x: Node, border: Border) -> Node:
    """A framed array with elements copied into its margins along one axis. Margins of one width take one copy."""
    axis, before, after, kind = border
    strides, last = contiguous(x.shape).strides, x.shape[axis] - after - 1
    # The direction in which the elements are read, and the first one for each margin.
    step, *sources = {
        "symmetric": (-1, 2 * before - 1, last),
        "reflect": (-1, 2 * before, last - 1),
        "edge": (0, before, last),
        "wrap": (1, last + 1 - before, before),
    }[kind]

    def region(width: int, step: int, starts: Sequence[int]) -> Layout:
        shape = (*x.shape[:axis], len(starts), width, *x.shape[axis + 1 :])
        along = (starts[-1] - starts[0]) * strides[axis], step * strides[axis]
        return Layout(shape, (*strides[:axis], *along, *strides[axis + 1 :]), starts[0] * strides[axis])

    for width, sides in [(before, slice(2))] if before == after else [(before, slice(1)), (after, slice(1, 2))]:
        x = nodes.update(x, nodes.view(x, region(width, step, sources[sides])), region(width, 1, [0, last + 1][sides]))
    return x


def framed(x: Array, borders: Sequence[Border], fill: Array | None = None) -> Array:
    """The array with margins. Those that copy must be shorter than it. The others are 0, or the 0-d `fill`.

    Pending work is computed straight into the middle of the result, and the margins are then copied in place.
    """
    shape, starts = list(x.shape), [0] * x.ndim
    for axis, before, after, _ in borders:
        shape[axis], starts[axis] = before + shape[axis] + after, before
    node = nodes.embed(to_node(x), tuple(shape), starts, None if fill is None else to_node(fill))
    for border in borders:
        node = node if border.kind == "constant" else _filled(node, border)
    return from_node(node)


def bordered(x: Array, borders: Sequence[Border], fill: Array | None = None) -> Array:
    """`framed`, for margins of any width. Without margins, the result is `x` itself."""
    borders = [border for border in borders if border.before or border.after]
    is_wide = any(max(before, after) >= x.shape[axis] for axis, before, after, kind in borders if kind != "constant")
    if borders and not is_wide and not is_small(x.size):
        return framed(x, borders, fill)
    for axis, before, after, kind in borders:
        options: dict[str, Any] = {"constant_values": fill} if kind == "constant" and fill is not None else {}
        x = ops.pad(x, {axis: (before, after)}, kind, **options)
    return x
