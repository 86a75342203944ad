"""Cholesky, QR, singular values, eigenvalues and determinants, of a matrix or of each in a stack."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import pending_node
from ndfuse._core.errors import ArgumentError
from ndfuse._ir.bind import is_conditional
from ndfuse._ir.primitives.linalg import CHOLESKY, DET, EIG, EIGH, QR, SLOGDET, SVD
from ndfuse._numpy.calls import library
from ndfuse._numpy.calls.gated import gated
from ndfuse.linalg._operands import adjoint, cast, checked, in_double, lapack_matrices, results_of


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@gated(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    """The lower triangular `L` with `a = L @ Lᴴ`, or the upper `U` with `a = Uᴴ @ U`. Only that triangle is read."""
    x = lapack_matrices(a, "cholesky", square=True)
    failure = "cholesky: Matrix is not positive definite"
    (lower,) = checked(CHOLESKY, [ops.matrix_transpose(x) if upper else x], failure=failure)
    return ops.copy(ops.matrix_transpose(lower), "C") if upper else lower


def qr(a: Any, mode: str = "reduced") -> Any:
    """Orthonormal `Q` and upper triangular `R` with `a = Q @ R`.

    The mode "complete" makes `Q` square, "r" gives `R` alone, and "raw" gives LAPACK's reflectors and their scales.
    """
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ArgumentError(f"qr: mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    results = results_of(QR, [lapack_matrices(a, "qr")], mode)
    return results[0] if mode == "r" else results if mode == "raw" else QRResult(*results)


def _eigh(a: Any, triangle: str, vectors: bool, call: str) -> list[Array]:
    if triangle not in ("L", "U", "l", "u"):
        raise ArgumentError(f"{call}: UPLO must be 'L' or 'U', not {triangle!r}")
    x = lapack_matrices(a, call, square=True)
    return checked(EIGH, [x], triangle.upper(), vectors, failure=f"{call}: Eigenvalues did not converge")


@gated(lambda *args, **kwargs: EighResult._make(np.linalg.eigh(*args, **kwargs)))
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, read from one triangle, and its eigenvectors as columns."""
    return EighResult(*_eigh(a, UPLO, True, "eigh"))


@gated(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    """The eigenvalues that `eigh` gives."""
    return _eigh(a, UPLO, False, "eigvalsh")[0]


def _eig(a: Any, vectors: bool, call: str) -> list[Array]:
    failure = f"{call}: the array contains infs or NaNs, or its eigenvalues did not converge"
    x = lapack_matrices(a, call, square=True)
    results = checked(EIG, [x], vectors, failure=failure)
    node = pending_node(results[0])
    if x.dtype.kind == "c" or (node is not None and node.is_abstract) or is_conditional() or results[0].imag.any():
        return results
    return [part.real.copy() for part in results]


def _numpy_eig(a: Any) -> EigResult:
    values, vectors = np.linalg.eig(a)
    is_real = a.dtype.kind != "c" and not values.imag.any()
    return EigResult._make((values.real, vectors.real) if is_real else (values, vectors))


@gated(_numpy_eig)
def eig(a: Any) -> EigResult:
    """The eigenvalues of a square matrix, and its right eigenvectors as columns.

    As in NumPy, both are real if the matrix and all its eigenvalues are. Where values cannot be read, as inside
    `vmap`, they are complex.
    """
    return EigResult(*_eig(a, True, "eig"))


def eigvals(a: Any) -> Array:
    """The eigenvalues that `eig` gives."""
    return _eig(a, False, "eigvals")[0]


def singular(a: Any, call: str, *, vectors: bool, full: bool = False, hermitian: bool = False) -> list[Array]:
    """`U`, `S` and `Vh`, or `S` alone, with errors that name `call`."""
    if not hermitian:
        return checked(SVD, [lapack_matrices(a, call)], full, vectors, failure=f"{call}: SVD did not converge")
    values, *bases = _eigh(a, "L", vectors, call)
    order = ops.argsort(abs(values))[..., ::-1]
    values = ops.take_along_axis(values, order, -1)
    if not vectors:
        return [abs(values)]
    u = ops.take_along_axis(bases[0], order[..., None, :], -1)
    return [u, abs(values), adjoint(u * ops.copysign(1.0, values)[..., None, :])]


def _numpy_svd(*args: Any, **kwargs: Any) -> Any:
    results = np.linalg.svd(*args, **kwargs)
    return SVDResult._make(results) if isinstance(results, tuple) else results


@gated(_numpy_svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """Unitary `U` and `Vh`, and descending singular values `S`, with `a = U @ diag(S) @ Vh`; or `S` alone."""
    results = singular(a, "svd", vectors=bool(compute_uv), full=bool(full_matrices), hermitian=hermitian)
    return SVDResult(*results) if compute_uv else results[0]


def svdvals(x: Any, /) -> Array:
    """The singular values, in descending order."""
    return singular(x, "svdvals", vectors=False)[0]


def slogdet(a: Any) -> SlogdetResult:
    """The determinant's sign, or its phase if complex, and the logarithm of its magnitude."""
    return SlogdetResult(*results_of(SLOGDET, [lapack_matrices(a, "slogdet", square=True)]))


@gated(np.linalg.det)
def det(a: Any) -> Array:
    """The determinant."""
    x = lapack_matrices(a, "det", square=True)
    return cast(library.call(DET, [in_double(x)]), x.dtype)
