cimport cython
from ndfuse._core cimport intrinsics

@cython.final
cdef class Mode:
    cdef public Py_ssize_t eager_below, cpu_eager_below
    cdef public bint lazy
    cdef public object device, scope
    cdef public tuple recorders
    cdef public frozenset joined, reported
    cdef public bint is_strict
    cpdef bint is_small(self, double size) noexcept

cdef object _MODE

cpdef Mode current_mode()

@cython.locals(mode=Mode)
cpdef bint is_lazy_on_cpu_by_default() except -1
