"""Forward and reverse differentiation of recorded equations. Derivatives are ordinary nodes, so they fuse."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ndfuse._core import dtypes
from ndfuse._core.errors import TraceError
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, keeper
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise, Primitive
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.indirect import GATHER
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.primitives.sources import STOP_GRADIENT
from ndfuse._ir.recorder import Equation, Recorder
from ndfuse._ir.rules import chain
from ndfuse._runtime.evaluate import evaluate

Tangent = Node | None  # None is zero

_INEXACT = frozenset(dtypes.FLOATING + dtypes.COMPLEX)
_SHORTEST_STRETCH, _LONGEST_STRETCH = 48, 512  # the equations between two evaluations in a paced pass
_SMALL_SHARE = 1 / 8  # a read of less than this share of its base adds to the base's cotangent in place


class _Derivatives:
    """The tangent or cotangent of each value so far. They are kept readable, since a rule may evaluate."""

    def __init__(self, active: set[Node]) -> None:
        self._active = active
        self._keepers: dict[Node, Node] = {}
        self._stretch = 0
        self._last_stop: Primitive | None = None

    def get(self, x: Node) -> Tangent:
        return self._keepers[x].inputs[0] if x in self._keepers else None

    def set(self, x: Node, amount: Node) -> None:
        self._keepers[x] = keeper((amount,))

    def add(self, values: Sequence[Node], amounts: Sequence[Tangent]) -> None:
        for x, amount in zip(values, amounts, strict=True):
            if amount is not None and x in self._active:
                total = self.get(x)
                self.set(x, amount if total is None else bind(ADD, (total, amount)))

    def drop(self, values: Iterable[Node]) -> None:
        for x in values:
            self._keepers.pop(x, None)

    def pace(self, equation: Equation) -> None:
        """Evaluate now and then, where the function itself was evaluated. The stretches of a loop then share a plan."""
        self._stretch += 1
        fits = equation.outputs[0].data is not None and self._last_stop in (None, equation.primitive)
        if self._stretch >= (_SHORTEST_STRETCH if fits else _LONGEST_STRETCH):
            self._stretch, self._last_stop = 0, equation.primitive if fits else None
            amounts = [kept.inputs[0] for kept in self._keepers.values()]
            evaluate(x for x in amounts if not x.is_abstract)


class Tape(Recorder):
    """The equations by which inexact values depend on `arguments`, which are new nodes for the given ones.

    A `paced` pass evaluates as it goes, so that a long tape does not become one huge program.
    """

    is_dynamic = True

    def __init__(self, primals: Sequence[Node]) -> None:
        super().__init__()
        self.arguments: list[Node] = []
        self.active: set[Node] = set()
        self.equations: list[Equation] = []
        for x in primals:
            self.add_argument(x)

    def add_argument(self, primal: Node) -> Node:
        argument = nodes.alias(primal)
        self.arguments.append(argument)
        if argument.dtype in _INEXACT:
            self.active.add(argument)
        self.keep((argument,))
        return argument

    def record(self, equation: Equation) -> None:
        primitive, inputs, _, outputs, _ = equation
        if self.active.isdisjoint(inputs):
            return
        inexact = [x for x in outputs if x.dtype in _INEXACT]
        if inexact and not is_locally_constant(equation):
            self.active.update(inexact)
            self.equations.append(equation)
            if _is_linear(primitive):  # its rules read no other value, so an update may still overwrite its base
                self.keep([x for k, x in enumerate(inputs) if not primitive.linear(k)])
            else:
                self.keep(inputs + outputs)

    def exported(self, node: Node, purpose: str) -> None:
        if node in self.active:
            message = (
                f"a value that is being differentiated cannot leave ndfuse ({purpose}), since its derivative would "
                "be lost. Use ndfuse's functions on it, or x.item() or nf.stop_gradient(x) if the value is meant to "
                "be a constant."
            )
            self.refuse(node, TraceError(message))

    def converted(self, node: Node) -> None:
        if node in self.active:
            message = (
                "a value that is being differentiated cannot become a Python number, as in float(x), math.log(x) or "
                "ndarray[i] = x, since its derivative would be lost. Use ndfuse's functions and arrays, or x.item() "
                "or nf.stop_gradient(x) if the value is meant to be a constant."
            )
            self.refuse(node, TraceError(message))

    def refuse(self, node: Node, error: TraceError) -> None:
        """An active value is about to lose its derivative."""
        raise error

    def forward(self, tangents: Sequence[Tangent], outputs: Sequence[Node], *, paced: bool = False) -> list[Tangent]:
        """The tangents of some outputs, from those of the arguments."""
        known = _Derivatives(self.active)
        known.add(self.arguments, tangents)
        for equation, last_read in self._leading_to(outputs):
            given = [known.get(x) for x in equation.inputs]
            if any(given):
                known.add(equation.outputs, _push(equation, given))
                known.drop(last_read)
                if paced:
                    known.pace(equation)
        return [known.get(x) for x in outputs]

    def _leading_to(self, outputs: Sequence[Node]) -> list[tuple[Equation, list[Node]]]:
        """The equations that some outputs need, each with the operands that nothing later reads."""
        live, found = set(outputs), []
        for equation in reversed(self.equations):
            if not live.isdisjoint(equation.outputs):
                found.append((equation, [x for x in equation.inputs if x not in live]))
                live.update(equation.inputs)
        return found[::-1]

    def backward(self, outputs: Sequence[Node], cotangents: Sequence[Tangent], *, paced: bool = False) -> list[Tangent]:
        """The cotangents of the arguments, from those of some outputs."""
        known = _Derivatives(self.active)
        known.add(outputs, cotangents)
        for equation in reversed(self.equations):
            inputs, given = equation.inputs, [known.get(x) for x in equation.outputs]
            if any(given):
                if paced:
                    known.pace(equation)
                total = _added_in_place(equation, given[0], known.get(inputs[0]))
                if total is None:
                    known.add(inputs, _pull(equation, given, [x in self.active for x in inputs]))
                else:
                    known.set(inputs[0], total)
                known.drop(equation.outputs)
        return [known.get(x) for x in self.arguments]


def record(body: Callable[..., Sequence[Node]], primals: Sequence[Node]) -> tuple[Tape, Sequence[Node]]:
    """Run a function of nodes on a new tape."""
    tape = Tape(primals)
    with tape.recording():
        return tape, body(*tape.arguments)


def or_zeros(tangent: Tangent, like: Node) -> Node:
    return nodes.full(like.shape, 0, like.dtype) if tangent is None else tangent


def _is_linear(primitive: Primitive) -> bool:
    return primitive.jvp is None and primitive.transpose is not None


def _partials(equation: Equation) -> chain.Partials | None:
    """The partial derivatives of an elementwise equation, if they are the rule to use."""
    primitive = equation.primitive
    if not isinstance(primitive, Elementwise) or (primitive.jvp and equation.inputs[0].dtype.kind == "c"):
        return None
    return primitive.derivatives


def is_locally_constant(equation: Equation) -> bool:
    partials = _partials(equation)
    return equation.primitive is STOP_GRADIENT or (partials is not None and not any(partials))


def _added_in_place(equation: Equation, cotangent: Tangent, total: Tangent) -> Tangent:
    """The new cotangent of the base of a small read. A loop over `x[i]` would otherwise add a whole array each turn."""
    primitive, inputs, params, _, _ = equation
    if total is None or cotangent is None or cotangent.size >= _SMALL_SHARE * total.size:
        return None
    if primitive is VIEW and not params[0].may_overlap:
        return nodes.update(total, nodes.view(total, params[0]) + cotangent, params[0])
    if primitive is GATHER and total.dtype not in dtypes.HALF:
        return nodes.scatter(total, cotangent, inputs[1], params[0], ADD)
    return None


def _packed(equation: Equation, values: Sequence[Any]) -> Any:
    return tuple(values) if equation.several else values[0]


def _push(equation: Equation, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    """The tangents of an equation's results."""
    primitive, inputs, params, outputs, several = equation
    partials = _partials(equation)
    results: Sequence[Tangent]
    if partials is not None:
        terms = (chain.times(t, rule, outputs[0], inputs) for t, rule in zip(tangents, partials, strict=True))
        results = (chain.total(*terms),)
    elif primitive.jvp is not None:
        found = primitive.jvp(_packed(equation, outputs), inputs, tangents, *params)
        results = found if several else (found,)
    elif _is_linear(primitive):
        operands = [or_zeros(tangents[k], x) if primitive.linear(k) else x for k, x in enumerate(inputs)]
        results = (bind(primitive, tuple(operands), *params),)
    else:
        how = "in forward mode" if primitive.vjp else "at all"
        raise TraceError(f"{primitive} cannot be differentiated {how}; use nf.stop_gradient or nf.custom_jvp around it")
    return [t and nodes.broadcast(t, x.shape) for t, x in zip(results, outputs, strict=True)]


