"""Factorisations and solvers from LAPACK, over the last two axes.

Operands have one dtype, of single or double precision, and the same batch axes. No primitive raises on its data:
those that can fail give NaN, and as their last result a flag that is false if any matrix failed. A node that raised
would raise again in whichever later line evaluated it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndfuse._core.dtypes import BOOL, INT32, HostArray, complex_dtype, real_dtype
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind_several
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import PRIMITIVES, Composite, Library, Spec, Typed
from ndfuse._ir.rules import factorizations, solvers
from ndfuse._ir.rules.stacks import with_leading_axis


def _fallible(name: str, routine: Callable[..., Any], specs: Callable[..., list[Spec]], **rules: Any) -> Library:
    def reference(*arguments: Any) -> tuple[Any, ...]:
        try:
            results = routine(*arguments)
        except np.linalg.LinAlgError:
            return *(np.full(shape, np.nan, dtype) for shape, dtype in specs(*arguments)), np.False_
        return *(results if isinstance(results, tuple) else (results,)), np.True_

    def batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, *params: Any) -> tuple[Node, ...]:
        *results, succeeded = bind_several(PRIMITIVES[name], tuple(inputs), *params)
        return *results, nodes.broadcast(succeeded, (size,))

    rules.setdefault("batch", batch)
    return Library(name, reference, _several(lambda *arguments: [*specs(*arguments), Spec((), BOOL)]), **rules)


def _several(specs: Callable[..., list[Spec]]) -> Any:
    """`Library.spec` is typed for a single result."""
    return specs


def _infallible(name: str, reference: Callable[..., Any], specs: Callable[..., list[Spec]], **rules: Any) -> Library:
    """A primitive that takes one stack of matrices, has several results, and cannot fail."""

    def batch(inputs: tuple[Node, ...], batched: Sequence[bool], size: int, *params: Any) -> tuple[Node, ...]:
        return bind_several(PRIMITIVES[name], inputs, *params)

    return Library(name, reference, _several(specs), batch=batch, **rules)


def _matrices(a: Typed, rows: int, columns: int) -> Spec:
    return Spec((*a.shape[:-2], rows, columns), a.dtype)


def _diagonals(a: Typed, dtype: Any) -> Spec:
    return Spec((*a.shape[:-2], min(a.shape[-2:])), dtype)


# The right-hand sides are the columns of a matrix.
SOLVE = _fallible(
    "solve",
    np.linalg.solve,
    lambda a, b: [Spec(b.shape, b.dtype)],
    jvp=solvers.solve_jvp,
    vjp=solvers.solve_vjp,
    batch=solvers.solve_batch,
)

# The lower factor, from the lower triangle.
CHOLESKY = _fallible(
    "cholesky", np.linalg.cholesky, lambda a: [Spec(a.shape, a.dtype)], jvp=factorizations.cholesky_jvp
)


def _svd_specs(a: Typed, full: bool, vectors: bool) -> list[Spec]:
    (m, n), values = a.shape[-2:], _diagonals(a, real_dtype(a.dtype))
    if not vectors:
        return [values]
    return [_matrices(a, m, m if full else min(m, n)), values, _matrices(a, n if full else min(m, n), n)]


SVD = _fallible("svd", np.linalg.svd, _svd_specs, jvp=factorizations.svd_jvp)

EIGH = _fallible(
    "eigh",
    lambda a, triangle, vectors: (np.linalg.eigh if vectors else np.linalg.eigvalsh)(a, triangle),
    lambda a, triangle, vectors: [_diagonals(a, real_dtype(a.dtype)), Spec(a.shape, a.dtype)][: 1 + vectors],
    jvp=factorizations.eigh_jvp,
)


def _eig(a: HostArray, vectors: bool) -> tuple[HostArray, ...]:
    results = np.linalg.eig(a) if vectors else (np.linalg.eigvals(a),)
    return tuple(part.astype(complex_dtype(a.dtype), copy=False) for part in results)


def _eig_specs(a: Typed, vectors: bool) -> list[Spec]:
    dtype = complex_dtype(a.dtype)
    return [_diagonals(a, dtype), Spec(a.shape, dtype)][: 1 + vectors]


EIG = _fallible("eig", _eig, _eig_specs, jvp=factorizations.eig_jvp)


def _qr(a: HostArray, mode: Any) -> tuple[Any, ...]:
    return (np.linalg.qr(a, "r"),) if mode == "r" else tuple(np.linalg.qr(a, mode))


def _qr_specs(a: Typed, mode: str) -> list[Spec]:
    m, n = a.shape[-2:]
    if mode == "raw":
        return [_matrices(a, n, m), _diagonals(a, a.dtype)]
    k = m if mode == "complete" else min(m, n)
    return [_matrices(a, k, n)] if mode == "r" else [_matrices(a, m, k), _matrices(a, k, n)]


# The mode is one of NumPy's.
QR = _infallible("qr", _qr, _qr_specs, jvp=factorizations.qr_jvp)

SLOGDET = _infallible(
    "slogdet",
    lambda a: tuple(np.linalg.slogdet(a)),
    lambda a: [Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], real_dtype(a.dtype))],
    jvp=solvers.slogdet_jvp,
)


def _cofactors(a: HostArray) -> HostArray:
    determinants = np.linalg.det(a)
    singular = determinants == 0
    result = np.full(a.shape, np.nan, a.dtype)
    regular = np.isfinite(determinants) & ~singular
    result[regular] = determinants[regular][:, None, None] * np.linalg.inv(a[regular]).mT
    singular &= np.isfinite(a).all((-2, -1))
    left, values, right = np.linalg.svd(a[singular])
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[:, None, :]).prod(-1)
    result[singular] = np.linalg.det(left @ right)[:, None, None] * np.conj((left * others[:, None, :]) @ right)
    return result


DET = Library(
    "det", np.linalg.det, lambda a: (a.shape[:-2], a.dtype), jvp=solvers.det_jvp, batch=with_leading_axis("det")
)

# The derivative of the determinant by each element, which a singular matrix has too.
COFACTORS = Library(
    "cofactors",
    _cofactors,
    lambda a: (a.shape, a.dtype),
    jvp=solvers.cofactors_jvp,
    batch=with_leading_axis("cofactors"),
)


# The second operand, which is the pseudo-inverse of the first, and is differentiated as that. The singular vectors
# that it was made from have no derivatives where singular values repeat.
PSEUDO_INVERSE: Composite = Composite(
    "pseudo_inverse",
    lambda a, inverse: (inverse,),
    jvp=solvers.pseudo_inverse_jvp,
    batch=lambda inputs, batched, size: bind_several(PSEUDO_INVERSE, nodes.stacked(inputs, batched, size)),
)


def _lu(a: HostArray) -> tuple[HostArray, HostArray]:
    from scipy.linalg import get_lapack_funcs

    getrf = get_lapack_funcs("getrf", dtype=a.dtype)
    packed, pivots = np.empty(a.shape, a.dtype), np.empty(*_diagonals(a, INT32))
    for at in np.ndindex(a.shape[:-2]) if a.size else ():
        packed[at], pivots[at], _ = getrf(a[at])
    return packed, pivots


# Both triangles in one matrix, and for each step the row that was swapped in.
LU = _infallible("lu", _lu, lambda a: [Spec(a.shape, a.dtype), _diagonals(a, INT32)], jvp=factorizations.lu_jvp)


def _row_order(pivots: HostArray, rows: int) -> HostArray:
    orders = np.empty((*pivots.shape[:-1], rows), INT32)
    for at in np.ndindex(pivots.shape[:-1]):
        order = list(range(rows))
        for step, pivot in enumerate(np.clip(pivots[at], 0, rows - 1).tolist()):
            order[step], order[pivot] = order[pivot], order[step]
        orders[at] = order
    return orders


# Where each row comes from after the swaps of LU.
ROW_ORDER = Library(
    "row_order",
    _row_order,
    lambda pivots, rows: ((*pivots.shape[:-1], rows), INT32),
    batch=with_leading_axis("row_order"),
)


def _solve_triangular(a: HostArray, b: HostArray, lower: bool, unit_diagonal: bool) -> HostArray:
    from scipy.linalg import get_blas_funcs

    trsm = get_blas_funcs("trsm", dtype=a.dtype)
    x = np.empty(b.shape, b.dtype)
    for at in np.ndindex(b.shape[:-2]) if b.size else ():
        flip = a[at].flags.c_contiguous  # its transpose is then in Fortran order, which BLAS reads with no copy
        x[at] = trsm(1, a[at].T if flip else a[at], b[at], lower=lower != flip, trans_a=flip, diag=unit_diagonal)
    return x


# A zero on the diagonal gives infinities or NaN.
SOLVE_TRIANGULAR = Library(
    "solve_triangular",
    _solve_triangular,
    lambda a, b, *_: (b.shape, b.dtype),
    jvp=solvers.triangular_jvp,
    vjp=solvers.triangular_vjp,
    batch=solvers.triangular_batch,
)
