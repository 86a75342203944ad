cimport cython
from ndfuse._array cimport typecheck
from ndfuse._array.state cimport ArrayState, alone_with
from ndfuse._core cimport intrinsics
from ndfuse._core.mode cimport Mode

cdef int _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _NEGATIVE, _ABSOLUTE, _SQRT, _FLOOR_DIVIDE
cdef int _EQUAL, _NOT_EQUAL, _LESS, _POWER, _LESS_EQUAL, _GREATER, _GREATER_EQUAL
cdef object _FLOAT64, _INT64, power_of, sqrt
cdef double _EXACT

@cython.locals(x=ArrayState)
cdef inline _value(operand)

@cython.locals(value=double)
cdef _of_integers(int operation, double x, double y)

@cython.locals(x=double, y=double, holds=bint, is_x_whole=bint, is_y_whole=bint)
cpdef of_floats(int operation, a, b, Mode mode)
