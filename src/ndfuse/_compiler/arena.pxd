cimport cython

@cython.final
cdef class _Gaps:
    cdef list _edges

    @cython.locals(edges=list, k=Py_ssize_t)
    cdef take(self, length)

    @cython.locals(k=Py_ssize_t)
    cdef free(self, start, stop)

@cython.locals(gaps=_Gaps, offsets=dict, stops=dict)
cpdef placed(arena, specs, alignment)
