cimport cython
from ndfuse._array.gate cimport Gated, is_passing, numpy_runner, operand_host, operand_size, raw_host, recordable
from ndfuse._array.state cimport ArrayState, Classes, shape_of, strong_value
from ndfuse._array.subscripts cimport get_item, host_for_writing, set_item, transposed, written
from ndfuse._core cimport intrinsics
from ndfuse._core.mode cimport Mode, current_mode

cdef Classes CLASSES
cdef dict _BY_UFUNC
cdef set SCALARS
cdef frozenset _INTEGER_TYPES, _REAL_TYPES
cdef object NO_OPERAND, WRITING, _TRUE, _FALSE

@cython.final
cdef class _Operator(Gated):
    cdef Gated in_place

    cdef apply(self, a, b, bint is_reflected)

    @cython.locals(mode=Mode, writer=Gated, is_done=bint, is_at_once=bint, is_small=bint)
    cdef update(self, ArrayState x, other)

    @cython.locals(mode=Mode, first=double, second=double)
    cpdef update_numpys(self, target, other)
    cdef bint _update_at_once(self, ArrayState x, source, other, Mode mode) except -1

cdef _Operator _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _FLOOR_DIVIDE, _REMAINDER, _POWER, _AND
cdef _Operator _OR, _XOR, _LEFT_SHIFT, _RIGHT_SHIFT, _MATMUL, _EQUAL, _NOT_EQUAL, _LESS
cdef _Operator _LESS_EQUAL, _GREATER, _GREATER_EQUAL, _NEGATIVE, _POSITIVE, _ABSOLUTE, _INVERT

cdef class Operators(ArrayState):
    pass
