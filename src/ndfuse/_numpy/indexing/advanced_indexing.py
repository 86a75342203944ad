"""Reads and writes at the positions that integer arrays and masks name: a gather or a scatter on the base."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import (
    WRITING,
    base_node,
    from_host,
    from_node,
    host_of,
    is_abstract,
    layout_of,
    meet,
    peek,
    to_node,
    with_layout,
)
from ndfuse._array.demands import evaluate_arrays, require
from ndfuse._array.gate import is_small
from ndfuse._array.writing import replace_base, writable_host
from ndfuse._core import shapes
from ndfuse._core.dtypes import BOOL, INT64, UINT64
from ndfuse._core.errors import IndexingError, ShapeError
from ndfuse._core.layout import Layout, contiguous, inverse_order
from ndfuse._core.mode import current_mode, silently
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.indirect import GATHER, SCATTER
from ndfuse._ir.threads import JOINABLE
from ndfuse._numpy.creation.conversion import astype
from ndfuse._numpy.indexing.keys import ArrayIndex, Key, out_of_bounds, parse
from ndfuse._numpy.indexing.searches import KERNEL_FROM, positions_of, range_of

# A scatter whose values read its own base must copy the base. Below this share of it, storing the values is cheaper.
_SMALL_SHARE = 1 / 4


class Selection(NamedTuple):
    """The elements `layout[indices]`, where the indices are in range and broadcast to `picks`.

    In the result, the axes of `picks` come after `place` of the layout's remaining axes.
    """

    layout: Layout
    indices: list[Array]
    picks: Shape
    place: int
    wraps: bool  # whether an index may count from the end

    @property
    def region(self) -> Layout:
        """Where the result's elements would lie if every index were 0."""
        shape, strides = self.layout.shape[len(self.indices) :], self.layout.strides[len(self.indices) :]
        return Layout(self.picks + shape, (0,) * len(self.picks) + strides, self.layout.offset).permuted(self.order)

    @property
    def order(self) -> list[int]:
        """The result's axes, numbered as they are with those of `picks` in front."""
        count = len(self.picks)
        others = range(count, count + len(self.layout.shape) - len(self.indices))
        return [*others[: self.place], *range(count), *others[self.place :]]


def coordinates(positions: Array, shape: Shape) -> list[Array]:
    """The coordinates of flat positions that are inside a shape."""
    found = []
    for extent in shape[:0:-1]:
        quotient = positions // max(extent, 1)
        found.append(positions - quotient * extent)
        positions = quotient
    return [positions, *reversed(found)]


def _check_bounds(indexes: Sequence[ArrayIndex], shape: Shape) -> bool:
    """Raise if an index is out of range, and say whether any may be negative."""
    # Bytes cannot miss a table of 256 entries.
    indexes = [x for x in indexes if x.array.dtype.kind != "u" or 256**x.array.dtype.itemsize > shape[x.axes[0]]]
    if not indexes:
        return False
    lengths = [shape[index.axes[0]] for index in indexes]
    arrays = [astype(x, INT64) if x.dtype == UINT64 else x for x, *_ in indexes]

    def culprit() -> str:
        found = (
            out_of_bounds(position, index.source_axis, length)
            for index, length in zip(indexes, lengths, strict=True)
            for values in [np.ravel(peek(index.array)).astype(INT64)]
            for position in values[(values < -length) | (values >= length)]
        )
        return str(next(found))

    if not all(recorder.is_dynamic for recorder in current_mode().recorders) or any(map(is_abstract, arrays)):
        # What is recorded must hold for other values too.
        wide = (astype(x, INT64, copy=False) for x in arrays)
        outside = reduce(operator.or_, (((x < -n) | (x >= n)).any() for x, n in zip(wide, lengths, strict=True)))
        require(~outside, IndexingError, f"an index is out of bounds for axes with sizes {lengths}", culprit)
        return True
    evaluate_arrays([x for x in arrays if x.size < KERNEL_FROM])  # together, since they often share their work
    ranges = list(map(range_of, arrays))
    if any(low < -n or high >= n for (low, high), n in zip(ranges, lengths, strict=True)):
        raise IndexingError(culprit())
    return any(low < 0 for low, _ in ranges)


