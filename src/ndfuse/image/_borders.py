"""Extending an image beyond its edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse import _ops as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, to_node
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import current_mode
from ndfuse._graph import nodes
from ndfuse._graph.node import Node
from ndfuse._ops.conversion import operand
from ndfuse.image._axes import one_of, per_axis
from ndfuse.image._pixels import truncated
from ndfuse.image._windows import Span

# SciPy's names for borders, and those of `pad`.
PAD_MODES = {
    "reflect": "symmetric",
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "grid-mirror": "symmetric",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}


def _framed(x: Node, span: Span, value: Node) -> Node:
    axis = span.axis
    before, after = (nodes.broadcast(value, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in span.margins)
    return nodes.concat([before, x, after], axis)


def _filled(x: Node, span: Span, kind: str) -> Node:
    """A framed image with pixels copied into its margins along one axis."""
    axis, length = span.axis, x.shape[span.axis] - span.size + 1
    forward = contiguous(x.shape)
    for layout, width in zip((forward, forward.sliced(axis, slice(None, None, -1))), span.margins, strict=True):
        if width:
            source = {
                "symmetric": slice(2 * width - 1, width - 1, -1),
                "reflect": slice(2 * width, width, -1),
                "edge": slice(width, width + 1),
                "wrap": slice(length, length + width),
            }[kind]
            x = nodes.update(x, nodes.view(x, layout.sliced(axis, source)), layout.sliced(axis, slice(width)))
    return x


def padded(x: Array, spans: Sequence[Span], mode: Any, cval: Any, call: str) -> Array:
    """The image with the border that a window needs in order to give a result for each pixel.

    Pending work is computed straight into the middle of the larger array, and the margins are then copied in place.
    `pad` would store the image first, and copy all of it for each axis.
    """
    kinds = [PAD_MODES[one_of(PAD_MODES, name, call, "mode")] for name in per_axis(mode, len(spans), call, "mode")]
    borders = [(span, kind) for span, kind in zip(spans, kinds, strict=True) if span.size > 1]
    value = truncated(operand(cval), x.dtype) if "constant" in kinds else None
    if x.size < current_mode().eager_below or any(max(span.margins) >= x.shape[span.axis] for span in spans):
        for span, kind in borders:
            x = ops.pad(x, {span.axis: span.margins}, kind, **{"constant_values": value} if kind == "constant" else {})
        return x
    node = to_node(x)
    for span, _ in borders:
        node = _framed(node, span, nodes.number(0, x.dtype) if value is None else to_node(value))
    for span, kind in borders:
        node = node if kind == "constant" else _filled(node, span, kind)
    return from_node(node)
