"""Linear algebra: `numpy.linalg`, the Array API's extension, and SciPy's LU and triangular solvers."""

import sys as _sys

import numpy as _np
from numpy.linalg import LinAlgError

from ndfuse._numpy.calls.entry import install as _install
from ndfuse._numpy.products.products import matmul, tensordot, vecdot
from ndfuse.linalg._factorizations import cholesky, det, eig, eigh, eigvals, eigvalsh, qr, slogdet, svd, svdvals
from ndfuse.linalg._norms import cond, matrix_norm, norm, vector_norm
from ndfuse.linalg._products import cross, diagonal, matrix_power, matrix_transpose, multi_dot, outer, trace
from ndfuse.linalg._solvers import inv, lstsq, matrix_rank, pinv, solve, tensorinv, tensorsolve
from ndfuse.linalg._triangular import lu, lu_factor, lu_solve, solve_triangular

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

_install(_sys.modules[__name__], __name__, _np.linalg)
