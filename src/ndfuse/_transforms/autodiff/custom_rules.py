"""`custom_jvp` and `custom_vjp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

from ndfuse._array.bridge import to_node
from ndfuse._core import dtypes
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError, TraceError
from ndfuse._ir import nodes
from ndfuse._ir.bind import keeper, placeholder
from ndfuse._ir.function import NodeFunction
from ndfuse._ir.node import Node
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.custom_calls import CustomFunction, LinearTracer, Outline
from ndfuse._transforms.autodiff.custom_primitives import CUSTOM_JVP, CUSTOM_VJP
from ndfuse._transforms.autodiff.differentiate import or_zeros
from ndfuse._transforms.trees import Structure

__all__ = ["custom_jvp", "custom_vjp"]


class custom_jvp(CustomFunction):
    """`fun`, with a rule for forward mode that `defjvp` or `defjvps` gives. Reverse mode follows from the same rule.

    The arguments at `nondiff_argnums` may be any objects, and get no derivative. Arrays that `fun` closes over get
    the derivatives of its own operations.
    """

    primitive = CUSTOM_JVP
    jvp: Callable[..., Any] | None = None

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """`jvp(*nondiff, primals, tangents)` gives the result and its tangent, and is linear in the tangents."""
        self.jvp, self._forward_rules = jvp, (jvp,)
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """For each argument, None or `jvp(tangent, result, *primals)`, which gives its share of the tangent."""
        if self.nondiff_argnums:
            raise ArgumentError(f"{self.name}: defjvps cannot be used with nondiff_argnums; use defjvp")

        def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            if len(jvps) != len(primals):
                raise DTypeError(f"{self.name}: defjvps was given {len(jvps)} rules for {len(primals)} arguments")
            result = self(*primals)
            leaves, structure = trees.flatten(result, self.name)
            shares = [
                structure.flatten_up_to(rule(t, result, *primals))
                for rule, t in zip(jvps, tangents, strict=True)
                if rule
            ]
            totals = [reduce(add, parts) for parts in zip(*shares, strict=True)]
            return result, structure.unflatten(totals or [None] * len(leaves))

        self.jvp, self._forward_rules = jvp, (jvp, *jvps)

    def _linearize(self, outline: Outline, arguments: Sequence[Node]) -> tuple[list[Node], Structure, NodeFunction]:
        if self.jvp is None:
            raise TraceError(f"{self.name} has no rule; give it one with defjvp")
        fixed, primals = self._split(outline.filled(arguments))
        tracer = LinearTracer([placeholder(x.shape, x.dtype) for x in arguments])
        with tracer.recording():
            _, tangents = self._split(outline.filled(tracer.arguments, _zero_tangent))
            result, tangent = _pair(self.jvp(*fixed, primals, tangents), self.name, "(result, tangent)")
            outputs, structure = trees.flatten_nodes(result, self.name)
            amounts = trees.broadcast_prefix(tangent, result, f"{self.name}: the tangent from its rule")
            function, captured = tracer.function(
                [_like(*pair, self.name) for pair in zip(amounts, outputs, strict=True)]
            )
        kept = keeper(captured)
        return outputs, structure, lambda *given: function(*given, *kept.inputs)


class custom_vjp(CustomFunction):
    """`fun`, with a rule for reverse mode that `defvjp` gives. It then has no forward mode.

    The arguments at `nondiff_argnums` may be any objects, and get no derivative. Arrays that `fun` closes over get
    the derivatives of its own operations.
    """

    primitive = CUSTOM_VJP
    _rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives the result and any residuals.

        `bwd(*nondiff, residuals, cotangent)` gives a tuple with a cotangent, or None, for each other argument.
        """
        self._rules, self._forward_rules = (fwd, bwd), (fwd,)

    def _linearize(self, outline: Outline, arguments: Sequence[Node]) -> tuple[list[Node], Structure, NodeFunction]:
        if self._rules is None:
            raise TraceError(f"{self.name} has no rule; give it one with defvjp")
        (forward, backward), given = self._rules, keeper(arguments)
        result, residuals = _pair(forward(*outline.filled(arguments)), self.name, "(result, residuals)")
        outputs, structure = trees.flatten_nodes(result, self.name)
        saved, kept = Outline.of(residuals, self.name)
        _, places = self._split(trees.unflatten(outline.structure, range(len(outline.leaves))))

        def pull(*cotangents: Node) -> list[Node]:
            fixed, _ = self._split(outline.filled(given.inputs))
            found = backward(*fixed, saved.filled(kept.inputs), trees.unflatten_nodes(structure, cotangents))
            if not isinstance(found, tuple | list) or len(found) != len(places):
                raise DTypeError(f"{self.name}: its backward rule must return a tuple of {len(places)} cotangents")
            amounts = trees.broadcast_prefix(tuple(found), places, f"{self.name}: the result of its backward rule")
            by_place = dict(zip(trees.flatten_leaves(places)[0], amounts, strict=True))
            return [_like(by_place.get(k), x, self.name) for k, x in zip(outline.places, given.inputs, strict=True)]

        return outputs, structure, pull


def _zero_tangent(leaf: Any) -> Any:
    return 0.0 if isinstance(leaf, int | float | complex) else None


def _pair(result: Any, name: str, parts: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise DTypeError(f"{name}: its rule must return a pair {parts}, not {type(result).__name__}")
    return result[0], result[1]


def _like(derivative: Any, value: Node, name: str) -> Node:
    """A rule's tangent or cotangent, in its value's dtype. A Python number stands for every element."""
    if derivative is None or not dtypes.is_inexact(value.dtype):
        return or_zeros(None, value)
    node = to_node(trees.as_array(derivative, name))
    if node.shape != value.shape and not isinstance(derivative, int | float | complex):
        raise ShapeError(f"{name}: its rule gave a derivative of shape {node.shape} for a value of shape {value.shape}")
    return nodes.broadcast(nodes.cast(node, value.dtype), value.shape)
