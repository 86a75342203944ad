"""Remembered derivatives. The rules run once, on placeholders, and what they build becomes a script."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndfuse._array.recipes import Watcher, rehearsed
from ndfuse._core.dtypes import BOOL
from ndfuse._core.errors import TraceError
from ndfuse._core.memo import Memo
from ndfuse._core.mode import current_mode
from ndfuse._core.varying import by_attributes
from ndfuse._ir.bind import placeholder
from ndfuse._ir.generalizing import MAKERS
from ndfuse._ir.node import Node
from ndfuse._ir.operation import primitive_operation
from ndfuse._ir.primitives.contraction import MATMUL, is_turned
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import CONSTANT, PART
from ndfuse._ir.recorder import Equation
from ndfuse._ir.scripts import Script, is_free, is_reshape, nodes_between
from ndfuse._ir.steps import has_user_rules, is_replayable
from ndfuse._transforms.autodiff.derivatives import Derivatives, ThinProduct

# Before a primitive's step is learnt. The layers of a network repeat a few times, with lengths that may never return.
SIGHTINGS = 8

# By an operation's number, device and what is wanted: a pullback, a call's derivative, `NEVER`, or the sightings.
LEARNT, NEVER = Memo(2048), object()

Rules = Callable[[Equation, Sequence[Node | None], Sequence[bool]], Sequence[Node | None]]


class Pullback:
    """What one equation adds to its operands' cotangents: `amounts` by the operand's position, and `thin` products.

    It `is_replayable` if a transform that sees only the primitives of its script sees the right derivative.
    """

    __slots__ = ("is_replayable", "operands", "script", "thin")

    def __init__(
        self,
        given: Sequence[Node],
        numbers: Sequence[Node],
        amounts: Sequence[Node | None],
        thin: Sequence[tuple[int, ThinProduct, Node, Node]],
        equations: Sequence[Equation],
    ) -> None:
        self.operands = [k for k, amount in enumerate(amounts) if amount is not None]
        self.thin = [(k, product) for k, product, _, _ in thin]
        wanted = [amount for amount in amounts if amount is not None] + [x for item in thin for x in item[2:]]
        self.script = Script(given, numbers, wanted)
        self.is_replayable = all(map(is_replayable, equations))

    def apply(
        self, inputs: tuple[Node, ...], given: list[Node], numbers: tuple[Any, ...], known: Derivatives, is_seen: bool
    ) -> None:
        """It `is_seen` if there are transforms around it."""
        if is_seen and not self.is_replayable:
            raise TraceError("this gradient came under another thread's transform midway, which cannot follow it")
        self.script.run(given, numbers, is_seen)
        places, done = self.script.results, 0
        for k in self.operands:
            known.add_to(inputs[k], given[places[done]])
            done += 1
        for k, product in self.thin:
            known.add_thin(inputs[k], product, given[places[done]], given[places[done + 1]])
            done += 2


class CallDerivative:
    """A remembered call under a gradient. `forward` gives its result, and then the values that `pullback` reads."""

    __slots__ = ("forward", "length", "pullback")

    def __init__(
        self,
        inputs: list[Node],
        numbers: list[Node],
        result: Node,
        cotangent: Node,
        amounts: list[Node | None],
        thin: list[tuple[int, ThinProduct, Node, Node]],
        equations: list[Equation],
    ) -> None:
        thin = [(k, product, _unshaped(left), _unshaped(right)) for k, product, left, right in thin]
        wanted = [x for x in amounts if x is not None] + [x for item in thin for x in item[2:]]
        earlier = {x for x in nodes_between(numbers, (result,)) if not is_free(x)}
        later = nodes_between(earlier, wanted)
        parts = [x for x in later if x.primitive is PART and x.inputs[0] in earlier]  # computed whether read or not
        read = [x for node in later if node not in parts for x in node.inputs] + wanted
        saved = list(dict.fromkeys([x for x in read if x in earlier or x in inputs] + parts))
        self.forward = Script(inputs, numbers, [result, *saved])
        self.pullback = Pullback([*saved, cotangent], numbers, amounts, thin, equations)
        self.length = len(earlier) - len(inputs)


MAKERS[Pullback] = MAKERS[CallDerivative] = MAKERS[ThinProduct] = by_attributes


def _unshaped(factor: Node) -> Node:
    """A vector needs no node that makes it a row, since all the rows of a matrix's factor are joined at once."""
    if len(factor.shape) == 2:
        while is_reshape(factor):
            factor = factor.inputs[0]
    return factor


def recall_pullback(
    equation: Equation, cotangents: list[Node | None], wanted: list[bool], rules: Rules
) -> Pullback | None:
    """What the rules would do, from the operands, the results and those cotangents that are not None."""
    primitive, inputs, params, outputs, several = equation[:]
    result, key = outputs[0], wanted[:]
    if primitive is MATMUL and ((wanted[0] and is_turned(inputs[0])) or (wanted[1] and is_turned(inputs[1]))):
        return None
    for cotangent in cotangents:
        if cotangent is not None and _is_number(cotangent):
            return None
        key.append(cotangent is None)
    operation = result.operation
    if several or operation is None or result.primitive is not primitive:
        operation = primitive_operation(primitive, params, inputs, ((), BOOL) if several else None)
    name = operation.number, id(current_mode().device), *key
    known = LEARNT.get(name) or 0
    if type(known) is int:
        known = known + 1 if known < SIGHTINGS else rehearsed(_learn, equation, cotangents, wanted, rules) or NEVER
        LEARNT.put(name, known)
    return known if type(known) is Pullback else None


def _is_number(x: Node) -> bool:
    """Whether all its elements are one number. Views of it are rewritten, and those of a placeholder are not."""
    if x.primitive is VIEW and x.inputs:
        x = x.inputs[0]
    return x.primitive is CONSTANT


def _learn(
    watcher: Watcher, equation: Equation, cotangents: list[Node | None], wanted: list[bool], rules: Rules
) -> Pullback | None:
    if has_user_rules(equation.primitive, equation.params):
        return None
    inputs, outputs = [[placeholder(x.shape, x.dtype) for x in part] for part in (equation.inputs, equation.outputs)]
    given = [x and placeholder(x.shape, x.dtype) for x in cotangents]
    amounts = rules(equation._replace(inputs=tuple(inputs), outputs=tuple(outputs)), given, wanted)
    amounts = [x if is_wanted else None for x, is_wanted in zip(amounts, wanted, strict=True)]
    return Pullback([*inputs, *outputs, *filter(None, given)], (), amounts, (), watcher.equations)
