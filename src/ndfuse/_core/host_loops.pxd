cdef extern from "ndfuse/_core/host_loops.h":
    bint assign "ndfuse_assign"(object host, object key, object value) except -1
    object gather "ndfuse_gather"(object host, object key)
    object fold "ndfuse_fold"(object ufunc, const char *chars, object host, object axis, bint keepdims, bint is_mean)
    object join "ndfuse_join"(list parts, object axis, int least_rank, bint is_new_axis, object nesting)
    object product "ndfuse_product"(object matmul, object a, object b)
    object run_ufunc "ndfuse_run_ufunc"(object ufunc, object a, object b, object out, bint is_double)
    object scale "ndfuse_scale"(object a, object b)
    bint scatter "ndfuse_scatter"(object host, object key, object value) except -1
    object subscript "ndfuse_subscript"(object host, object key)
    object view "ndfuse_view"(object host, tuple shape, tuple strides, Py_ssize_t offset)
