cdef extern from "ndfuse/_core/host_loops.h":
    bint assign "ndfuse_assign"(object host, object key, object value) except -1
    object gather "ndfuse_gather"(object host, object key)
    object inner_product "ndfuse_inner_product"(object a, object b)
    object run_ufunc "ndfuse_run_ufunc"(object ufunc, object a, object b, object out, bint is_double)
    bint scatter "ndfuse_scatter"(object host, object key, object value) except -1
    object subscript "ndfuse_subscript"(object host, object key)
