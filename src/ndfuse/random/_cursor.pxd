cimport cython
from libc.stdint cimport uint64_t
from ndfuse._core cimport intrinsics

cdef uint64_t WORD_MASK, _FIRST_BLOCK, _LARGEST_BLOCK
cdef object FLOAT64, _LOCK

@cython.final
cdef class Block:
    cdef uint64_t key, first, size
    cdef object words
    cdef dict made, asked_for
    cdef uint64_t place_of(self, uint64_t counter) noexcept
    cdef variates(self, primitive, tuple parameters)

@cython.final
cdef class Cursor:
    cdef uint64_t key, counter
    cdef Block block

    @cython.locals(first=uint64_t)
    cdef uint64_t _moved(self, uint64_t count) noexcept

    @cython.locals(key=uint64_t, first=uint64_t)
    cdef (uint64_t, uint64_t) advance(self, uint64_t count)

    @cython.locals(start=uint64_t, wanted=uint64_t, block=Block)
    cdef Block block_with(self, uint64_t key, uint64_t first, uint64_t count)
