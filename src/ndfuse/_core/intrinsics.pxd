cdef extern from *:
    """
    /* The first fields of NumPy's array, which its stable ABI fixes. */
    typedef struct {
        PyObject_HEAD
        char *data;
        int nd;
        Py_ssize_t *dimensions, *strides;
        PyObject *base, *descr;
        int flags;
    } ndfuse_ndarray;
    #define NDFUSE_NDARRAY(x) ((ndfuse_ndarray *)(x))
    #define NDFUSE_CARRAY 0x501  /* C-contiguous, aligned and writeable */

    static inline PyTypeObject *ndfuse_compiled_base(PyTypeObject *kind) {
        PyTypeObject *base = kind;
        while (base->tp_dealloc == kind->tp_dealloc) base = base->tp_base;  /* Python's classes all have the same */
        return base;
    }
    static inline PyObject *ndfuse_allocate(PyObject *cls) {
        PyObject *no_arguments = PyTuple_New(0);
        PyObject *made = ndfuse_compiled_base((PyTypeObject *)cls)->tp_new((PyTypeObject *)cls, no_arguments, NULL);
        Py_DECREF(no_arguments);
        return made;
    }
    /* A free list. Making and freeing a scalar would cost more than all the rest of its arithmetic. */
    static inline PyObject *ndfuse_allocate_scalar(PyObject *cls) {
        static PyObject *latest[7][8];
        static unsigned turn;
        PyTypeObject *kind = (PyTypeObject *)cls;
        PyObject **place = &latest[((size_t)cls >> 4) % 7][turn++ % 8], *x = *place;
        if (x && Py_REFCNT(x) == 1 && Py_TYPE(x) == kind && !*(PyObject **)((char *)x + kind->tp_weaklistoffset))
            return Py_NewRef(x);
        if ((x = ndfuse_allocate(cls))) Py_XSETREF(*place, Py_NewRef(x));
        return x;
    }
    static inline double ndfuse_array_size(PyObject *x) {
        double size = 1;
        for (int k = 0; k < NDFUSE_NDARRAY(x)->nd; k++) size *= (double)NDFUSE_NDARRAY(x)->dimensions[k];
        return size;
    }
    static inline int ndfuse_have_one_shape(PyObject *a, PyObject *b) {
        ndfuse_ndarray *x = NDFUSE_NDARRAY(a), *y = NDFUSE_NDARRAY(b);
        int same = x->nd == y->nd;
        for (int k = 0; same && k < x->nd; k++) same = x->dimensions[k] == y->dimensions[k];
        return same;
    }
    static inline void ndfuse_inherit_operators(PyObject *cls) {
        PyTypeObject *kind = (PyTypeObject *)cls, *base = ndfuse_compiled_base(kind);
        PyNumberMethods *to = kind->tp_as_number, *from = base->tp_as_number;
        to->nb_add = from->nb_add, to->nb_subtract = from->nb_subtract, to->nb_multiply = from->nb_multiply;
        to->nb_true_divide = from->nb_true_divide, to->nb_and = from->nb_and, to->nb_xor = from->nb_xor;
        to->nb_or = from->nb_or, to->nb_lshift = from->nb_lshift, to->nb_rshift = from->nb_rshift;
    }
    #define ndfuse_array_dtype(x) Py_NewRef(NDFUSE_NDARRAY(x)->descr)
    #define ndfuse_is_own_and_dense(x) \\
        (!NDFUSE_NDARRAY(x)->base && (NDFUSE_NDARRAY(x)->flags & NDFUSE_CARRAY) == NDFUSE_CARRAY)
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
    static inline PyObject *ndfuse_untracked(PyObject *container) {
        PyObject_GC_UnTrack(container);
        return Py_NewRef(container);
    }
    #define ndfuse_as_double(x) (PyLong_CheckExact(x) ? PyLong_AsDouble(x) : PyFloat_AS_DOUBLE(x))
    #define ndfuse_is_only_thread() (!PyThreadState_Next(PyInterpreterState_ThreadHead(PyInterpreterState_Get())))
    #define ndfuse_weak(x) PyWeakref_NewRef(x, NULL)
    """
    object allocate "ndfuse_allocate"(object cls)
    object allocate_scalar "ndfuse_allocate_scalar"(object cls)
    object array_dtype "ndfuse_array_dtype"(object array)
    double array_size "ndfuse_array_size"(object array)
    double as_double "ndfuse_as_double"(object number)  # a float, or an int that one holds
    bint have_one_shape "ndfuse_have_one_shape"(object first, object second)
    void inherit_operators "ndfuse_inherit_operators"(object cls)
    bint is_only_thread "ndfuse_is_only_thread"()
    bint is_own_and_dense "ndfuse_is_own_and_dense"(object array)
    object context_value "ndfuse_context_value"(object variable)
    object referent "ndfuse_referent"(object weak)
    unsigned long thread_id "PyThread_get_thread_ident"()
    object untracked "ndfuse_untracked"(object container)
    object weak "ndfuse_weak"(object x)
