cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._array.cell cimport Cell, cell_holding, leaf
from ndfuse._array.state cimport ArrayState, Form, form_of, new_array
from ndfuse._core.memo cimport Memo
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._ir.node cimport Node
from ndfuse._ir.operation cimport Operation, primitive_operation
from ndfuse._ir.steps cimport apply_call, apply_step, is_elementwise_work
from ndfuse._runtime.cuts cimport advance

cdef object CPU, STALE, WRITING
cdef Memo _DENSE_FORMS
cdef Mode DEFAULT_MODE
cdef int NEW, VIEW, SAME, SEVERAL, WRITTEN

@cython.final
cdef class Recipe:
    cdef public int role
    cdef public Form form
    cdef public object outcome, owner
    cdef public list inputs, slots, stored
    cdef public tuple numbers
    cdef public dict variants
    cdef public Operation operation

    @cython.locals(node=Node, numbers=tuple, k=Py_ssize_t)
    cdef follow(self, tuple operands, Mode mode)

    @cython.locals(x=ArrayState, k=Py_ssize_t, places=tuple)
    cdef tuple not_stored(self, operands)

    @cython.locals(x=ArrayState, k=Py_ssize_t)
    cdef bint _reads_whole_bases(self, tuple operands) except -1

    @cython.locals(integer=tuple, slot=tuple)
    cdef tuple _numbers(self, tuple operands)

    @cython.locals(x=ArrayState, node=Node, inputs=tuple, k=Py_ssize_t)
    cdef Node _node(self, tuple operands, tuple numbers)

@cython.locals(node=Node, cell=Cell, form=Form)
cdef Node _plain_node(ArrayState x)
cpdef view_with_form(ArrayState x, Form form, Mode mode)

@cython.locals(form=Form, dense=Form, node=Node)
cpdef detached(ArrayState x, Mode mode)

@cython.locals(base=Node)
cdef Node _stretch_of(ArrayState x, Form form, Mode mode)
cdef Form _dense_form(Form form)
