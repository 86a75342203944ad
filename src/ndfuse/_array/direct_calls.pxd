cimport cython
from ndfuse._array cimport typecheck
from ndfuse._array.state cimport ArrayState
from ndfuse._core cimport host_loops

cdef object NDARRAY, _ADD, _MATMUL, _MULTIPLY, _zeros, sqrt
cdef Py_ssize_t _MAX_NESTING

@cython.locals(x=ArrayState)
cdef _host(value)

@cython.locals(is_named=Py_ssize_t)
cdef _axis(tuple args, dict kwargs, default, Py_ssize_t others)
cdef bint _add_leaves(items, list shape, Py_ssize_t depth, list leaves) except -1

cdef class Direct:
    cdef value(self, tuple args, dict kwargs)

cdef class Fold(Direct):
    cdef object ufunc
    cdef bytes chars
    cdef bint is_mean
    cdef value(self, tuple args, dict kwargs)

cdef class Product(Direct):
    cdef value(self, tuple args, dict kwargs)

cdef class Length(Direct):
    cdef value(self, tuple args, dict kwargs)

cdef class Join(Direct):
    cdef object axis
    cdef int least_rank
    cdef bint is_new_axis
    cdef value(self, tuple args, dict kwargs)

cdef class Nested(Direct):
    @cython.locals(shape=list, leaves=list)
    cdef value(self, tuple args, dict kwargs)

cdef class Zeros(Direct):
    cdef value(self, tuple args, dict kwargs)
