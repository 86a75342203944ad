cimport cython
from ndfuse._array.cell cimport Cell

@cython.final
cdef class FormerMemory:
    cdef dict _watched
    cdef long long _fresh_bytes

    cpdef list enter(self, base, Cell cell)

    @cython.locals(cell=Cell)
    cdef list _audit(self)
