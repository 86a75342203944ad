cimport cython
from ndfuse._array.state cimport wrap
from ndfuse._core cimport intrinsics
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse.random._draws cimport HostDraw
from ndfuse.random._parameters cimport Check, Distribution, as_inexact, as_parameter, result_shape

cdef object Array, BFLOAT16, CPU, FLOAT64, NDARRAY, _FLOAT64, _SILENT, config
cdef set ACCELERATORS, SCALARS
cdef dict CANONICAL, _NO_KEYWORDS
cdef frozenset _PLAIN
cdef tuple _NUMPYS

cpdef to_numpy(x)
cdef tuple _all_to_numpy(tuple items)
cdef bint _are_plain(tuple items) except -1

@cython.locals(mode=Mode, is_dense=bint)
cpdef from_numpy(x)
cdef _called(call, function, tuple args, dict kwargs)
cpdef bint follows_numpy(source) except -1

@cython.locals(mode=Mode)
cpdef bint is_repeated(source) except -1

@cython.locals(mode=Mode)
cpdef bint is_at_once(source, tuple shape) except -1

@cython.locals(mode=Mode)
cpdef from_twin(source, name, tuple args, dict kwargs=*)

@cython.locals(check=Check, parameters=tuple, are_numbers=bint)
cpdef sample(source, Distribution distribution, size, tuple given=*, dtype=*)
cpdef standard(source, Distribution distribution, size, tuple given, dtype, out, method=*)

@cython.locals(converted=list)
cdef tuple _parameters(Distribution distribution, tuple given)

@cython.locals(mode=Mode)
cdef _sample_of_twin(source, Distribution distribution, size, tuple given, dtype)
cdef _applied(formula, variates, tuple parameters)

@cython.locals(shapes=list, shape=tuple, are_known=bint, is_dense=bint)
cpdef draw(source, formula, size, tuple parameters, dtype, call)
cpdef _on_host(formula, HostDraw variates, tuple parameters)
