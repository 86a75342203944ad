/* Cython would search an operand's ancestors from the start, and then again to assign it. In our own classes the
   compiled base has a known place, before `Methods`, `Protocols`, `TensorMethods` and `object`. */
static inline void *ndfuse_as_array(PyObject *x, PyObject *base) {
    PyObject *ancestors = PyType_HasFeature(Py_TYPE(x), Py_TPFLAGS_HEAPTYPE) ? Py_TYPE(x)->tp_mro : NULL;
    Py_ssize_t count = ancestors ? PyTuple_GET_SIZE(ancestors) : 0;
    int is_ours = count > 5 && (PyTuple_GET_ITEM(ancestors, count - 5) == base || PyType_IsSubtype(Py_TYPE(x), (PyTypeObject *)base));
    return Py_NewRef(is_ours ? x : Py_None);
}
