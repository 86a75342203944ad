cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._ir.node cimport Node, apply_operation
from ndfuse._ir.operation cimport Operation
from ndfuse._ir.steps cimport apply_call, apply_step, as_call, number_node

cdef object ALIAS, CALL, CONSTANT, PART, PLACEHOLDER, VIEW

@cython.final
cdef class _Line:
    cdef public Operation operation
    cdef public tuple places, slots

@cython.final
cdef class Script:
    cdef public tuple constants
    cdef public list lines, results

    @cython.locals(line=_Line, operation=Operation, inputs=tuple, own=tuple, node=Node, k=Py_ssize_t)
    cpdef run(self, list variables, tuple numbers, bint is_recorded)

@cython.locals(node=Node, found=set, waiting=list)
cpdef list nodes_between(given, ends)
cpdef bint is_free(Node node) except -1
cpdef bint is_reshape(Node node) except -1

@cython.locals(node=Node, ends=set, readers=dict, pieces=dict, own=set, calls=set)
cdef dict _pieces(list members, wanted, dict numbers)

cdef _Line _line(Node end, list steps, dict places, dict slots)
