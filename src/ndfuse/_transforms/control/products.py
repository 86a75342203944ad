"""Matrix products in the body of a `scan`, whose reverse pass would otherwise spend most of its time on them.

The forward loop stores their results, so the reverse one does not multiply again. An operand that is the same in
every turn, such as a recurrent weight, gets its cotangent from one product over all turns, after the loop. A bias that
is added to that product gets one sum, so that no turn has to fold its examples together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from ndfuse._ir import nodes
from ndfuse._ir.function import Function, Step
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.arithmetic import ADD, MULTIPLY
from ndfuse._ir.primitives.contraction import MATMUL
from ndfuse._ir.primitives.transcendental import TANH
from ndfuse._ir.recorder import Equation
from ndfuse._transforms.autodiff.differentiate import Tangent, Tape
from ndfuse._transforms.nested import present, pull_back

# A loop may store this many bytes for its reverse pass, or this many times the bytes of its sequences.
MAX_STORED_BYTES, MAX_STORED_SHARE = 1 << 26, 4


def can_store(body: Function, variables: Sequence[int], carries: int, sequences: int, length: int) -> bool:
    """Whether there is room for some variables of every turn."""

    def size(chosen: Sequence[int]) -> int:
        return length * sum(prod(body.specs[k].shape) * body.specs[k].dtype.itemsize for k in chosen)

    return size(variables) <= max(MAX_STORED_BYTES, MAX_STORED_SHARE * size(range(carries, carries + sequences)))


def _products(body: Function, carries: int, sequences: int, length: int) -> list[Step]:
    """Those that differ between turns, or none if their results do not fit."""
    varying = body.dependents(range(carries + sequences))
    steps = [step for step in body.steps if step.primitive is MATMUL and step.outputs[0] in varying]
    return steps if can_store(body, [step.outputs[0] for step in steps], carries, sequences, length) else []


def residuals(body: Function, carries: int, sequences: int, length: int) -> list[int]:
    """The variables that the reverse pass wants of each turn: the carries, and one for each product."""
    varying = body.dependents(range(carries + sequences))
    found = (_residual(body, step.outputs[0], varying) for step in _products(body, carries, sequences, length))
    return list(dict.fromkeys([*range(carries), *(k for k in found if k is not None)]))


def _residual(body: Function, variable: int, varying: set[int]) -> int | None:
    """A product, or the last value that stands in for it: after sums, steady scales and a `tanh`. None if unread."""
    while len(readers := [step for step in body.steps if variable in step.inputs]) == 1:
        primitive, inputs, _, outputs, _ = readers[0]
        if primitive is TANH:
            return outputs[0]
        if primitive is not ADD and (primitive is not MULTIPLY or varying.issuperset(inputs)):
            break
        variable = outputs[0]
    return variable if readers else None


def _linearized(step: Step, operands: Sequence[Node], result: Node) -> Equation:
    """An equation with the derivative of a step whose result is stored. That of `tanh` then needs no operand."""
    if step.primitive is TANH:
        return Equation(MULTIPLY, (operands[0], (1 - result) * (1 + result)), (), (result,))
    return Equation(step.primitive, tuple(operands), step.params, (result,))


class _Bias(NamedTuple):
    side: int  # which operand of the sum it is
    product: int  # among those that are deferred


def _bias_of(body: Function, product: Step, number: int, varying: set[int]) -> tuple[Step, _Bias] | None:
    """The only reader of a product, if that adds a steady array to it, which then has the product's cotangent."""
    (result,) = product.outputs
    match [step for step in body.steps if result in step.inputs]:
        case [step] if step.primitive is ADD and result not in body.outputs:
            side = 1 - step.inputs.index(result)
            if step.inputs[side] not in varying and body.specs[step.inputs[side]] == body.specs[result]:
                return step, _Bias(side, number)
    return None