def locate(key: Key, *, trusted: bool = False) -> Selection:
    """Search a key's masks, and check its integer arrays unless they are `trusted` to be in range."""
    indices: list[Array] = []
    parts: list[Layout] = []
    for array, axes, _ in key.arrays:
        part = key.layout.permuted(axes)
        if array.dtype == BOOL:
            part = part.reshaped((part.size,)) or part
            indices += coordinates(positions_of(array), part.shape)
        else:
            indices.append(array)
        parts.append(part)
    try:
        picks = shapes.broadcast([index.shape for index in indices], "indexing")
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    # If nothing is picked, NumPy checks only the 0-d indices.
    integers = [x for x in key.arrays if x.array.dtype != BOOL and (0 not in picks or not x.array.shape)]
    wraps = bool(integers) and (trusted or _check_bounds(integers, key.layout.shape))
    parts.append(key.layout.permuted(key.sliced_axes))
    shape = tuple(n for part in parts for n in part.shape)
    strides = tuple(stride for part in parts for stride in part.strides)
    return Selection(Layout(shape, strides, key.layout.offset), indices, picks, key.place, wraps)


def _offsets(selection: Selection) -> Node:
    """How far each element is from its place in `selection.region`."""
    layout, terms = selection.layout, []
    for index, length, stride in zip(selection.indices, layout.shape, layout.strides, strict=False):
        term = nodes.cast(to_node(index), INT64)
        if selection.wraps and (index.dtype.kind == "i" or index.dtype == UINT64):
            term = nodes.where(nodes.less(term, 0), term + length, term)
        terms.append(nodes.broadcast(term if stride == 1 else term * stride, selection.picks))
    shape = selection.picks + layout.shape[len(terms) :]
    repeated = contiguous(selection.picks + (1,) * (len(layout.shape) - len(terms))).broadcast(shape)
    return nodes.view(reduce(operator.add, terms), repeated.permuted(selection.order))


def gather(x: Array, selection: Selection, *, scalar: bool = True) -> Array:
    """A new array of the selected elements."""
    if JOINABLE:
        meet(x)
    region = selection.region
    if not region.size:
        return from_node(nodes.full(region.shape, 0, x.dtype))
    if is_small(region.size):
        found = host_of(with_layout(x, selection.layout))[(*map(host_of, selection.indices), ...)]
        found = found.transpose(selection.order).copy()
        return from_host(found[()] if scalar else found)
    with WRITING:
        gathered = bind(GATHER, (base_node(x), _offsets(selection)), region)
    return from_node(gathered, scalar=scalar)


def scatter(x: Array, selection: Selection, value: Array, combiner: Elementwise | None = None) -> None:
    """Write a value that broadcasts to the selection, one element after another, with any cast."""
    if JOINABLE:
        meet(x, value)
    region = selection.region
    if not region.size:
        return
    value = astype(value, x.dtype, copy=False)
    if is_small(region.size):
        source = np.broadcast_to(host_of(value), region.shape).transpose(inverse_order(selection.order))
        indices = tuple(map(host_of, selection.indices))
        store = operator.setitem if combiner is None else combiner.reference.at  # type: ignore[attr-defined]
        with WRITING:
            silently(store, writable_host(with_layout(x, selection.layout)), indices, source)
        return
    if value.shape and region.size < _SMALL_SHARE * x.size:
        evaluate_arrays([value])
    values = to_node(value, layout_of(value).broadcast(region.shape))
    with WRITING:
        replace_base(x, bind(SCATTER, (base_node(x), values, _offsets(selection)), region, combiner))


def take_found(x: Array, key: Any) -> Array:
    """`x[key]`, for integer arrays that we computed to be in range. Nothing is checked, so nothing is evaluated."""
    parsed = parse(layout_of(x), key)  # which takes an evaluated scalar for a plain integer
    return gather(x, locate(parsed, trusted=True)) if parsed.arrays else astype(x[key], x.dtype)
