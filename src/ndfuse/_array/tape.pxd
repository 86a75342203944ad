cimport cython
from ndfuse._array cimport typecheck
from ndfuse._array.recipes cimport Recipe, detached
from ndfuse._array.state cimport ArrayState, Form, form_of, strong_value
from ndfuse._core.memo cimport Memo, NumberMemo
from ndfuse._core.mode cimport Mode
from ndfuse._ir.bind cimport has_joined_all

cdef Memo _CALLS
cdef NumberMemo _PAIRS
cdef dict _NUMBER_FORMS
cdef set OUR_CLASSES
cdef dict JOINABLE

@cython.final
cdef class _Pair:
    cdef object function, known
    cdef Form first, second

cdef class Remembered:
    cdef readonly long long number
    cdef readonly object general, number_dtypes
    cdef public bint gives_arrays, gives_new_arrays, is_refused
    cdef readonly bint writes

    cdef _sighted(self, tuple key, call, Py_ssize_t sightings, bint is_hot)
    cdef _sighted_pair(self, _Pair pair, Py_ssize_t sightings, tuple arguments, tuple operands, bint is_hot)

    @cython.locals(work=tuple)
    cdef Recipe _variant(self, Recipe recipe, key, operands, args, kwargs)

    @cython.locals(recipe=Recipe, pair=_Pair, key="long long", operands=tuple)
    cdef recall_pair(self, a, b, Mode mode, bint is_hot)

    @cython.locals(recipe=Recipe, key=tuple, operands=list, parts=list)
    cdef recall(self, tuple args, dict kwargs, Mode mode, bint is_hot)

@cython.locals(form=Form, x=ArrayState, k=Py_ssize_t, number=Py_ssize_t, has_copies=bint)
cdef bint _detach_all(list parts, list operands, Mode mode) except -1
cpdef bint may_recall(Mode mode) except -1

@cython.locals(x=ArrayState)
cdef Form _operand_form(value)

@cython.locals(x=ArrayState)
cdef _operand(value)

@cython.locals(x=ArrayState, form=Form)
cdef bint _describe(values, list parts, list operands) except -1

@cython.locals(x=ArrayState)
cdef bint _are_in_c_order(list operands) except -1
