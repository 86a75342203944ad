cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._core.memo cimport Memo
from ndfuse._ir.operation cimport Operation

cdef Memo _OUTLINES
cdef dict _SHORT
cdef frozenset _WITH_LAYOUT
cdef object INPUT, IOTA, Library, PART, ROLL, WRAP

@cython.locals(numbers=list, of_inputs=list, parts=list)
cpdef as_member(tuple program)
cpdef tuple short_ones(tuple sizes)

@cython.locals(sizes=tuple, offsets=tuple, rest=tuple)
cdef _without_numbers(primitive, tuple params, tuple shape, list numbers)

@cython.locals(numbers=list, parts=list, step=Operation)
cpdef long long outline_of(Operation operation) except -1
