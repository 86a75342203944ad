cimport cython
from ndfuse._ir.node cimport Node
from ndfuse._ir.operation cimport Operation
from ndfuse._ir.steps cimport apply_call, apply_steps

cdef object CONSTANT, Elementwise, MATMUL, Movement, REDUCE, VIEW

@cython.final
cdef class _Pullback:
    cdef Operation operation
    cdef list places
    cdef tuple numbers
    cdef bint is_view
    cdef Node apply(self, tuple variables)

@cython.locals(inputs=tuple, result=Node, operation=Operation, pullback=_Pullback, variables=tuple, found=list)
cpdef list recall_pullback(equation, Node cotangent, list wanted, rules)
cdef bint _is_number(Node x) except -1
