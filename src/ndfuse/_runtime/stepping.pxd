cimport cython
from ndfuse._backends.cpu.memory cimport HostBuffer
from ndfuse._core cimport host_loops, intrinsics
from ndfuse._ir.node cimport Node
from ndfuse._ir.operation cimport Operation
from ndfuse._ir.pending cimport Pending
from ndfuse._ir.steps cimport expand
from ndfuse._runtime.ledger cimport Ledger

cdef Ledger LEDGER
cdef object ALIAS, CALL, CONSTANT, OVERLAY, PART, SCALE, UPDATE, VIEW, _NDARRAY, _UFUNC, _asarray

@cython.locals(member=Node, node=Node, k=Py_ssize_t, number=Py_ssize_t, wanted=set)
cpdef step_through(Pending pending)
cdef _step(Node node, bint is_wanted, set wanted)

@cython.final
cdef class _Viewer:
    cdef object layout
    cdef tuple shape, strides
    cdef Py_ssize_t offset
    cdef bint is_empty, is_reshape, is_whole
    cdef over(self, base)

cdef _Viewer _viewer_of(Operation operation, size)

@cython.final
cdef class _Step:
    cdef Operation operation
    cdef readonly tuple places
    cdef readonly Py_ssize_t result
    cdef public tuple last

@cython.final
cdef class _Script:
    cdef tuple blanks
    cdef list numbers, steps
    cdef bint writes

@cython.locals(operation=Operation)
cdef _Script _script_of(Node call)

@cython.locals(variables=list, script=_Script, k=Py_ssize_t, known=tuple, step=_Step, operation=Operation)
@cython.locals(place=Py_ssize_t)
cdef _call(Node call, list operands)
cdef _reference(Operation operation, list operands, tuple params)

@cython.locals(base=Node)
cdef _value(Node node)
cdef _settle_copy(Node node)

@cython.locals(operands=list)
cdef _compute(Node node)
cdef _own_memory(value, Node node, list operands)

@cython.locals(base=Node, value=Node)
cdef _update(Node node, set wanted)
