cimport cython
from ndfuse._array.gate cimport is_small, small_host

cdef object Array, FLOAT64, INT64, MAX_SIZE, _FLOAT64, _LEAST, _MOST

@cython.final
cdef class Check:
    cdef readonly object rule, fails, error

@cython.final
cdef class Distribution:
    cdef readonly object name, formula, first_dtype
    cdef readonly tuple checks

cpdef as_inexact(dtype, call, bint real=*)
cpdef as_parameter(x, dtype, call)
cpdef tuple result_shape(size, parameters, call)
