cimport cython
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._ir.node cimport Node, apply_operation, apply_primitive
from ndfuse._ir.operation cimport Operation

cdef dict JOINABLE
cdef Operation _KEEPING

cpdef bint is_conditional() except -1
cpdef bint has_joined_all(Mode mode) except -1

@cython.locals(node=Node)
cpdef Node evaluated(data, shape, dtype, device=*)

@cython.locals(node=Node)
cpdef Node placeholder(shape, dtype)
cpdef Node keeper(nodes)
