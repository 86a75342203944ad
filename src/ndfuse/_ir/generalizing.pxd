cimport cython
from ndfuse._core.memo cimport Memo

cdef Memo _FAMILIES

@cython.final
cdef class _Family:
    cdef Py_ssize_t attempts
    cdef list patterns, samples

@cython.locals(family=_Family)
cpdef fitted(key, learner)
cdef tuple _taken_apart(x)
cdef _add_parts(items, list outline, list numbers)
