cimport cython
from ndfuse._ir.node cimport Node

@cython.final
cdef class Ledger:
    cdef readonly list nodes
    cdef public long long fresh_bytes, allowance, room
    cpdef enter(self, Node node)
    cpdef bint is_due(self) except -1
