cimport cython
from ndfuse._array cimport typecheck
from ndfuse._array.state cimport ArrayState, alone_with
from ndfuse._core cimport intrinsics
from ndfuse._core.mode cimport Mode

cdef int _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _NEGATIVE, _ABSOLUTE, _SQRT
cdef int _EQUAL, _NOT_EQUAL, _LESS, _POWER, _LESS_EQUAL, _GREATER, _GREATER_EQUAL
cdef object _FLOAT64, _INT64, _LEAST_EXACT, _EXACT_IN_FLOAT

@cython.locals(x=ArrayState)
cpdef as_float(value)

@cython.locals(x=double, y=double, holds=bint)
cpdef of_floats(int operation, a, b, Mode mode)
