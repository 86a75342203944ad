cimport cython

@cython.final
cdef class Memo:
    cdef object __weakref__
    cdef readonly dict recent, older
    cdef readonly Py_ssize_t size
    cpdef get(self, key)
    cpdef put(self, key, value)

cdef long long _SLOTS

@cython.final
cdef class NumberMemo:
    cdef readonly Memo memo
    cdef long long[::1] keys
    cdef list values

    @cython.locals(slot=Py_ssize_t)
    cpdef get(self, long long key)
    cpdef put(self, long long key, value)
