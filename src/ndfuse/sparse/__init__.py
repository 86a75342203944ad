"""Sparse matrices and vectors with the names of `scipy.sparse`, whose values live on a device and have gradients."""

import sys as _sys

from ndfuse._core.naming import claim_classes as _claim_classes
from ndfuse._numpy.calls.entry import install as _install
from ndfuse.sparse._arrays import coo_array, csc_array, csr_array, issparse, sparray
from ndfuse.sparse._creation import diags, diags_array, eye, eye_array, random, random_array

__all__ = [
    "coo_array",
    "csc_array",
    "csr_array",
    "diags",
    "diags_array",
    "eye",
    "eye_array",
    "issparse",
    "random",
    "random_array",
    "sparray",
]

_claim_classes(globals())

_install(_sys.modules[__name__], __name__)
