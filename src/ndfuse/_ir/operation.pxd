cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._core.collector cimport leave_to_counting
from ndfuse._core.memo cimport Memo

cdef Memo _KNOWN

@cython.final
cdef class Operation:
    cdef readonly Py_ssize_t length
    cdef readonly double extent, work
    cdef readonly long long number
    cdef readonly object primitive, shape, dtype, size, touched
    cdef readonly tuple params, numbers, steps
    cdef public object stepping
    cdef public long long outline
    cdef public tuple lengths

cpdef extent_of(primitive, tuple inputs, size)
cpdef double weight_of(elements) except -1

@cython.locals(operation=Operation, parts=list)
cpdef Operation primitive_operation(primitive, tuple params, tuple inputs, spec)

@cython.locals(operation=Operation)
cpdef Operation call_operation(tuple numbers, tuple steps, tuple params)
