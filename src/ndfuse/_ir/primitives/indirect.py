"""Reads and writes at positions of a flattened base.

Element `i` of the region is at `layout`'s position for `i`, plus `offsets[i]` where there are offsets.
Offsets and values have the layout's shape. Kernels clamp the offsets, so no value takes them out of the base.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ndfuse._core.dtypes import INT64, DType, HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise, Structural, Typed
from ndfuse._ir.rules import folds
from ndfuse._ir.rules.stacks import BatchRule, repeated, with_leading_axis


def _positions(offsets: HostArray, layout: Layout) -> HostArray:
    positions = offsets + layout.offset if layout.offset else offsets
    for axis, stride in enumerate(layout.strides) if any(layout.strides) else ():
        if stride:
            steps = np.arange(0, layout.shape[axis] * stride, stride)
            positions = positions + steps.reshape((-1,) + (1,) * (len(layout.shape) - 1 - axis))
    return positions


def _gather_reference(base: HostArray, offsets: HostArray, layout: Layout) -> HostArray:
    flat, (shape, strides, start) = base.ravel(), layout
    if len(shape) > 1 and strides[-1] == 1 and not offsets.strides[-1] and not any(strides[:-1]):
        # Whole rows are copied at once, out of a view that has a row at every position.
        rows = np.ndarray((flat.size - shape[-1] + 1, shape[-1]), flat.dtype, flat, 0, flat.strides * 2)
        with suppress(IndexError):
            return rows[offsets[..., 0] + start if start else offsets[..., 0]]
    return flat.take(_positions(offsets, layout), mode="clip")


def _update_reference(base: HostArray, value: HostArray, layout: Layout) -> HostArray:
    result = np.array(base, order="C")
    layout.over(result)[...] = value
    return result


def _scatter_reference(
    base: HostArray, value: HostArray, offsets: HostArray, layout: Layout, combiner: Elementwise | None
) -> HostArray:
    result = np.array(base, order="C")
    positions, values = _positions(offsets, layout).ravel(), value.ravel()
    if combiner is None:
        result.reshape(-1)[positions] = values
    else:
        ufunc: Any = combiner.reference
        ufunc.at(result.reshape(-1), positions, values)
    return result


def _like_base(base: Typed, *rest: Any) -> tuple[Shape, DType]:
    return base.shape, base.dtype


def _gather_batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, layout: Layout) -> Node:
    base, offsets = inputs
    return nodes.gather(base, offsets, repeated(layout, size, base.size // size if batched[0] else 0))


def _update_transpose(cotangent: Node, inputs: Sequence[Node], k: int, layout: Layout) -> Any:
    if layout.may_overlap:
        return folds.scatter_transpose(cotangent, (*inputs, nodes.number(0, INT64)), k, layout, None)
    return nodes.view(cotangent, layout) if k else nodes.update(cotangent, nodes.number(0, cotangent.dtype), layout)


def batch_write(name: str) -> BatchRule:
    """The batching rule of a primitive that writes to a region of its first operand."""
    rule = with_leading_axis(name)

    def batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, layout: Layout, *params: Any) -> Node:
        stride = inputs[0].size // size if batched[0] else inputs[0].size
        return rule(inputs, batched, size, repeated(layout, size, stride), *params)

    return batch


GATHER = Structural(
    "gather",
    _gather_reference,
    lambda base, offsets, layout: (layout.shape, base.dtype),
    cost=6,
    transpose=folds.gather_transpose,
    linear=lambda k: k == 0,
    batch=_gather_batch,
)

# The base with a region replaced.
UPDATE = Structural("update", _update_reference, _like_base, transpose=_update_transpose, batch=batch_write("update"))

# The base after writing the values one by one in C order, each combined with what is there if there is a combiner.
SCATTER = Structural(
    "scatter",
    _scatter_reference,
    _like_base,
    jvp=folds.scatter_jvp,
    transpose=folds.scatter_transpose,
    batch=batch_write("scatter"),
)
