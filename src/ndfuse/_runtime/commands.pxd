cimport cython
from ndfuse._backends.cpu.memory cimport HostBuffer

cdef class Command:
    cdef readonly object written
    cpdef run(self, dict buffers, numbers, list finished)

cdef class Launches(Command):
    cdef readonly object arena
    cdef readonly dict homes
    cdef readonly list fresh, inherited, launches, released
    cpdef place_results(self, dict buffers, allocate)

cdef class HostLaunches(Launches):
    cdef readonly object native, table
    cdef readonly list pooled, small
    cdef readonly Py_ssize_t block_bytes, tiles

    @cython.locals(other=HostLaunches)
    cpdef resized(self, specs, launches)
    cpdef run(self, dict buffers, numbers, list finished)
