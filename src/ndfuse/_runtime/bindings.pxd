cimport cython
from ndfuse._core.memo cimport Memo
from ndfuse._ir.node cimport Node
from ndfuse._ir.operation cimport Operation
from ndfuse._ir.pending cimport Pending

cdef Memo _PLACES

@cython.final
cdef class Places:
    cdef readonly object first
    cdef readonly dict of_position
    cdef readonly list inputs, numbers, order

    @cython.locals(numbers=list, node=Node, operation=Operation)
    cpdef member(self, Pending pending)

@cython.locals(places=Places)
cpdef Places places_for(Pending pending)

@cython.final
cdef class Binding:
    cdef readonly object executable
    cdef readonly Places places
    cdef readonly list overwritten, results
