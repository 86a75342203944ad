"""Between the nodes of several primitives, and the one node of a remembered call that stands for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse._core import intrinsics
from ndfuse._core.mode import current_mode, silently
from ndfuse._ir.bind import bind
from ndfuse._ir.function import Function, Tracer
from ndfuse._ir.node import Node, apply_operation, pending_ancestors
from ndfuse._ir.operation import CALL, Operation, call_operation
from ndfuse._ir.primitive import Elementwise, Primitive
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, PLACEHOLDER, STOP_GRADIENT
from ndfuse._ir.recorder import Equation

_new_equation = tuple.__new__


def condense(
    result: Node, numbers: Sequence[Node], equations: Sequence[Equation]
) -> tuple[Operation, list[Node], list[Node]] | None:
    """The operation that gives a node, with the placeholders that are its inputs and the nodes that are its numbers.

    Those are the constants, and the placeholders among `numbers`. It is None if the node also reads stored data.
    `equations` are what a transform would have been told.
    """
    members = pending_ancestors((result,))
    if any(x.data is not None for node in members for x in node.inputs):
        return None
    constants = [x for x in members if x.primitive is CONSTANT or x in numbers]
    inputs = [x for x in members if x.primitive is PLACEHOLDER and x not in numbers]
    applied = [x for x in members if x.primitive is not CONSTANT and x.primitive is not PLACEHOLDER]
    if not applied:
        return None
    if all(map(is_replayable, equations)):
        return as_call(applied, inputs, constants, ()), inputs, constants
    function, read = whole_function(equations, (result,))
    constants += [x for x in read if (x.primitive is CONSTANT or x in numbers) and x not in constants]
    variables = [*inputs, *constants]
    if not set(read).issubset(variables):
        return None
    return as_call(applied, inputs, constants, (function, tuple(map(variables.index, read)))), inputs, constants


def whole_function(equations: Sequence[Equation], results: Sequence[Node]) -> tuple[Function, list[Node]]:
    """A call as a transform sees it, and the nodes that are its arguments."""
    tracer = Tracer((), everything=True)
    for equation in equations:
        tracer.record(equation)
    function, read = tracer.function(results)
    if has_user_rules(CALL, (function,)):
        raise LookupError("a user's rule cannot be remembered")
    return function, read


def as_call(steps: list[Node], inputs: list[Node], numbers: list[Node], params: tuple[Any, ...]) -> Operation:
    variables = {x: k for k, x in enumerate([*inputs, *numbers, *steps])}
    numbered = tuple([(node.find_operation(), tuple([variables[x] for x in node.inputs])) for node in steps])
    return call_operation(tuple([x.dtype for x in numbers]), numbered, params)


def has_user_rules(primitive: Primitive, params: tuple[Any, ...]) -> bool:
    steps = [step for x in params if isinstance(x, Function) for step in x.steps]
    return primitive.has_user_rules or any(has_user_rules(step.primitive, step.params) for step in steps)


def number_node(value: Any, dtype: Any) -> Node:
    return Node(CONSTANT, (), (value if type(value) is dtype.type else silently(dtype.type, value),), (), dtype)


def _variables(operation: Operation, inputs: tuple[Node, ...], numbers: tuple[Any, ...]) -> list[Node]:
    variables = list(inputs)
    for k in range(len(numbers)):
        variables.append(number_node(numbers[k], operation.numbers[k]))
    return variables


def apply_call(operation: Operation, inputs: tuple[Node, ...], numbers: tuple[Any, ...]) -> Node:
    """The result of a call. It is one node, unless a transform needs its steps for the rules of their primitives."""
    recorders = current_mode().recorders
    if not recorders:
        return apply_operation(operation, inputs, numbers)
    node: Node | None = recorders[0].called(operation, inputs, numbers) if len(recorders) == 1 else None
    return apply_steps(operation, _variables(operation, inputs, numbers)) if node is None else node


def apply_steps(operation: Operation, variables: list[Node]) -> Node:
    """`variables` starts as the nodes of the call's inputs and numbers."""
    if operation.params:
        function, places = operation.params
        return function(*[variables[k] for k in places])[0]  # type: ignore[no-any-return]
    for step, operands in operation.steps:
        variables.append(apply_step(step, tuple([variables[k] for k in operands])))
    return variables[-1]


def apply_step(step: Operation, inputs: tuple[Node, ...]) -> Node:
    node = apply_operation(step, inputs, step.params)
    if step.primitive is not ALIAS:
        equation = intrinsics.untracked(_new_equation(Equation, (step.primitive, inputs, step.params, (node,), False)))
        for recorder in current_mode().recorders:
            recorder.record(equation)
    return node


def is_replayable(equation: Equation) -> bool:
    """Whether `apply_step` does for a tape what an equation did. It tells of no alias, and so stops a gradient."""
    return equation.primitive is STOP_GRADIENT or not (equation.several or equation.primitive is ALIAS)


def expand(call: Node) -> list[Any]:
    """Make the node of a call that of its last step. Gives the nodes of all its steps, that one last."""
    operation = call.operation
    if call.primitive is not CALL or operation is None:
        return [call]
    variables = _variables(operation, call.inputs, call.params)
    first = len(variables)
    for step, operands in operation.steps:
        node = apply_operation(step, tuple([variables[k] for k in operands]), step.params)
        # Serial numbers order the graph, so the steps take places just before the call's.
        node.serial = call.serial - 1 + (len(variables) - first + 1) / operation.length
        node.computed = call.computed
        variables.append(node)
    call.become(node)
    variables[-1] = call
    return variables[first:]


def primitives_of(node: Node) -> list[Primitive]:
    return [step.primitive for step, _ in node.find_operation().steps] or [node.primitive]


def is_elementwise_work(node: Node) -> bool:
    """Whether a kernel that reads a node could compute it on the way, and so spare its memory."""
    while node.primitive is ALIAS and node.inputs:  # as a traced argument is
        node = node.inputs[0]
    return node.data is None and isinstance(primitives_of(node)[-1], Elementwise)


def bind_again(node: Node, inputs: tuple[Node, ...]) -> Node:
    """What a node does, done to other inputs."""
    if node.primitive is not CALL:
        return bind(node.primitive, inputs, *node.params)
    variables = _variables(node.find_operation(), inputs, node.params)
    for step, operands in node.find_operation().steps:
        variables.append(bind(step.primitive, tuple([variables[k] for k in operands]), *step.params))
    return variables[-1]
