cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._ir.families cimport outline_of, short_ones
from ndfuse._ir.node cimport Node
from ndfuse._ir.operation cimport Operation
from ndfuse._ir.steps cimport expand

cdef Py_ssize_t HELD, READ, REPEATED, WANTED, _NUMBER
cdef long long _latest_mark
cdef long long[::1] _WORDS
cdef object _SAME_WORDS
cdef object ALIAS, CONSTANT, INPUT, PART, VIEW

@cython.final
cdef class Pending:
    cdef readonly list members, leaves, demands, leaf_demands
    cdef readonly bytes key
    cdef readonly Py_ssize_t targets, length
    cdef readonly long long mark
    cdef readonly double work, largest
    cdef readonly bint is_repeated

    @cython.locals(node=Node, x=Node, done=Py_ssize_t)
    cdef _walk(self, targets)
    cdef _add_member(self, Node node)

    @cython.locals(node=Node, x=Node, demand=Py_ssize_t, is_computed=bint, count=Py_ssize_t, operation=Operation)
    cpdef bint survey(self, double limit) except -1

    @cython.locals(reader=Node, demand=Py_ssize_t)
    cdef Py_ssize_t _demand(self, Node node) except -1

    @cython.locals(node=Node, count=Py_ssize_t, parts=list)
    cpdef tuple outline(self)
    cpdef Node at(self, Py_ssize_t place)

    @cython.locals(node=Node, found=dict)
    cpdef list expanded(self, list order)

@cython.final
cdef class _Writer:
    cdef Pending pending
    cdef readonly list program, numbers
    cdef readonly dict positions
    cdef dict places

    @cython.locals(node=Node)
    cpdef add(self, place)

    @cython.locals(operation=Operation, step=Operation, operands=tuple, variables=dict)
    cdef _call(self, place, Node node, demand)
    cdef _position(self, Node x)
    cdef _constant(self, place, parameter, dtype, demand)
    cdef _append(self, primitive, inputs, params, shape, dtype, demand)

@cython.locals(pending=Pending)
cpdef Pending surveyed(targets, double limit=*)
