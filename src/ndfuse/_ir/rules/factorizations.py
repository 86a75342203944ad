"""Forward derivatives of factorisations. Reverse mode transposes them.

As in JAX, Cholesky and `eigh` are differentiated as functions of their operand's Hermitian part. Where a factor is not
unique (the phase of a complex vector, or a basis of the space left over), its tangent is one that turns it least.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ndfuse._core.dtypes import INT64, real_dtype
from ndfuse._core.errors import TraceError
from ndfuse._core.loading import LazyModule
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind, bind_several
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.arithmetic import ABSOLUTE, MAXIMUM
from ndfuse._ir.primitives.complex_parts import IMAG
from ndfuse._ir.rules.matrices import (
    adjoint,
    as_row,
    block,
    column_sums,
    hermitian_part,
    identity,
    lower,
    only_diagonal,
    over_gaps,
    padded,
    product,
    upper,
)
from ndfuse._ir.rules.solvers import Tangents, over_upper, solve, substitute

if TYPE_CHECKING:
    from ndfuse._ir.primitives import linalg
else:
    linalg = LazyModule("ndfuse._ir.primitives.linalg")  # its primitives are declared with these rules

Nodes = Sequence[Node]
_ALL = slice(None)


def _real(x: Node) -> Node:
    return nodes.cast(x, real_dtype(x.dtype))


def _completed(basis: Node, tangent: Node) -> Node:
    """The tangent of an orthonormal basis, from that of its first columns."""
    count = tangent.shape[-1]
    if count == basis.shape[-1]:
        return tangent
    first, rest = block(basis, _ALL, slice(count)), block(basis, _ALL, slice(count, None))
    return nodes.concat([tangent, -product(first, product(adjoint(tangent), rest))], len(basis.shape) - 1)


def cholesky_jvp(out: Nodes, inputs: Nodes, tangents: Nodes) -> Tangents:
    factor = out[0]
    inner = substitute(factor, over_upper(hermitian_part(tangents[0]), adjoint(factor)), True)
    return product(factor, lower(inner) / (identity(inner) + 1)), None


def eigh_jvp(out: Nodes, inputs: Nodes, tangents: Nodes, triangle: str, vectors: bool) -> Tangents:
    values, basis, _ = out if vectors else bind_several(linalg.EIGH, (inputs[0],), triangle, True)
    moved = product(hermitian_part(tangents[0]), basis)
    of_values = _real(column_sums(nodes.conjugate(basis) * moved))
    if not vectors:
        return of_values, None
    return of_values, product(basis, over_gaps(product(adjoint(basis), moved), values)), None


def eig_jvp(out: Nodes, inputs: Nodes, tangents: Nodes, vectors: bool) -> Tangents:
    values, basis, _ = out if vectors else bind_several(linalg.EIG, (inputs[0],), True)
    inner = solve(basis, product(nodes.cast(tangents[0], basis.dtype), basis))
    of_values = column_sums(only_diagonal(inner))
    if not vectors:
        return of_values, None
    # LAPACK keeps each vector's length at 1, and its largest element real.
    free = product(basis, over_gaps(inner, values))
    stretch = _real(column_sums(nodes.conjugate(basis) * free))
    sizes = nodes.where(nodes.equal(nodes.apply(IMAG, basis), 0), nodes.apply(ABSOLUTE, basis), 0)
    largest = nodes.equal(sizes, as_row(nodes.reduce(sizes, MAXIMUM, [len(sizes.shape) - 2])))
    anchor = nodes.where(largest, nodes.conjugate(basis), 0)
    turn = nodes.apply(IMAG, column_sums(anchor * free) / column_sums(anchor * basis))
    correction = nodes.cast(stretch, basis.dtype) + nodes.cast(turn, basis.dtype) * 1j
    return of_values, free - basis * as_row(correction), None


def svd_jvp(out: Nodes, inputs: Nodes, tangents: Nodes, full: bool, vectors: bool) -> Tangents:
    all_left, values, all_right, _ = out if vectors else bind_several(linalg.SVD, (inputs[0],), False, True)
    (tangent,), thin, all_right = tangents, slice(values.shape[-1]), adjoint(all_right)
    left, right = block(all_left, _ALL, thin), block(all_right, _ALL, thin)
    moved = product(tangent, right)
    of_values = _real(column_sums(nodes.conjugate(left) * moved))
    if not vectors:
        return of_values, None
    inner, row = product(adjoint(left), moved), as_row(nodes.cast(values, tangent.dtype))
    both_turn = over_gaps(hermitian_part(inner), values)
    # On the diagonal, this is the change of phase, which the two sides share.
    opposite_turn = nodes.scale(inner - hermitian_part(inner), 1 / (row + nodes.matrix_transpose(row)))
    of_left, of_right = product(left, both_turn + opposite_turn), product(right, both_turn - opposite_turn)
    rows, columns = tangent.shape[-2:]
    if rows > columns:
        of_left += nodes.scale(moved - product(left, inner), 1 / row)
    if rows < columns:
        of_right += nodes.scale(product(adjoint(tangent), left) - product(right, adjoint(inner)), 1 / row)
    return _completed(all_left, of_left), of_values, adjoint(_completed(all_right, of_right)), None


def qr_jvp(out: Nodes, inputs: Nodes, tangents: Nodes, mode: str) -> Tangents:
    """The first columns, as many as the shorter side, must be independent."""
    if mode == "raw":
        raise TraceError("qr cannot be differentiated with mode='raw'; use 'reduced', 'complete' or 'r'")
    all_q, all_r = bind_several(linalg.QR, (inputs[0],), "reduced") if mode == "r" else out
    (tangent,), thin = tangents, slice(min(inputs[0].shape[-2:]))
    q, r = block(all_q, _ALL, thin), block(all_r, thin, _ALL)
    moved = over_upper(block(tangent, _ALL, thin), block(r, _ALL, thin))
    inner = product(adjoint(q), moved)
    below = lower(inner) / (identity(inner) + 1)
    turn = below - adjoint(below)
    of_r = padded(upper(product(adjoint(q), tangent) - product(turn, r)), *all_r.shape[-2:])
    return (of_r,) if mode == "r" else (_completed(all_q, moved + product(q, turn - inner)), of_r)


def lu_jvp(out: Nodes, inputs: Nodes, tangents: Nodes) -> Tangents:
    """Both triangles are made square, with the identity, so that they can be inverted."""
    packed, pivots = out
    (rows, columns), thin = packed.shape[-2:], slice(pivots.shape[-1])
    order = nodes.cast(bind(linalg.ROW_ORDER, (pivots,), rows), INT64)
    swapped = nodes.take_along(tangents[0], nodes.reshape(order, (*order.shape, 1)), -2)
    left = padded(lower(block(packed, _ALL, thin), -1), rows, rows)
    right = padded(upper(block(packed, thin, _ALL)), columns, columns)
    right = nodes.where(nodes.less(nodes.iota((columns, 1)), rows), right, identity(right))
    inner = over_upper(substitute(left, swapped, True, True), right)
    return product(left + identity(left), lower(inner, -1)) + product(upper(inner), right), None
