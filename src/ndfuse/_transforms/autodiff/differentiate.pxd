cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._core.memo cimport Memo
from ndfuse._core.mode cimport current_mode
from ndfuse._ir.node cimport Node, apply_operation
from ndfuse._ir.operation cimport Operation
from ndfuse._ir.steps cimport apply_steps
from ndfuse._transforms.autodiff.derivatives cimport Derivatives, is_small_read, is_thin
from ndfuse._transforms.autodiff.pullbacks cimport CallDerivative, Pullback, recall_pullback

cdef object Elementwise, STOP_GRADIENT, GATHER, MATMUL, VIEW
cdef Memo LEARNT
cdef frozenset _INEXACT

cdef bint _is_linear(primitive) except -1
cpdef bint is_locally_constant(equation) except -1

@cython.final
cdef class _CallEquation:
    cdef CallDerivative derivative
    cdef tuple inputs, numbers
    cdef list saved
    cdef Node result

    cdef step_back(self, Derivatives known, bint paced, bint is_seen)

@cython.locals(active=set, derivative=CallDerivative, variables=list, equation=_CallEquation, wanted=tuple)
cdef _record_call(tape, Operation operation, tuple inputs, tuple numbers)

@cython.locals(call=_CallEquation)
cdef _step_back_through(list equations, Derivatives known, set active, bint paced, bint recalls, bint is_seen)

@cython.locals(inputs=tuple, outputs=tuple, params=tuple, wanted=list, given=list, pullback=Pullback)
cdef _step_back(equation, Derivatives known, set active, bint paced, bint recalls, bint is_seen)
