"""LU factors and triangular systems, with SciPy's signatures. The `overwrite` options only permit, and are unused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes
from ndfuse._core.dtypes import FLOAT32, INT32, DType
from ndfuse._core.errors import ArgumentError, MatrixError
from ndfuse._ir.primitives.linalg import LU, ROW_ORDER, SOLVE_TRIANGULAR
from ndfuse._numpy.calls import library
from ndfuse._numpy.calls.gated import gated
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.elementwise.broadcasting import promote
from ndfuse.linalg._operands import adjoint, cast, linear_system, matrices, results_of

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _checked_dtype(arrays: Sequence[Array], check_finite: bool, call: str) -> DType:
    """SciPy's rule: the narrowest of LAPACK's dtypes that holds the operands."""
    for x in arrays if check_finite else ():
        require(ops.all(ops.isfinite(x)), ArgumentError, f"{call}: the array must not contain infs or NaNs")
    return promote([FLOAT32, *(x.dtype for x in arrays)])


def _transposed(a: Array, trans: Any, call: str) -> tuple[Array, bool]:
    """The matrix of the system that `trans` names, and whether its triangles have changed places."""
    if trans not in _TRANSPOSITIONS:
        raise ArgumentError(f"{call}: trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    if _TRANSPOSITIONS[trans] == "N":
        return a, False
    return adjoint(a) if _TRANSPOSITIONS[trans] == "C" else ops.matrix_transpose(a), True


@gated(SOLVE_TRIANGULAR.reference)
def _substitute(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    return library.call(SOLVE_TRIANGULAR, [a, b], lower, unit_diagonal)


@gated(ROW_ORDER.reference)
def _row_order(pivots: Array, rows: int) -> Array:
    return library.call(ROW_ORDER, [pivots], rows)


def _take_rows(x: Array, order: Array) -> Array:
    return ops.take_along_axis(x, order[(*[None] * (x.ndim - order.ndim - 1), ..., None)], -2)


def _factor(a: Any, check_finite: bool, call: str) -> tuple[Array, Array]:
    x = matrices(a, call)
    packed, pivots = results_of(LU, [cast(x, _checked_dtype([x], check_finite, call))])
    return packed, pivots


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """`L` and `U` in one matrix, without the unit diagonal of `L`, and the row that each row was swapped with."""
    return _factor(a, check_finite, "lu_factor")


def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Array, ...]:
    """A permutation `P`, a unit lower triangle `L` and an upper triangle `U`, with `a = P @ L @ U`.

    `permute_l` gives `P @ L` and `U`. `p_indices` gives `P` as the indices with `a = L[P] @ U`.
    """
    packed, pivots = _factor(a, check_finite, "lu")
    m, k = packed.shape[-2], pivots.shape[-1]
    lower = ops.tril(packed[..., :k], -1) + ops.eye(m, k, dtype=packed.dtype)
    upper, order = ops.triu(packed[..., :k, :]), _row_order(pivots, m)
    if permute_l:
        return _take_rows(lower, ops.argsort(order)), upper
    if p_indices:
        return cast(ops.argsort(order), INT32), lower, upper
    return cast(ops.arange(m)[:, None] == order[..., None, :], dtypes.real_dtype(packed.dtype)), lower, upper


def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """The `x` with `a @ x = b`, from `lu_factor(a)`. `trans` is 1 for the transpose of `a`, and 2 for its adjoint."""
    call = "lu_solve"
    packed, pivots, y = matrices(lu_and_piv[0], call, square=True), operand(lu_and_piv[1]), operand(b)
    n = packed.shape[-1]
    message = f"{call}: the pivots must be integers from 0 to {n - 1}, with shape {packed.shape[:-1]}"
    if pivots.shape != packed.shape[:-1] or not dtypes.is_integer(pivots.dtype):
        raise ArgumentError(message)
    require(ops.all((pivots >= 0) & (pivots < n)), ArgumentError, message)
    dtype = promote([packed.dtype, _checked_dtype([y], check_finite, call)])
    packed, flipped = _transposed(packed, trans, call)
    (packed, x), order = linear_system(packed, y, dtype, call), _row_order(pivots, n)
    if flipped:
        x = _take_rows(_substitute(packed, _substitute(packed, x, True, False), False, True), ops.argsort(order))
    else:
        x = _substitute(packed, _substitute(packed, _take_rows(x, order), True, True), False, False)
    return x[..., 0] if y.ndim == 1 else x


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x = b`, from one triangle of `a`. `trans` is as in `lu_solve`."""
    call = "solve_triangular"
    x, y = matrices(a, call, square=True), operand(b)
    dtype = _checked_dtype([x, y], check_finite, call)
    if y.size and not unit_diagonal:
        require(ops.all(ops.diagonal(x, 0, -2, -1)), MatrixError, f"{call}: singular matrix: a zero is on its diagonal")
    x, flipped = _transposed(x, trans, call)
    result = _substitute(*linear_system(x, y, dtype, call), bool(lower) != flipped, bool(unit_diagonal))
    return result[..., 0] if y.ndim == 1 else result