class SteadyFactors:
    """The operands of a body's products that no turn changes. `inputs` are the loop's; `reached` need cotangents."""

    def __init__(
        self, body: Function, inputs: Sequence[Node], reached: set[int], carries: int, sequences: int, length: int
    ) -> None:
        varying = body.dependents(range(carries + sequences))
        self.sides = {  # which operand it is
            step: int(step.inputs[0] in varying)
            for step in _products(body, carries, sequences, length)
            if not varying.issuperset(step.inputs) and len(body.specs[step.outputs[0]].shape) == 2
        }
        self.deferred = [step for step, side in self.sides.items() if step.inputs[side] in reached]
        self.partners = [step.inputs[1 - self.sides[step]] for step in self.deferred]
        self._biased = dict(
            filter(None, (_bias_of(body, x, number, varying) for number, x in enumerate(self.deferred)))
        )
        self._biases = [step.inputs[bias.side] for step, bias in self._biased.items()]
        self._body, self._inputs = body, inputs
        self._steady = tuple(step for step in body.steps if varying.isdisjoint(step.inputs))
        # The reverse loop multiplies by the transposes. Made here, they are copied once into the order that it reads.
        self._transposes = dict(
            zip(self.sides, map(nodes.matrix_transpose, self._factors(list(self.sides))(*inputs)), strict=True)
        )

    def _factors(self, products: Sequence[Step], biases: Sequence[int] = ()) -> Function:
        outputs = (*(step.inputs[self.sides[step]] for step in products), *biases)
        return replace(self._body, steps=self._steady if outputs else (), outputs=outputs)

    def pull_back_turn(
        self, known: Mapping[int, Node], cotangents: Sequence[Tangent], wanted: Sequence[int]
    ) -> tuple[dict[int, Node], dict[int, Node]]:
        """The cotangents of the wanted arguments and of the deferred products, and the value of every variable.

        `known` has the arguments and the residuals. What only a residual needs is computed too, but never used.
        """
        body, results = self._body, [step.outputs[0] for step in self.deferred]
        # The cotangent of a zero that is added to a product is the product's own.
        zeros = [nodes.full(body.specs[k].shape, 0, body.specs[k].dtype) for k in results]
        tape = Tape([*(known[k] for k in wanted), *zeros])
        varied = dict(zip([*wanted, *results], tape.arguments, strict=True))
        values = {k: varied.get(k, known[k]) for k in range(body.arity)}
        # These are made off the tape, so the turn gives them no cotangent.
        biases = dict(
            zip(self._biased, self._factors((), self._biases)(*[known[k] for k in range(body.arity)]), strict=True)
        )
        with tape.recording():
            for step in body.steps:
                operands, first = [values[k] for k in step.inputs], step.outputs[0]
                if step in self.sides:
                    operands[self.sides[step]] = nodes.matrix_transpose(self._transposes[step])
                if step in self._biased:
                    operands[self._biased[step].side] = biases[step]
                if first in known:
                    values[first] = nodes.alias(known[first])
                    tape.record(_linearized(step, operands, values[first]))
                else:
                    values.update(zip(step.outputs, step.apply(operands), strict=True))
                if first in varied:
                    values[first] += varied[first]
        return present(tape.backward([values[k] for k in body.outputs], cotangents), list(varied)), values

    def pull_back_all(
        self, partners: Sequence[Node], cotangents: Sequence[Node], wanted: Sequence[int]
    ) -> dict[int, Node]:
        """What the deferred products add to the cotangents of fixed operands, given the stacks of all turns."""

        def rows(stack: Node, side: int) -> Node:
            stack = stack if side else nodes.matrix_transpose(stack)
            return nodes.reshape(stack, (stack.shape[0] * stack.shape[1], stack.shape[2]))

        amounts = []
        for step, partner, cotangent in zip(self.deferred, partners, cotangents, strict=True):
            side = self.sides[step]
            left, right = (partner, cotangent) if side else (cotangent, partner)
            amounts.append(nodes.matmul(nodes.matrix_transpose(rows(left, side)), rows(right, side)))
        amounts += [nodes.sum(cotangents[bias.product], (0,)) for bias in self._biased.values()]
        return pull_back(self._factors(self.deferred, self._biases), self._inputs, amounts, wanted)
