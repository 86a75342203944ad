cimport cython
from ndfuse._core.mode cimport current_mode
from ndfuse._ir.node cimport Node
from ndfuse._ir.operation cimport Operation, primitive_operation
from ndfuse._ir.scripts cimport Script, is_free, is_reshape, nodes_between
from ndfuse._transforms.autodiff.derivatives cimport Derivatives

cdef object CONSTANT, MATMUL, VIEW

@cython.final
cdef class Pullback:
    cdef public Script script
    cdef public list operands, thin
    cdef public bint is_replayable

    @cython.locals(places=list, done=Py_ssize_t, k=Py_ssize_t)
    cdef apply(self, tuple inputs, list given, tuple numbers, Derivatives known, bint is_seen)

@cython.final
cdef class CallDerivative:
    cdef public Script forward
    cdef public Pullback pullback
    cdef public Py_ssize_t length

@cython.locals(inputs=tuple, outputs=tuple, result=Node, operation=Operation, key=list)
cpdef Pullback recall_pullback(equation, list cotangents, list wanted, rules)
cdef bint _is_number(Node x) except -1
