"""The one way to apply a primitive, and the two kinds of node that have no inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import BOOL, CANONICAL, DType
from ndfuse._core.shapes import Shape
from ndfuse._graph.node import Buffer, Node
from ndfuse._graph.primitive import Library, Primitive
from ndfuse._graph.primitives.complex_parts import COMPLEX
from ndfuse._graph.primitives.sources import CONSTANT, INPUT, PART

REWRITES: dict[Primitive, list[Callable[..., Node | None]]] = {}


def bind(primitive: Primitive, inputs: tuple[Node, ...], *params: Any) -> Node:
    """The node for a primitive's result. The caller has checked the operands, and given them their dtypes."""
    for rule in REWRITES.get(primitive, ()):
        simpler = rule(*inputs, *params)
        if simpler is not None:
            return simpler
    shape, dtype = primitive.infer(inputs, params)
    return Node(primitive, inputs, params, shape, dtype)


def bind_several(primitive: Library, inputs: tuple[Node, ...], *params: Any) -> tuple[Node, ...]:
    """The nodes for the results of a library call that returns a tuple. The call runs once for all of them."""
    specs: Any = primitive.infer(inputs, params)
    call = Node(primitive, inputs, params, (), BOOL)
    return tuple(bind(PART, (call,), number, *spec) for number, spec in enumerate(specs))


def constant(value: np.generic) -> Node:
    """A 0-d node whose value is a launch argument, so that other values reuse the plan and the kernel."""
    if isinstance(value, np.complexfloating):
        return bind(COMPLEX, (constant(value.real), constant(value.imag)))
    return Node(CONSTANT, (), (value,), (), CANONICAL[value.dtype])


def evaluated(data: Buffer, shape: Shape, dtype: DType, device: Device = CPU) -> Node:
    node = Node(INPUT, (), (), shape, dtype, device)
    node.data = data
    return node
