cimport cython

@cython.final
cdef class Memo:
    cdef readonly dict recent, older
    cdef readonly Py_ssize_t size
    cpdef get(self, key)
    cpdef put(self, key, value)
