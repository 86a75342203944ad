cimport cython
from libc.stdint cimport uint64_t
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse.random._cursor cimport Block, Cursor

cdef object FLOAT64
cdef tuple _IN_FLOAT64

cdef class Draw:
    cdef readonly object stream, dtype, xp
    cdef readonly tuple shape
    cdef Cursor cursor

    @cython.locals(mode=Mode)
    cdef (uint64_t, uint64_t) take(self, uint64_t count)
    cpdef words(self)
    cpdef variates(self, primitive, dtype=*)

cdef class NumberDraw(Draw):
    @cython.locals(block=Block, key=uint64_t, first=uint64_t)
    cpdef words(self)

    @cython.locals(block=Block, key=uint64_t, first=uint64_t)
    cpdef variates(self, primitive, dtype=*)

cdef class HostDraw(Draw):
    cdef _count(self)

    @cython.locals(block=Block, count=uint64_t, key=uint64_t, first=uint64_t)
    cdef tuple _next_words(self)
    cdef _part(self, whole, start)

    @cython.locals(block=Block)
    cpdef words(self)

    @cython.locals(block=Block)
    cpdef variates(self, primitive, dtype=*)

    @cython.locals(block=Block)
    cdef _of_numbers(self, primitive, tuple numbers)
