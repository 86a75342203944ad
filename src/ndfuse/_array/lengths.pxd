cimport cython

cdef long long SLOTS
cdef double CHANGING_FROM, SETTLED_FROM, FORGETTING

@cython.final
cdef class Lengths:
    cdef double news
    cdef double[::1] calls, sizes

    @cython.locals(slot="long long")
    cdef bint is_passing(self, double size, double limit) except -1
