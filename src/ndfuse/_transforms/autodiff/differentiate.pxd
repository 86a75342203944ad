cimport cython
from ndfuse._ir.node cimport Node
from ndfuse._transforms.autodiff.derivatives cimport Derivatives, is_thin
from ndfuse._transforms.autodiff.pullbacks cimport recall_pullback

cdef object Elementwise, STOP_GRADIENT, GATHER, MATMUL, VIEW
cdef frozenset _INEXACT

cdef bint _is_linear(primitive) except -1
cpdef bint is_locally_constant(equation) except -1

@cython.locals(inputs=tuple, outputs=tuple, wanted=list, given=list, side=Py_ssize_t)
cdef _step_back(equation, Derivatives known, set active, bint paced, bint recalls)
