cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._array.former_memory cimport FormerMemory
from ndfuse._core.collector cimport leave_to_counting
from ndfuse._array.cell cimport Cell, keep_for_good
from ndfuse._core.memo cimport Memo
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._ir.operation cimport weight_of

cdef Cell ALONE
cdef FormerMemory FORMER_MEMORY
cdef Memo _FORMS

@cython.final
cdef class Form:
    cdef readonly object kind, view, base_shape, base_dtype, device, dtype, offset, shape, strides
    cdef readonly double size
    cdef readonly long long number
    cdef readonly bint is_in_c_order, is_whole, writeable
    cdef over(self, base)

@cython.locals(k=Py_ssize_t)
cdef bint _descend(tuple shape, tuple strides) except -1

cdef class ArrayState:
    cdef object __weakref__
    cdef public Cell _cell
    cdef public Form _form
    cdef public double _size
    cdef public object _stamp, _value, _view

@cython.final
cdef class Classes:
    cdef public object array, real

cdef Classes _CLASSES
cdef double _EMPTY
cdef object _FLOAT64, _NDARRAY

cpdef strong_value(ArrayState x)

@cython.locals(x=ArrayState, is_real=bint)
cpdef alone_with(value)

@cython.locals(mode=Mode)
cpdef wrap(value)

@cython.locals(x=ArrayState)
cpdef new_array(kind, Cell cell, view, Form form, Mode mode)
cpdef in_memory_order(host)
cpdef Cell own_cell(ArrayState x)
cpdef view_of(ArrayState x)
cpdef bint is_writeable(ArrayState x) except -1
cpdef set_view(ArrayState x, view)
cpdef take_view(ArrayState x, view)

@cython.locals(form=Form, cell=Cell)
cpdef Form form_of(ArrayState x)

@cython.locals(form=Form)
cpdef Form known_form(kind, view, base_shape, base_dtype, device)
cpdef double size_of(ArrayState x) except -1
cpdef shape_of(ArrayState x)

@cython.locals(form=Form, cell=Cell, mode=Mode, remembered=bint)
cpdef peek(ArrayState x)
cdef _forget_former_memory(list cells)

@cython.locals(array=ArrayState)
cpdef host_if_like(x, dtype, tuple shape, tuple strides)
