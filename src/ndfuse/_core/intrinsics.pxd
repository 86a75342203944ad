cdef extern from *:
    """
    static inline PyObject *ndfuse_allocate(PyObject *cls) {
        PyTypeObject *kind = (PyTypeObject *)cls, *compiled = kind;
        while (compiled->tp_dealloc == kind->tp_dealloc) compiled = compiled->tp_base;  /* past those of Python */
        PyObject *none = PyTuple_New(0), *made = compiled->tp_new(kind, none, NULL);
        Py_DECREF(none);
        return made;
    }
    static inline PyObject *ndfuse_context_value(PyObject *variable) {
        PyObject *value;
        return PyContextVar_Get(variable, NULL, &value) ? NULL : value;
    }
    static inline PyObject *ndfuse_referent(PyObject *weak) {
    #if PY_VERSION_HEX < 0x030D0000
        if (PyWeakref_CheckRefExact(weak)) return Py_NewRef(PyWeakref_GET_OBJECT(weak));
    #endif
        return PyObject_CallNoArgs(weak);
    }
    #define ndfuse_weak(x) PyWeakref_NewRef(x, NULL)
    """
    object allocate "ndfuse_allocate"(object cls)
    object context_value "ndfuse_context_value"(object variable)
    object referent "ndfuse_referent"(object weak)
    unsigned long thread_id "PyThread_get_thread_ident"()
    object weak "ndfuse_weak"(object x)
