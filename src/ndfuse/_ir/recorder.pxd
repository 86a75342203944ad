cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._ir.node cimport Node

@cython.final
cdef class Keeper:
    cdef set _nodes
    cdef Node _reader

    @cython.locals(node=Node)
    cpdef keep(self, nodes)
