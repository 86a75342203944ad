cimport cython
from ndfuse._array cimport typecheck
from ndfuse._core cimport intrinsics
from ndfuse._core cimport host_loops
from ndfuse._array.cell cimport Cell
from ndfuse._array.gate cimport Gated, is_on_host, numpy_runner, operand_size, small_host, view_of_host
from ndfuse._array.heat cimport Heat
from ndfuse._array.recipes cimport view_with_form
from ndfuse._array.state cimport ArrayState, Classes, Form, alone_with, form_of, known_form, shape_of, size_of, strong_value, wrap
from ndfuse._core.memo cimport NumberMemo
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._runtime.budget cimport is_main_thread

cdef Cell ALONE
cdef Heat HEAT
cdef NumberMemo _VIEWS
cdef Gated _ASSIGN, _FILL_UNDER
cdef Classes CLASSES
cdef set OUR_CLASSES
cdef object BOOL, FLOAT64, NDARRAY
cdef frozenset _INTEGERS
cdef long long _NOT_BASIC

@cython.locals(x=ArrayState)
cdef _integer(item)

cdef long long _mixed(long long token, item) except -2

@cython.locals(bounds=slice)
cdef long long _item_token(long long token, item) except -2

@cython.locals(token="long long", items=tuple)
cdef long long _token(key) except -2

@cython.locals(bounds=slice, known=slice, items=tuple, others=tuple, k=Py_ssize_t)
cdef bint _is_same_key(key, plain) except -1

@cython.locals(items=tuple)
cdef bint _is_element(ArrayState x, key) except -1

cdef _on_host(ArrayState x, key, Mode mode)

@cython.locals(form=Form, known=tuple, name="long long")
cdef _remembered_view(ArrayState x, key, long long token, Mode mode)

@cython.locals(shape=tuple, strides=tuple, items=tuple, extents=list, steps=list, axis=Py_ssize_t, spare=Py_ssize_t)
cdef _subscripted(layout, key)

@cython.locals(mode=Mode, token="long long", is_element=bint)
cpdef get_item(ArrayState x, key)

@cython.locals(mode=Mode)
cpdef transposed(ArrayState x)

@cython.locals(size=double, axis=Py_ssize_t)
cdef double _sliced_size(tuple shape, list items) except -1

cdef _index_host(ArrayState index, host_if_small, double allowance, Mode mode)

@cython.locals(picks=double, is_counted=bint)
cdef double _most_picks(items, bint counts_masks) except -2

@cython.locals(mode=Mode, picks=double, each=double, items=list)
cpdef small_key(ArrayState x, key, host_if_small, double allowance)

@cython.locals(mask=ArrayState, count=double, each=double, work=double)
cdef _middling_mask(ArrayState x, key, Mode mode, bint may_evaluate)
cdef _positions(ArrayState x, key, Mode mode, bint is_read)
cdef _picked(ArrayState x, key, Mode mode)
cdef bint _is_mask_of(x, key) except -1

@cython.locals(is_fill=bint, is_small_fill=bint)
cdef _set_picks(ArrayState x, key, value, double size, Mode mode)

@cython.locals(mode=Mode, token="long long", size=double, is_eager=bint, target=ArrayState, source=ArrayState)
cpdef set_item(ArrayState x, key, value)

@cython.locals(x=ArrayState)
cdef bint _is_evaluated(value) except -1

@cython.locals(size=double, is_hot=bint, cell=Cell)
cdef bint _is_hot_write(Gated writer, ArrayState target, Mode mode) except -1

@cython.locals(is_hot=bint)
cpdef written(Gated writer, ArrayState target, value, Mode mode)
cpdef host_for_writing(ArrayState x)
cdef bint _stored(ArrayState x, key, value, Mode mode, bint is_basic=*) except -1

@cython.locals(source=ArrayState)
cdef bint _may_overlap(ArrayState x, value) except -1

@cython.locals(x=ArrayState)
cdef _source(value, ArrayState target)
cdef bint _stored_in(host, key, source, Mode mode, bint is_basic) except -1
