"""The transpose of a view, as views, padding and sums, all of which fuse with what is around them."""

from __future__ import annotations

from ndfuse._core.layout import AxisMap, Layout, axis_map, contiguous
from ndfuse._core.shapes import Shape
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node


def sum_into_base(x: Node, layout: Layout, base: Shape) -> Node:
    """An array of the base's shape, in which each element is the sum of those of `x` that the layout puts there."""
    whole = contiguous(base)
    if layout.size != whole.size or layout != contiguous(layout.shape):
        x, layout = _in_memory_order(x, layout)
    if layout.size == whole.size and layout.is_contiguous:
        return nodes.reshape(x, base)
    shape, rows = base, axis_map(layout, base)
    if rows is None or not _has_axes_in_order(rows, len(layout.shape)):
        shape, rows = (whole.size,), ((layout.offset, tuple(enumerate(layout.strides))),)
    if (box := _dense_box(rows, layout.shape)) is not None:
        x = nodes.reshape(x, box)
    for axis, (_, steps) in enumerate(rows if box is None else ()):
        # The view's axes that run along this one of the base become one line, from the innermost outwards.
        line = axis + len(steps)
        x = nodes.reshape(x, (*x.shape[:line], 1, *x.shape[line:]))
        for place, (_, step) in reversed(list(enumerate(steps, axis))):
            x = _joined(x, place, step)
    return nodes.reshape(nodes.embed(x, shape, [start for start, _ in rows]), base)


def _in_memory_order(x: Node, layout: Layout) -> tuple[Node, Layout]:
    """The same sums, from a layout whose strides are positive and descend, with no axis of length 1."""
    repeats = [axis for axis, n in enumerate(layout.shape) if n > 1 and not layout.strides[axis]]
    if repeats:
        x, layout = nodes.sum(x, repeats), layout.permuted([a for a in range(len(x.shape)) if a not in repeats])
    source = contiguous(x.shape)
    for axis, stride in enumerate(layout.strides):
        if stride < 0:
            source, layout = (each.sliced(axis, slice(None, None, -1)) for each in (source, layout))
    order = sorted((axis for axis, n in enumerate(x.shape) if n > 1), key=lambda axis: -layout.strides[axis])
    return nodes.view(x, source.permuted(order)), layout.permuted(order)


def _dense_box(rows: AxisMap, shape: Shape) -> Shape | None:
    """The lengths of the block of the base that a view fills, unless it leaves gaps or overlaps itself."""
    lengths = []
    for _, steps in rows:
        length = 1
        for axis, step in reversed(steps):
            if step != length:
                return None
            length *= shape[axis]
        lengths.append(length)
    return tuple(lengths)


def _has_axes_in_order(rows: AxisMap, count: int) -> bool:
    """Whether each of a view's axes runs along just one of the base's, as those of a diagonal do not."""
    return [axis for _, steps in rows for axis, _ in steps] == list(range(count))


def _joined(x: Node, axis: int, step: int) -> Node:
    """Lay the lines along `axis + 1` on one line, each `step` further on than the last, adding where they overlap."""
    before, (count, length), after = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
    blocks = -(-length // step)
    x = nodes.embed(x, (*before, count, blocks * step, *after), [0] * len(x.shape))
    if blocks > 1:
        x = _antidiagonal_sums(nodes.reshape(x, (*before, count, blocks, step, *after)), axis)
    x = nodes.reshape(x, (*before, (count + blocks - 1) * step, *after))
    return nodes.section(x, axis, 0, (count - 1) * step + length)


def _antidiagonal_sums(x: Node, axis: int) -> Node:
    """Element `k` along one axis is the sum of `x[i, j]` along `axis` and the next, over `i + j == k`."""
    long, short = (axis, axis + 1) if x.shape[axis] >= x.shape[axis + 1] else (axis + 1, axis)
    margin, shape = x.shape[short] - 1, list(x.shape)
    shape[long] += 2 * margin
    padded = nodes.embed(x, tuple(shape), [margin * (a == long) for a in range(len(shape))])
    strides = list(contiguous(padded.shape).strides)
    shape[long] -= margin
    strides[short] -= strides[long]
    return nodes.sum(nodes.view(padded, Layout(tuple(shape), tuple(strides), margin * strides[long])), [short])
