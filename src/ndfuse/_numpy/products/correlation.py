"""The convolution of neural networks, for arrays with their channels first. The caller has checked the arguments.

Results have their channels last in memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, layout_of, to_node
from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.convolution import IMAGES, MAPS, Geometry, convolution
from ndfuse._numpy.elementwise.broadcasting import common_dtype

Padding = Sequence[tuple[int, int]]


def _filter_order(ndim: int) -> tuple[int, ...]:
    """The axes of filters of shape (outputs, inputs, *taps), as the primitive takes them."""
    return *range(2, ndim), 1, 0


def _channels_last(ndim: int) -> tuple[int, ...]:
    return 0, *range(2, ndim), 1


def _grouped(x: Array, order: Sequence[int], groups: int) -> Node:
    node = to_node(x, layout_of(x).permuted(order))
    return nodes.reshape(node, (*node.shape[:-1], groups, node.shape[-1] // groups))


def _applied(x: Array, weight: Array, groups: int, result: int, geometry: Geometry) -> Array:
    order, dtype = _channels_last(x.ndim), common_dtype((x, weight))
    data = nodes.cast(_grouped(x, order, groups), dtype)
    filters = nodes.cast(_grouped(weight, _filter_order(x.ndim), groups), dtype)
    first, second = (data, filters) if result == MAPS else (filters, data)
    found = convolution(first, second, result, geometry)
    return from_node(nodes.reshape(found, (*found.shape[:-2], groups * found.shape[-1])), order)


def correlate(
    x: Array, weight: Array, strides: Sequence[int], padding: Padding, dilations: Sequence[int], groups: int
) -> Array:
    """Images of shape (examples, inputs, *size) with filters of shape (outputs, inputs // groups, *taps)."""
    axes = zip(x.shape[2:], padding, weight.shape[2:], strides, dilations, strict=True)
    maps = tuple((n + sum(pads) - (taps - 1) * dilation - 1) // stride + 1 for n, pads, taps, stride, dilation in axes)
    before = tuple(pad for pad, _ in padding)
    return _applied(
        x, weight, groups, MAPS, Geometry(x.shape[2:], weight.shape[2:], maps, (*strides,), (*dilations,), before)
    )


def correlate_transposed(
    x: Array,
    weight: Array,
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
    groups: int,
    size: Sequence[int],
) -> Array:
    """The adjoint of `correlate` with the same filters, from its results to images of a size."""
    before = tuple(pad for pad, _ in padding)
    geometry = Geometry((*size,), weight.shape[2:], x.shape[2:], (*strides,), (*dilations,), before)
    return _applied(x, weight, groups, IMAGES, geometry)
