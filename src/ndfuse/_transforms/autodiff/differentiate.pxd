cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._core.memo cimport Memo
from ndfuse._ir.node cimport Node, apply_operation
from ndfuse._ir.operation cimport Operation
from ndfuse._ir.steps cimport apply_steps
from ndfuse._transforms.autodiff.derivatives cimport Derivatives, is_small_read, is_thin
from ndfuse._transforms.autodiff.pullbacks cimport CallDerivative, Pullback, recall_pullback

cdef object CALL, Elementwise, STOP_GRADIENT, GATHER, MATMUL, VIEW
cdef Memo LEARNT
cdef frozenset _INEXACT

cdef bint _is_linear(primitive) except -1
cpdef bint is_locally_constant(equation) except -1

@cython.locals(active=set, derivative=CallDerivative, variables=list, saved=list)
cdef _record_call(tape, Operation operation, tuple inputs, tuple numbers)

@cython.locals(inputs=tuple, params=tuple, outputs=tuple, derivative=CallDerivative)
cdef _step_back_call(equation, Derivatives known, bint paced, bint is_seen)

@cython.locals(inputs=tuple, outputs=tuple, wanted=list, given=list, pullback=Pullback)
cdef _step_back(equation, Derivatives known, set active, bint paced, bint recalls, bint is_seen)
