"""The primitives that tie a rule to a traced function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ndfuse._ir import nodes
from ndfuse._ir.bind import bind_several
from ndfuse._ir.function import Function
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Composite
from ndfuse._ir.rules import chain
from ndfuse._transforms.autodiff.differentiate import Tangent, or_zeros
from ndfuse._transforms.nested import batched_function, listed, positions, present, pull_back, push_forward
from ndfuse._transforms.vmap.batching import map_nodes


@dataclass(frozen=True)
class Rule:
    """How to differentiate a function by its first `arity` operands. It closes over the others, which need no rule.

    `apply(operands, derivatives)` maps those operands' tangents to the results', or the results' cotangents to
    theirs. Rules are all equal, since none changes what a function computes, and so which plan it can use.
    """

    arity: int = field(compare=False)
    apply: Callable[[Sequence[Node], Sequence[Node]], Sequence[Node]] = field(compare=False, repr=False)


def _reference(*arguments: Any) -> list[Node]:
    *operands, function, _ = arguments
    results: list[Node] = function(*operands)
    return results


def _jvp(
    out: Sequence[Node], inputs: Sequence[Node], tangents: Sequence[Tangent], function: Function, rule: Rule
) -> list[Tangent]:
    terms: list[Sequence[Tangent]] = []
    if any(tangents[: rule.arity]):
        terms.append(rule.apply(inputs, list(map(or_zeros, tangents[: rule.arity], inputs))))
    if closed_over := {k: tangent for k, tangent in present(tangents).items() if k >= rule.arity}:
        terms.append(push_forward(function, inputs, closed_over)[1])
    return [chain.total(*parts) for parts in zip(*terms, strict=True)]


def _vjp(
    out: Sequence[Node],
    inputs: Sequence[Node],
    cotangents: Sequence[Tangent],
    wanted: Sequence[bool],
    function: Function,
    rule: Rule,
) -> list[Tangent]:
    found = present(rule.apply(inputs, list(map(or_zeros, cotangents, out)))) if any(wanted[: rule.arity]) else {}
    if closed_over := [k for k in positions(wanted) if k >= rule.arity]:
        found |= pull_back(function, inputs, cotangents, closed_over)
    return listed(found, len(inputs))


def _batch(
    inputs: Sequence[Node], batched: Sequence[bool], size: int, function: Function, rule: Rule, *, forward: bool
) -> tuple[Node, ...]:
    """Every result is batched, and a tangent or cotangent is batched if its value is."""
    count, of_arguments, of_results = len(inputs), batched[: rule.arity], [True] * len(function.outputs)
    given, made = (of_arguments, of_results) if forward else (of_results, of_arguments)

    def apply(operands: Sequence[Node], derivatives: Sequence[Node]) -> list[Node]:
        arguments, flags = [*operands[:count], *derivatives], [*batched, *given]
        found = map_nodes(lambda *x: rule.apply(x[:count], x[count:]), arguments, size, flags)
        return [x if flag else nodes.sum(x, (0,)) for x, flag in zip(nodes.stacked(*found, size), made, strict=True)]

    mapped, constants = batched_function(function, inputs, batched, size)
    return bind_several(CUSTOM_JVP if forward else CUSTOM_VJP, (*inputs, *constants), mapped, Rule(rule.arity, apply))


# The operands are the function's arguments. The parameters are the function and its `Rule`.
CUSTOM_JVP = Composite("custom_jvp", _reference, jvp=_jvp, batch=partial(_batch, forward=True), has_user_rules=True)
CUSTOM_VJP = Composite("custom_vjp", _reference, vjp=_vjp, batch=partial(_batch, forward=False), has_user_rules=True)
