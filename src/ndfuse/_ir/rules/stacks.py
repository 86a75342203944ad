"""Batching rules that several primitives share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._ir.bind import bind
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import PRIMITIVES, Library, Primitive, Spec, Typed

BatchRule = Callable[..., Node]


def with_leading_axis(name: str) -> BatchRule:
    """The rule of a primitive that works on the last axes, and takes any others that all its operands have."""
    return lambda inputs, batched, size, *params: bind(PRIMITIVES[name], nodes.stacked(inputs, batched, size), *params)


def with_next_axis(name: str) -> BatchRule:
    """The rule of a primitive whose first parameter is the axis that it works along."""
    rule = with_leading_axis(name)
    return lambda inputs, batched, size, axis, *params: rule(inputs, batched, size, axis + 1, *params)


def repeated(layout: Layout, size: int, stride: int) -> Layout:
    """The same view of each base in a batch, where those are `stride` elements apart."""
    return Layout((size, *layout.shape), (stride, *layout.strides), layout.offset)


def looped(name: str) -> BatchRule:
    """The rule of a library call that has no batched form."""

    def rule(inputs: Sequence[Node], batched: Sequence[bool], size: int, *params: Any) -> Node:
        return bind(LOOPED, nodes.stacked(inputs, batched, size), PRIMITIVES[name], params)

    return rule


def _looped_reference(*arguments: Any) -> HostArray:
    *operands, primitive, params = arguments
    return np.stack([primitive.reference(*example, *params) for example in zip(*operands, strict=True)])


def _looped_spec(*arguments: Any) -> tuple[Shape, DType]:
    operands: Sequence[Typed] = arguments[:-2]
    primitive: Primitive = arguments[-2]
    shape, dtype = primitive.infer([Spec(x.shape[1:], x.dtype) for x in operands], arguments[-1])
    return (operands[0].shape[0], *shape), dtype


# Another library call, once for each item along the first axis. The parameters are that primitive and its own.
LOOPED = Library("looped", _looped_reference, _looped_spec, batch=looped("looped"))
