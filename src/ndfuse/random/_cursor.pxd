cimport cython
from libc.stdint cimport uint64_t
from ndfuse._core cimport intrinsics

cdef uint64_t WORD_MASK, _FIRST_BLOCK, _LARGEST_BLOCK
cdef object FLOAT64, _LOCK

@cython.final
cdef class Block:
    cdef uint64_t key, first, size
    cdef object words
    cdef dict made
    cdef set asked_for
    cdef variates(self, primitive, tuple parameters)

@cython.final
cdef class Cursor:
    cdef uint64_t key, counter
    cdef Block block
    cdef uint64_t _advance(self, uint64_t count) noexcept
    cpdef tuple take(self, count)

    @cython.locals(key=uint64_t, first=uint64_t, start=uint64_t, wanted=uint64_t, block=Block)
    cdef tuple host_words(self, uint64_t count)
