cimport cython
from ndfuse._array.gate cimport Gated, numpy_runner, operand_host, operand_size
from ndfuse._array.state cimport ArrayState, alone_with, shape_of, size_of, strong_value
from ndfuse._array.subscripts cimport get_item, host_for_writing, set_item, written
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._runtime.budget cimport is_main_thread

cdef set OUR_CLASSES, SCALARS
cdef dict CLASS_FOR
cdef object NO_OPERAND, _FLOAT64, _TRUE, _FALSE, _EXACT_IN_FLOAT
cdef int _OTHER, _SUM, _DIFFERENCE, _PRODUCT, _QUOTIENT, _NEGATION, _MAGNITUDE, _COMPARISON

@cython.final
cdef class _Operator(Gated):
    cdef int arithmetic
    cdef Gated in_place

    cdef apply(self, a, b, bint is_reflected)

    @cython.locals(mode=Mode, kind=int, x=double, y=double)
    cdef _of_floats(self, a, b)

    @cython.locals(mode=Mode, writer=Gated)
    cdef update(self, ArrayState x, other)

@cython.locals(x=ArrayState)
cdef _as_float(value)

cdef _Operator _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _FLOOR_DIVIDE, _REMAINDER, _POWER, _AND
cdef _Operator _OR, _XOR, _LEFT_SHIFT, _RIGHT_SHIFT, _MATMUL, _EQUAL, _NOT_EQUAL, _LESS
cdef _Operator _LESS_EQUAL, _GREATER, _GREATER_EQUAL, _NEGATIVE, _POSITIVE, _ABSOLUTE, _INVERT

cdef class Operators(ArrayState):
    pass
