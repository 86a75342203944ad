"""Derivative and batching rules of linear systems and determinants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ndfuse._core.loading import LazyModule
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, bind_several
from ndfuse._ir.node import Node
from ndfuse._ir.rules import chain
from ndfuse._ir.rules.matrices import adjoint, as_factor, element_sums, identity, lower, product, upper

if TYPE_CHECKING:
    from ndfuse._ir.primitives import linalg
else:
    linalg = LazyModule("ndfuse._ir.primitives.linalg")  # its primitives are declared with these rules

Tangents = Sequence[Node | None]


def solve(a: Node, b: Node) -> Node:
    return bind_several(linalg.SOLVE, (a, b))[0]


def substitute(a: Node, b: Node, is_lower: bool, unit_diagonal: bool = False) -> Node:
    """The inverse of a triangle, times `b`."""
    return bind(linalg.SOLVE_TRIANGULAR, (a, b), is_lower, unit_diagonal)


def over_upper(b: Node, a: Node) -> Node:
    """`b`, times the inverse of an upper triangle."""
    return nodes.matrix_transpose(substitute(nodes.matrix_transpose(a), nodes.matrix_transpose(b), True))


def _right_side(x: Node, of_a: Node | None, of_b: Node | None) -> Node:
    """The tangent of a solution solves the same system for this."""
    total = chain.total(of_b, of_a and -product(of_a, x))
    assert total is not None
    return total


def _triangle(a: Node, is_lower: bool, unit_diagonal: bool) -> Node:
    """The elements that a triangular solver reads."""
    return lower(a, -unit_diagonal) if is_lower else upper(a, int(unit_diagonal))


def solve_jvp(out: Sequence[Node], inputs: Sequence[Node], tangents: Tangents) -> Tangents:
    return solve(inputs[0], _right_side(out[0], *tangents)), None


def solve_vjp(out: Sequence[Node], inputs: Sequence[Node], cotangents: Sequence[Node], wanted: Any) -> Tangents:
    of_b = solve(nodes.matrix_transpose(inputs[0]), cotangents[0])
    return -product(of_b, nodes.matrix_transpose(out[0])) if wanted[0] else None, of_b


def triangular_jvp(out: Node, inputs: Sequence[Node], tangents: Tangents, is_lower: bool, unit: bool) -> Node:
    of_a, of_b = tangents
    return substitute(inputs[0], _right_side(out, of_a and _triangle(of_a, is_lower, unit), of_b), is_lower, unit)


def triangular_vjp(
    out: Node, inputs: Sequence[Node], cotangent: Node, wanted: Sequence[bool], is_lower: bool, unit: bool
) -> Tangents:
    of_b = substitute(nodes.matrix_transpose(inputs[0]), cotangent, not is_lower, unit)
    return _triangle(-product(of_b, nodes.matrix_transpose(out)), is_lower, unit) if wanted[0] else None, of_b


def _for_batch(
    solver: Callable[[Node, Node], Sequence[Node]], inputs: Sequence[Node], batched: Sequence[bool], size: int
) -> Sequence[Node]:
    """A shared matrix is factorised once: the examples become more columns of one right-hand side."""
    if batched[0]:
        return solver(*nodes.stacked(inputs, batched, size))
    a, b = inputs
    place = len(a.shape) - 1
    moved = nodes.move_axis(b, 0, place)
    x, *rest = solver(a, nodes.reshape(moved, (*a.shape[:-1], size * b.shape[-1])))
    return nodes.move_axis(nodes.reshape(x, moved.shape), place, 0), *rest


def solve_batch(inputs: Sequence[Node], batched: Sequence[bool], size: int) -> Sequence[Node]:
    results = _for_batch(lambda a, b: bind_several(linalg.SOLVE, (a, b)), inputs, batched, size)
    return nodes.stacked(results, (True, False), size)


def triangular_batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, *options: bool) -> Node:
    return _for_batch(lambda a, b: [substitute(a, b, *options)], inputs, batched, size)[0]


def slogdet_jvp(out: Sequence[Node], inputs: Sequence[Node], tangents: Sequence[Node]) -> Tangents:
    (sign, logarithm), (a,) = out, inputs
    inverse = solve(nodes.matrix_transpose(a), nodes.broadcast(identity(a), a.shape))
    change = element_sums(nodes.scale(tangents[0], inverse))
    real = nodes.cast(change, logarithm.dtype)
    return (change - nodes.cast(real, a.dtype)) * sign if a.dtype.kind == "c" else None, real


def det_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
    return element_sums(nodes.scale(tangents[0], bind(linalg.COFACTORS, (inputs[0],))))


def cofactors_jvp(out: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
    """It is not finite for a singular matrix."""
    crossed = product(out, nodes.matrix_transpose(tangents[0]), out)
    return (as_factor(element_sums(tangents[0] * out)) * out - crossed) / as_factor(bind(linalg.DET, (inputs[0],)))


def pseudo_inverse_jvp(out: Sequence[Node], inputs: Sequence[Node], tangents: Tangents) -> Tangents:
    """Golub and Pereyra's formula, for a rank that stays as it is. No product is the longer side squared."""
    (inverse,), (a, _), (tangent, _) = out, inputs, tangents
    if tangent is None:
        return (None,)
    tall = a.shape[-2] >= a.shape[-1]
    if not tall:
        a, inverse, tangent = map(adjoint, (a, inverse, tangent))
    turned = adjoint(tangent)
    beyond_range = product(inverse, adjoint(inverse), turned - product(turned, a, inverse))
    beyond_rows = product(identity(projector := product(inverse, a)) - projector, turned, adjoint(inverse), inverse)
    total = beyond_range + beyond_rows - product(inverse, tangent, inverse)
    return (total if tall else adjoint(total),)
