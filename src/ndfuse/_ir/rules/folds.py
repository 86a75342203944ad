"""Derivatives of reductions, scans and scatters, which fold many elements with an elementwise combiner."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ndfuse._core.dtypes import BOOL, INT64, HostArray, compute_dtype
from ndfuse._core.layout import Layout, contiguous, inverse_order
from ndfuse._ir.bind import bind
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise, Library
from ndfuse._ir.primitives.arithmetic import ADD, FMAX, FMIN, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT
from ndfuse._ir.rules import chain
from ndfuse._ir.rules.stacks import with_leading_axis

Tangents = Sequence[Node | None]
_EXTREMES = (MAXIMUM, MINIMUM, FMAX, FMIN)


def _wide(x: Node) -> Node:
    return nodes.cast(x, compute_dtype(x.dtype))


def _previous(x: Node, axis: int, fill: Any, distance: int = 1) -> Node:
    """Each element's predecessor along an axis."""
    start = nodes.full((*x.shape[:axis], distance, *x.shape[axis + 1 :]), fill, x.dtype)
    return nodes.concat([start, nodes.section(x, axis, 0, x.shape[axis] - distance)], axis)


# Reductions


def _spread(x: Node, like: Node, axes: Sequence[int]) -> Node:
    """A reduction's result, repeated along the axes that it lost."""
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(like.shape))
    return nodes.view(x, contiguous(kept).broadcast(like.shape))


def products_of_others(x: Node, axes: Sequence[int]) -> Node:
    """For each element, the product of the rest along some axes. Nothing is divided, so zeros are no special case."""
    order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
    moved, last = nodes.permute(x, order), len(order) - len(axes)
    lines = nodes.reshape(moved, (*moved.shape[:last], prod(moved.shape[last:])))
    before, after = (nodes.scan(_previous(each, last, 1), MULTIPLY, last) for each in (lines, nodes.flip(lines, last)))
    return nodes.permute(nodes.reshape(before * nodes.flip(after, last), moved.shape), inverse_order(order))


def _weighted(amount: Node, out: Node, x: Node, combiner: Elementwise, axes: Sequence[int]) -> Node:
    """Times the derivative of a reduction by each element. Equal extremes share evenly."""
    if combiner is ADD:
        return amount
    if combiner is MULTIPLY:
        return nodes.scale(amount, products_of_others(x, axes))
    taken = nodes.equal(x, _spread(out, x, axes))
    return nodes.where(taken, amount / _spread(nodes.sum(nodes.cast(taken, x.dtype), axes), x, axes), 0)


def reduce_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node], combiner: Any, axes: Sequence[int]) -> Node:
    return nodes.sum(_weighted(tangents[0], out, inputs[0], combiner, axes), axes)


def reduce_vjp(
    out: Node, inputs: Sequence[Node], cotangent: Node, wanted: Any, combiner: Elementwise, axes: Sequence[int]
) -> list[Node]:
    return [_weighted(_spread(cotangent, inputs[0], axes), out, inputs[0], combiner, axes)]


# Scans


def _recurrence(factors: Node, terms: Node, axis: int) -> Node:
    """`y[i] = factors[i] * y[i - 1] + terms[i]`, in steps that each double the reach."""
    distance = 1
    while distance < terms.shape[axis]:
        terms = terms + nodes.scale(_previous(terms, axis, 0, distance), factors)
        factors = nodes.scale(_previous(factors, axis, 0, distance), factors)
        distance *= 2
    return terms


def _partial(combiner: Elementwise, k: int, out: Node, left: Node, right: Node) -> Node:
    assert combiner.derivatives is not None
    found = chain.times(nodes.full(out.shape, 1, out.dtype), combiner.derivatives[k], out, (left, right))
    return found or nodes.full(out.shape, 0, out.dtype)


def scan_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node], combiner: Elementwise, axis: int) -> Node:
    if combiner is ADD:
        return nodes.scan(tangents[0], ADD, axis)
    step = _wide(out), _previous(_wide(out), axis, 1), _wide(inputs[0])
    tangent, length = _wide(tangents[0]), out.shape[axis]
    later = nodes.section(nodes.scale(tangent, _partial(combiner, 1, *step)), axis, 1, length)
    terms = nodes.concat([nodes.section(tangent, axis, 0, 1), later], axis)
    return nodes.cast(_recurrence(_partial(combiner, 0, *step), terms, axis), out.dtype)


def scan_transpose(cotangent: Node, inputs: Sequence[Node], k: int, combiner: Elementwise, axis: int) -> Any:
    if combiner is not ADD:
        return NotImplemented
    return nodes.cast(nodes.flip(nodes.scan(nodes.flip(_wide(cotangent), axis), ADD, axis), axis), cotangent.dtype)


