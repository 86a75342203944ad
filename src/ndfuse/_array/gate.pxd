cimport cython
from ndfuse._array cimport typecheck
from ndfuse._core cimport intrinsics
from ndfuse._core cimport host_loops
from ndfuse._array.cell cimport Cell
from ndfuse._array.direct_calls cimport Direct
from ndfuse._array.floats cimport of_floats
from ndfuse._array.heat cimport Heat
from ndfuse._array.lengths cimport Lengths
from ndfuse._array.state cimport ArrayState, Classes, alone_with, is_writeable, own_cell, peek, shape_of, size_of
from ndfuse._array.state cimport strong_value
from ndfuse._array.tape cimport Remembered
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._ir.node cimport Node
from ndfuse._runtime.budget cimport is_main_thread

cdef Cell ALONE
cdef Heat HEAT
cdef Lengths LENGTHS
cdef Classes CLASSES
cdef set ACCELERATORS, OUR_CLASSES
cdef dict CLASS_FOR, _NO_KEYWORDS
cdef object CPU, FLOAT64, NDARRAY, NO_OPERAND, _run_on_main, _run_on_scalars
cdef frozenset COMPLEX, CONSTANTS, NUMBERS
cdef double EMPTY, MIDDLING, _FOREIGN, _MATRIX_ALLOWANCE
cdef list TRUTHS
cdef object FLOAT32, _FALSE, _POWER, _SQUARE, _TRUE, _UFUNC
cdef long long ABSTRACT, MAX_SCALAR_RUN, MAX_ITEMS, _MAX_NESTING, _NOWHERE

cpdef numpy_runner(Mode mode, bint is_main)

@cython.locals(mode=Mode)
cpdef bint is_small(double size) except -1

@cython.locals(array=ArrayState, mode=Mode)
cpdef small_host(x)

@cython.locals(cell=Cell, node=Node)
cpdef bint is_on_host(ArrayState x, bint may_evaluate) except -1

@cython.locals(node=Node)
cdef _host_now(ArrayState array, Mode mode)
cpdef bint is_passing(tuple operands, double size, Mode mode) except -1

@cython.locals(x=ArrayState, node=Node)
cdef bint _brought_to_host(values, Mode mode) except -1

@cython.locals(result=ArrayState)
cpdef view_of_host(ArrayState x, host, part, Mode mode)

@cython.locals(x=ArrayState)
cpdef double operand_size(value) except -2

@cython.locals(x=ArrayState)
cpdef operand_host(value)
cpdef recordable(value, Mode mode)
cdef _adopted(value, Mode mode)

cdef tuple _operand_shape(x)

@cython.locals(first=tuple, second=tuple)
cpdef double product_size(a, b) except -1

@cython.locals(x=ArrayState, y=ArrayState, first=tuple, second=tuple, size=double, k=Py_ssize_t)
cdef double _broadcast_size(a, b) except -1

cdef double _allowance(a, b) except -1

cdef class Gated(Remembered):
    cdef readonly long long code
    cdef public object reference, result_size, ufunc, viewer
    cdef readonly int exact
    cdef public Py_ssize_t out_position, dtype_position
    cdef public bint takes_shape, reads
    cdef public Direct direct

    @cython.locals(mode=Mode, first=double, second=double, limit=double, size=double, is_main=bint)
    cpdef elementwise(self, a, b)

    cdef elementwise_into(self, out, a, b)
    cdef bint _is_passing(self, a, b, double size, Mode mode) except -1

    @cython.locals(is_double=bint)
    cdef by_inner_loop(self, a, b, x, y, out, Mode mode)
    cdef _by_numpy(self, a, b, run)
    cdef bint defers(self, double size, Mode mode) except -1
    cdef _of_numbers(self, a, b, Mode mode)

    @cython.locals(mode=Mode, limit=double, size=double, is_main=bint, is_recorded=bint, may_wait=bint, path="long long")
    cpdef call(self, tuple args, dict kwargs)

    cdef bint _is_middling(self, tuple args, dict kwargs, double size, Mode mode) except -1

    @cython.locals(x=ArrayState)
    cdef _view_at_once(self, tuple args, dict kwargs, Mode mode)

    @cython.locals(hosts=list, others=dict, has_dtype=bint)
    cdef _at_once(self, tuple args, dict kwargs, Mode mode, bint is_main)

@cython.locals(x=ArrayState)
cpdef raw_host(value)
cpdef stored_in(out, result)

@cython.locals(size=double)
cdef double _elements_of(shape) except -2

@cython.locals(x=ArrayState, node=Node)
cdef bint _follows_large_work(tuple args, Mode mode) except -1

@cython.locals(x=ArrayState)
cdef bint _evaluate_all(tuple args) except -1
cdef double _joined(double first, double second) noexcept

@cython.locals(largest=double, size=double)
cdef double _largest(values, int nesting) except -2
cdef _to_numpy(values, list hosts)

@cython.locals(count=Py_ssize_t)
cdef _options_to_numpy(dict options, list hosts)
cdef bint _holds_complex(values) except -1
cdef bint _is_held(dtype) except -1

@cython.locals(is_new=bint, is_ours=bint)
cdef _from_numpy(result, list hosts, Mode mode)

cdef class GatedUfunc:
    cdef readonly Gated _gate
    cdef readonly Py_ssize_t _arity

cdef class GatedFunction:
    cdef readonly Gated _gate
