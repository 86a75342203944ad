from ndfuse._array.state cimport ArrayState

cdef extern from "ndfuse/_array/typecheck.h":
    ArrayState as_array "ndfuse_as_array"(object x, object base)
