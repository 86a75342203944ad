"""The one way to apply a primitive, which is where transforms watch; and the nodes that have no inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import BOOL, CANONICAL, DType
from ndfuse._core.mode import Mode, changed_mode, current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir.node import ABSTRACT, Buffer, Node, apply_operation, apply_primitive
from ndfuse._ir.operation import Operation
from ndfuse._ir.primitive import Composite, Primitive
from ndfuse._ir.primitives.complex_parts import COMPLEX
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, INPUT, KEEP, PART, PLACEHOLDER
from ndfuse._ir.recorder import Equation
from ndfuse._ir.threads import JOINABLE, join

REWRITES: dict[Primitive, list[Callable[..., Any]]] = {}
_KEEPING = Operation(KEEP, (), (), BOOL, 0)
_new_equation = tuple.__new__


def report_unrepeatable(what: str) -> None:
    for recorder in current_mode().recorders:
        recorder.unrepeatable(what)


def report_change(*containers: Any) -> None:
    for recorder in current_mode().recorders:
        recorder.changing(containers)


def is_conditional() -> bool:
    """Whether what is bound now may never run, so that nothing should be evaluated unasked."""
    return True in [recorder.conditional for recorder in current_mode().recorders]


def has_joined_all(mode: Mode) -> bool:
    """Whether no other thread's transform may be following some of the values that this thread meets."""
    for recorder in tuple(JOINABLE):  # noqa: SIM110 (compiled, a loop is far quicker than a generator)
        if recorder.start not in mode.joined:
            return False
    return True


def bind(primitive: Primitive, inputs: tuple[Node, ...], *params: Any) -> Node:
    """The node for a primitive's result. The caller has checked the operands, and given them their dtypes."""
    if JOINABLE and not has_joined_all(current_mode()):
        join(inputs)
    if primitive in REWRITES:
        for rule in REWRITES[primitive]:
            simpler: Node | None = rule(*inputs, *params)
            if simpler is not None:
                return simpler
    node = apply_primitive(primitive, inputs, params)
    for recorder in current_mode().recorders:
        recorder.record(_new_equation(Equation, (primitive, inputs, params, (node,), False)))
    return node


def bind_several(primitive: Primitive, inputs: tuple[Node, ...], *params: Any) -> tuple[Node, ...]:
    """The nodes for a composite, or for a library call that returns a tuple and runs once for all of them."""
    if JOINABLE:
        join(inputs)
    for rule in REWRITES.get(primitive, ()):
        if (others := rule(*inputs, *params)) is not None:
            return others  # type: ignore[no-any-return]
    if isinstance(primitive, Composite):
        with changed_mode(recorders=()):
            parts = primitive.reference(*inputs, *params)
        outputs = tuple(Node(ALIAS, (x,), (), x.shape, x.dtype) for x in parts)
    else:
        specs: Any = primitive.infer(inputs, params)
        call = Node(primitive, inputs, params, (), BOOL)
        outputs = tuple(Node(PART, (call,), (number, *spec), *spec) for number, spec in enumerate(specs))
    for recorder in current_mode().recorders:
        recorder.record(Equation(primitive, inputs, params, outputs, several=True))
    return outputs


def constant(value: np.generic) -> Node:
    """A 0-d node whose value is a launch argument, so that other values reuse the plan and the kernel."""
    if isinstance(value, np.complexfloating):
        return bind(COMPLEX, (constant(value.real), constant(value.imag)))
    return Node(CONSTANT, (), (value,), (), CANONICAL[value.dtype])


def evaluated(data: Buffer, shape: Shape, dtype: DType, device: Device = CPU) -> Node:
    node = Node(INPUT, (), (), shape, dtype, device)
    node.data = data
    return node


def placeholder(shape: Shape, dtype: DType) -> Node:
    """It is on the default device, which a transform takes from its arguments."""
    node = Node(PLACEHOLDER, (), (), shape, dtype, current_mode().device)
    node.depth = ABSTRACT
    return node


def keeper(nodes: Sequence[Node]) -> Node:
    """While the result lives, these nodes can be read later, although no array holds them."""
    return apply_operation(_KEEPING, tuple(nodes), ())
