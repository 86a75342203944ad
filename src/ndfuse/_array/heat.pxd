cimport cython
from ndfuse._runtime.budget cimport Budget

cdef Budget BUDGET
cdef long long SLOTS, WAYS, _PATH_MASK
cdef double AGEING, HOT, COOLED, CALL_WORK

@cython.final
cdef class Heat:
    cdef public long long path, scalar_run
    cdef public bint is_on, is_recording
    cdef public double lightest, threshold
    cdef long long[::1] paths
    cdef double[::1] work

    cdef void extend(self, long long token) noexcept

    @cython.locals(slot="long long", elements="long long", work=double, enough=double)
    cdef bint is_hot(self, long long code, double size, double limit) except -1

    @cython.locals(slot="long long", first="long long", coldest="long long")
    cdef Py_ssize_t _slot(self) except -1
    cdef bint defers_scalars(self) noexcept
