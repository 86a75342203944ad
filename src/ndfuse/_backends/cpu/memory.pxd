cimport cython

@cython.final
@cython.freelist(64)
@cython.no_gc
cdef class HostBuffer:
    cdef readonly object host
