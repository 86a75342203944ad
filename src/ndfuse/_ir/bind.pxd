cimport cython
from ndfuse._core.mode cimport current_mode
from ndfuse._ir.node cimport Node, apply_operation
from ndfuse._ir.operation cimport Operation

cdef dict JOINABLE
cdef Operation _KEEPING

cpdef Node keeper(nodes)
