cimport cython

@cython.final
@cython.freelist(64)
cdef class HostBuffer:
    cdef readonly object host
