"""Remembered backward steps. The rules of an operation run once, on placeholders, and each cotangent becomes a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndfuse._core.mode import recording_all
from ndfuse._ir.bind import placeholder
from ndfuse._ir.node import Node
from ndfuse._ir.operation import Operation
from ndfuse._ir.primitive import Elementwise, Movement
from ndfuse._ir.primitives.contraction import MATMUL, is_turned
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.reduction import REDUCE
from ndfuse._ir.primitives.sources import CONSTANT
from ndfuse._ir.recorder import Equation, Recorder
from ndfuse._ir.steps import apply_call, apply_steps, condense, is_replayable

# Before a step is learnt. The layers of a network repeat a few times, with lengths that may never come again.
SIGHTINGS = 8

Rules = Callable[[Equation, Sequence[Node | None], Sequence[bool]], Sequence[Node | None]]


class _Pullback:
    """One operand's cotangent: the `operation` on the variables at `places`, or with none, the first of those.

    The variables are the operands, the result and its cotangent.
    """

    __slots__ = ("is_view", "numbers", "operation", "places")

    def __init__(self, operation: Operation | None, places: list[int], numbers: tuple[Any, ...]) -> None:
        self.operation, self.places, self.numbers = operation, places, numbers
        self.is_view = operation is not None and operation.steps[-1][0].primitive is VIEW

    def apply(self, variables: tuple[Node, ...]) -> Node:
        if self.operation is None:
            return variables[self.places[0]]
        inputs = tuple([variables[k] for k in self.places])
        if self.is_view:  # as a call it would be stored
            return apply_steps(self.operation, inputs, self.numbers)
        return apply_call(self.operation, inputs, self.numbers)


def recall_pullback(equation: Equation, cotangent: Node, wanted: list[bool], rules: Rules) -> list[Node | None] | None:
    """The cotangents that the rules would give, or None if they must run."""
    primitive, inputs, _, outputs, _ = equation
    result = outputs[0]
    if primitive is MATMUL:
        if (wanted[0] and is_turned(inputs[0])) or (wanted[1] and is_turned(inputs[1])):
            return None
    elif type(primitive) is not Elementwise and type(primitive) is not Movement and primitive is not REDUCE:
        return None  # the rules of others may read values, or be a user's
    operation = result.find_operation() if result.inputs is inputs else result.operation
    # A tape may be told of an equation that is not how its result is computed.
    if operation is None or operation.primitive is not primitive or _is_number(cotangent):
        return None
    if operation.pullbacks is None:
        operation.pullbacks = {}
    key = tuple(wanted)
    known = operation.pullbacks.get(key, 0)
    if type(known) is int:
        known = operation.pullbacks[key] = known + 1 if known < SIGHTINGS else _learn(equation, wanted, rules)
    if type(known) is not list:
        return None
    variables = (*inputs, result, cotangent)
    found: list[Node | None] = []
    for pullback in known:
        found.append(None if pullback is None else pullback.apply(variables))
    return found


def _is_number(x: Node) -> bool:
    """Whether all its elements are one number. Views of it are rewritten, and those of a placeholder are not."""
    if x.primitive is VIEW and x.inputs:
        x = x.inputs[0]
    return x.primitive is CONSTANT


class _Watcher(Recorder):
    has_composites = False  # which an outer transform must see whole

    def record(self, equation: Equation) -> None:
        self.has_composites = self.has_composites or not is_replayable(equation)


def _learn(equation: Equation, wanted: list[bool], rules: Rules) -> list[_Pullback | None] | None:
    watcher = _Watcher()
    with recording_all(recorders=(watcher,)):
        variables = [placeholder(x.shape, x.dtype) for x in (*equation.inputs, *equation.outputs * 2)]
        stand_in = equation._replace(inputs=tuple(variables[:-2]), outputs=(variables[-2],))
        amounts = rules(stand_in, variables[-1:], wanted)
    pullbacks: list[_Pullback | None] = []
    for amount in amounts:
        if amount is None:
            pullbacks.append(None)
        elif amount in variables:
            pullbacks.append(_Pullback(None, [variables.index(amount)], ()))
        elif condensed := condense(amount, ()):
            operation, inputs, constants = condensed
            numbers = tuple([x.params[0] for x in constants])
            pullbacks.append(_Pullback(operation, [variables.index(x) for x in inputs], numbers))
        else:
            return None
    return None if watcher.has_composites else pullbacks
