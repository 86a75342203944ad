/* Cython would search an operand's ancestors from the start, and then again to assign it. In our own classes the
   compiled base has a known place, before `Methods`, `Protocols` and `object`. */
static inline void *ndfuse_as_array(PyObject *x, PyObject *base) {
    PyObject *ancestors = Py_TYPE(x)->tp_mro;
    Py_ssize_t count = ancestors ? PyTuple_GET_SIZE(ancestors) : 0;
    int is_ours = count > 4 && (PyTuple_GET_ITEM(ancestors, count - 4) == base || PyType_IsSubtype(Py_TYPE(x), (PyTypeObject *)base));
    return Py_NewRef(is_ours ? x : Py_None);
}