def _pull(equation: Equation, cotangents: Sequence[Tangent], wanted: Sequence[bool]) -> Sequence[Tangent]:
    """The cotangents of an equation's wanted operands."""
    primitive, inputs, params, outputs, _ = equation
    cotangent, partials = _packed(equation, cotangents), _partials(equation)
    if primitive.vjp is not None:
        results: Sequence[Tangent] = primitive.vjp(_packed(equation, outputs), inputs, cotangent, wanted, *params)
        return results
    found: list[Tangent] = [None] * len(inputs)
    nonlinear = []
    for k, is_wanted in enumerate(wanted):
        if not is_wanted:
            continue
        if partials is not None:
            found[k] = chain.times(cotangent, partials[k], outputs[0], inputs)
        elif (
            primitive.transpose is not None
            and primitive.linear(k)
            and (amount := primitive.transpose(cotangent, inputs, k, *params)) is not NotImplemented
        ):
            found[k] = amount
        else:
            nonlinear.append(k)
    if nonlinear:
        for k, amount in zip(nonlinear, _transposed_push(equation, cotangents, nonlinear), strict=True):
            found[k] = amount
    # A 0-d operand of an elementwise primitive stands for every element.
    return [
        nodes.sum(c, range(len(c.shape))) if c and c.shape != x.shape else c for c, x in zip(found, inputs, strict=True)
    ]


def _transposed_push(equation: Equation, cotangents: Sequence[Tangent], operands: Sequence[int]) -> list[Tangent]:
    """The forward rule is linear in the tangents, so its derivative at any of them is the transpose that we need."""
    tape = Tape([or_zeros(None, equation.inputs[k]) for k in operands])
    tangents = dict(zip(operands, tape.arguments, strict=True))
    with tape.recording():
        pushed = _push(equation, [tangents.get(k) for k in range(len(equation.inputs))])
    pairs = [(t, c) for t, c in zip(pushed, cotangents, strict=True) if t is not None]
    return tape.backward([t for t, _ in pairs], [c for _, c in pairs])
