"""Forward and reverse differentiation of recorded equations. Derivatives are ordinary nodes, so they fuse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndfuse._core import dtypes
from ndfuse._core.errors import TraceError
from ndfuse._graph import nodes
from ndfuse._graph.bind import Equation, Recorder
from ndfuse._graph.node import Node
from ndfuse._graph.primitive import Elementwise
from ndfuse._graph.primitives.arithmetic import ADD, SCALE

Tangent = Node | None  # None is zero


class Tape(Recorder):
    """The equations by which inexact values depend on `arguments`, which are new nodes for the given ones."""

    def __init__(self, primals: Sequence[Node]) -> None:
        super().__init__()
        self.arguments = [nodes.alias(x) for x in primals]
        self.active = {x for x in self.arguments if dtypes.is_inexact(x.dtype)}
        self.equations: list[Equation] = []
        self.keep(self.arguments)

    def record(self, equation: Equation) -> None:
        if not self.active.isdisjoint(equation.inputs):
            inexact = [x for x in equation.outputs if dtypes.is_inexact(x.dtype)]
            if inexact:
                self.active.update(inexact)
                self.equations.append(equation)
                self.keep(equation.inputs + equation.outputs)

    def forward(self, tangents: Sequence[Tangent], outputs: Sequence[Node]) -> list[Tangent]:
        """The tangents of some outputs, from those of the arguments."""
        known = {x: t for x, t in zip(self.arguments, tangents, strict=True) if t is not None and x in self.active}
        for equation in self._leading_to(outputs):
            given = [known.get(x) for x in equation.inputs]
            if any(t is not None for t in given):
                found = zip(equation.outputs, _push(equation, given), strict=True)
                known.update((x, t) for x, t in found if t is not None and x in self.active)
        return [known.get(x) for x in outputs]

    def _leading_to(self, outputs: Sequence[Node]) -> list[Equation]:
        live, found = set(outputs), []
        for equation in reversed(self.equations):
            if not live.isdisjoint(equation.outputs):
                live.update(equation.inputs)
                found.append(equation)
        return found[::-1]

    def backward(self, outputs: Sequence[Node], cotangents: Sequence[Tangent]) -> list[Tangent]:
        """The cotangents of the arguments, from those of some outputs."""
        known: dict[Node, Node] = {}

        def add(targets: Sequence[Node], amounts: Sequence[Tangent]) -> None:
            for x, amount in zip(targets, amounts, strict=True):
                if amount is not None and x in self.active:
                    known[x] = known[x] + amount if x in known else amount

        add(outputs, cotangents)
        for equation in reversed(self.equations):
            given = [known.pop(x, None) for x in equation.outputs]
            if any(c is not None for c in given):
                add(equation.inputs, _pull(equation, given, [x in self.active for x in equation.inputs]))
        return [known.get(x) for x in self.arguments]


def record(body: Callable[..., Sequence[Node]], primals: Sequence[Node]) -> tuple[Tape, Sequence[Node]]:
    """Run a function of nodes on a new tape."""
    tape = Tape(primals)
    with tape.recording():
        return tape, body(*tape.arguments)


def or_zeros(tangent: Tangent, like: Node) -> Node:
    return nodes.full(like.shape, 0, like.dtype) if tangent is None else tangent


def _scaled(tangent: Node, equation: Equation, rule: Callable[..., Any]) -> Node:
    factor = rule(*equation.outputs, *equation.inputs)
    if isinstance(factor, Node):
        return nodes.apply(SCALE, tangent, factor)
    return tangent if factor == 1 else -tangent if factor == -1 else tangent * factor


def _packed(equation: Equation, values: Sequence[Any]) -> Any:
    return tuple(values) if equation.several else values[0]


def _push(equation: Equation, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    """The tangents of an equation's results."""
    primitive, inputs, params, outputs, several = equation
    if primitive.jvp is not None:
        found = primitive.jvp(_packed(equation, outputs), inputs, tangents, *params)
        results: Sequence[Tangent] = found if several else (found,)
    elif isinstance(primitive, Elementwise) and primitive.derivatives is not None:
        pairs = zip(tangents, primitive.derivatives, strict=True)
        terms = [_scaled(t, equation, rule) for t, rule in pairs if t is not None and rule is not None]
        results = (sum(terms[1:], terms[0]) if terms else None,)
    else:
        how = "in forward mode" if primitive.vjp else "at all"
        raise TraceError(f"{primitive} cannot be differentiated {how}; use nf.stop_gradient or nf.custom_jvp around it")
    return [t and nodes.broadcast(t, x.shape) for t, x in zip(results, outputs, strict=True)]


def _pull(equation: Equation, cotangents: Sequence[Tangent], wanted: Sequence[bool]) -> Sequence[Tangent]:
    """The cotangents of an equation's wanted operands."""
    primitive, inputs, params, outputs, _ = equation
    cotangent = _packed(equation, cotangents)
    if primitive.vjp is not None:
        results: Sequence[Tangent] = primitive.vjp(_packed(equation, outputs), inputs, cotangent, wanted, *params)
        return results
    found: list[Tangent] = [None] * len(inputs)
    nonlinear = []
    for k in (k for k, is_wanted in enumerate(wanted) if is_wanted):
        if primitive.transpose is not None and primitive.linear(k):
            found[k] = primitive.transpose(cotangent, inputs, k, *params)
        elif primitive.jvp is None and isinstance(primitive, Elementwise) and primitive.derivatives is not None:
            rule = primitive.derivatives[k]
            found[k] = rule and _scaled(cotangent, equation, rule)
        else:
            nonlinear.append(k)
    if nonlinear:
        # The forward rule is linear in the tangents, so its derivative at any of them is the transpose that we need.
        tape = Tape([or_zeros(None, inputs[k]) for k in nonlinear])
        tangents = dict(zip(nonlinear, tape.arguments, strict=True))
        with tape.recording():
            pushed = _push(equation, [tangents.get(k) for k in range(len(inputs))])
        pairs = [(t, c) for t, c in zip(pushed, cotangents, strict=True) if t is not None]
        for k, amount in zip(nonlinear, tape.backward([t for t, _ in pairs], [c for _, c in pairs]), strict=True):
            found[k] = amount
    # A 0-d operand of an elementwise primitive stands for every element.
    return [
        nodes.reduce(c, ADD, range(len(c.shape))) if c and c.shape != x.shape else c
        for c, x in zip(found, inputs, strict=True)
    ]
