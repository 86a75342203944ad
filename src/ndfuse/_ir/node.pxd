cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._ir.operation cimport Operation, extent_of, primitive_operation, weight_of

cdef long long _latest_serial
cdef object CPU, Transfer, WITH_FUNCTIONS
cdef long long _ALWAYS_FITS

cpdef long long next_serial() noexcept

@cython.final
@cython.freelist(256)
cdef class Node:
    cdef object __weakref__
    cdef public object primitive, shape, dtype, size, data, device
    cdef public tuple inputs, params
    cdef public list users
    cdef public Operation operation
    cdef public bint computed
    cdef public long long depth, small_steps, mark, place, claim
    cdef public double largest, serial

    @cython.locals(operand=Node, depth="long long")
    cdef link(self, device, double extent, bint is_plain)
    cdef check_fits(self, touched)
    cpdef Operation find_operation(self)

    @cython.locals(operand=Node)
    cpdef become(self, Node other)

    @cython.locals(length=Py_ssize_t)
    cpdef add_user(self, user)

    @cython.locals(known=list, live=list)
    cdef _forget_old_users(self)
    cdef bint _is_user(self, user) except -1
    cpdef bint has_user_besides(self, user) except -1
    cpdef bint has_holder(self) except -1
    cpdef settle(self, data)

@cython.locals(node=Node)
cpdef Node apply_operation(Operation operation, tuple inputs, tuple params)

@cython.locals(node=Node, operation=Operation)
cpdef Node apply_primitive(primitive, tuple inputs, tuple params)

@cython.locals(node=Node, x=Node, found=dict, ancestors=list, done=Py_ssize_t)
cpdef list pending_ancestors(starts)
