cimport cython
from ndfuse._backends.cpu.memory cimport HostBuffer
from ndfuse._ir.node cimport Node
from ndfuse._ir.operation cimport Operation
from ndfuse._ir.pending cimport Pending
from ndfuse._ir.steps cimport expand
from ndfuse._runtime.ledger cimport Ledger

cdef Ledger LEDGER
cdef object ALIAS, CALL, CONSTANT, OVERLAY, PART, UPDATE, VIEW, _NDARRAY, _asarray

@cython.locals(member=Node, node=Node, k=Py_ssize_t, number=Py_ssize_t, wanted=set)
cpdef step_through(Pending pending)
cdef _step(Node node, bint is_wanted, set wanted)

@cython.final
cdef class _Viewer:
    cdef object axes, dtype, offset, shape, strides, whole
    cdef over(self, base)

@cython.locals(viewer=_Viewer)
cdef _view(Operation operation, base)

@cython.final
cdef class _Script:
    cdef list last
    cdef bint writes

cdef _Script _script_of(Operation operation)

@cython.locals(variables=list, last=list, k=Py_ssize_t, number=Py_ssize_t, step=Operation, places=tuple)
cdef _call(Operation operation, list operands, tuple numbers)
cdef _reference(primitive, list operands, tuple params)
cdef _value(Node node)
cdef _settle_copy(Node node)
cdef _compute(Node node)
cdef _own_memory(value, Node node, list operands)

@cython.locals(base=Node, value=Node)
cdef _update(Node node, set wanted)