def _segment_scan_reference(seeds: HostArray, values: HostArray, starts: HostArray, combiner: Elementwise) -> HostArray:
    results, operands = np.ravel(combiner.reference(seeds, values)), np.ravel(values)
    continues = np.append(~np.ravel(starts), False)
    places = np.flatnonzero(starts)
    while (places := places[continues[places + 1]] + 1).size:
        results[places] = combiner.reference(results[places - 1], operands[places])
    return results.reshape(values.shape)


def _segment_scan_jvp(out: Node, inputs: Sequence[Node], tangents: Tangents, combiner: Elementwise) -> Node | None:
    (seeds, values, starts), (of_seeds, of_values, _), last = inputs, tangents, len(out.shape) - 1
    step = out, nodes.where(starts, seeds, _previous(out, last, 1)), values
    by_left, by_right = (_partial(combiner, k, *step) for k in (0, 1))
    terms = chain.total(
        of_seeds and nodes.where(starts, nodes.scale(of_seeds, by_left), 0),
        of_values and nodes.scale(of_values, by_right),
    )
    return terms and _recurrence(nodes.where(starts, 0, by_left), terms, last)


# The running fold of the values along the last axis. It begins anew from the seed wherever `starts` holds, as it does
# for the first element. These are the values that a scatter passes through.
SEGMENT_SCAN = Library(
    "segment_scan",
    _segment_scan_reference,
    lambda seeds, values, starts, combiner: (values.shape, values.dtype),
    jvp=_segment_scan_jvp,
    batch=with_leading_axis("segment_scan"),
)


# Scatters


def gather_transpose(cotangent: Node, inputs: Sequence[Node], k: int, layout: Layout) -> Node:
    (base, offsets), amounts = inputs, _wide(cotangent)
    return nodes.cast(
        nodes.scatter(nodes.full(base.shape, 0, amounts.dtype), amounts, offsets, layout, ADD), base.dtype
    )


def scatter_transpose(
    cotangent: Node, inputs: Sequence[Node], k: int, layout: Layout, combiner: Elementwise | None
) -> Any:
    base, _, offsets = inputs
    if combiner not in (None, ADD, SUBTRACT):
        return NotImplemented
    if k == 0:
        return cotangent if combiner else nodes.scatter(cotangent, nodes.number(0, base.dtype), offsets, layout)
    read = nodes.gather(cotangent, offsets, layout)
    if combiner:
        return read if combiner is ADD else -read
    turns = nodes.iota(layout.shape)
    last_turns = nodes.scatter(nodes.full(base.shape, 0, INT64), turns, offsets, layout)
    return nodes.where(nodes.equal(nodes.gather(last_turns, offsets, layout), turns), read, 0)


def scatter_jvp(
    out: Node, inputs: Sequence[Node], tangents: Tangents, layout: Layout, combiner: Elementwise | None
) -> Node:
    base, value, offsets = inputs
    of_base, of_value = (t or nodes.full(x.shape, 0, x.dtype) for t, x in zip(tangents[:2], inputs, strict=False))
    if combiner is None or combiner in (ADD, SUBTRACT):
        return nodes.scatter(of_base, of_value, offsets, layout, combiner)
    if combiner in _EXTREMES:
        kept, taken = nodes.equal(base, out), nodes.equal(value, nodes.gather(out, offsets, layout))
        wide = compute_dtype(out.dtype)
        ties = nodes.scatter(nodes.cast(kept, wide), nodes.cast(taken, wide), offsets, layout, ADD)
        amounts = _wide(nodes.where(kept, of_base, 0)), _wide(nodes.where(taken, of_value, 0))
        return nodes.cast(nodes.scale(nodes.scatter(*amounts, offsets, layout, ADD), 1 / ties), out.dtype)
    return _ordered_scatter_jvp(inputs, of_base, of_value, layout, combiner)


def _ordered_scatter_jvp(
    inputs: Sequence[Node], of_base: Node, of_value: Node, layout: Layout, combiner: Elementwise
) -> Node:
    """Sorted by position, the writes to each element are one segment of a scan."""
    base, value, offsets = inputs
    flat = Layout((layout.size,), (0,))
    positions = nodes.reshape(nodes.view(nodes.iota(base.shape), layout) + offsets, flat.shape)
    order = nodes.argsort(positions)
    positions = nodes.gather(positions, order, flat)
    starts = nodes.cast(positions - _previous(positions, 0, -1), BOOL)
    operands = nodes.gather(base, positions, flat), nodes.gather(value, order, flat), starts
    tangents = nodes.gather(of_base, positions, flat), nodes.gather(of_value, order, flat), None
    running = _segment_scan_jvp(bind(SEGMENT_SCAN, operands, combiner), operands, tangents, combiner)
    assert running is not None
    return nodes.scatter(of_base, running, positions, flat)
