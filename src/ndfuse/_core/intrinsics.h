/* The compiled forms of intrinsics.py. */

#include <numpy/ndarraytypes.h>

#define NDFUSE_NDARRAY(x) ((PyArrayObject_fields *)(x))

static inline PyTypeObject *ndfuse_compiled_base(PyTypeObject *kind) {
    PyTypeObject *base = kind;
    while (base->tp_dealloc == kind->tp_dealloc) base = base->tp_base;  /* Python's classes all have the same */
    return base;
}
static inline PyObject *ndfuse_allocate(PyObject *cls) {
    static PyObject *no_arguments;
    static newfunc new;
    if (!new) no_arguments = PyTuple_New(0), new = ndfuse_compiled_base((PyTypeObject *)cls)->tp_new;
    return new((PyTypeObject *)cls, no_arguments, NULL);
}
/* A free list. Making and freeing a scalar would cost more than all the rest of its arithmetic. */
static inline PyObject *ndfuse_allocate_scalar(PyObject *cls) {
    static PyObject *latest[8][8];
    static unsigned turn;
    PyTypeObject *kind = (PyTypeObject *)cls;
    PyObject **place = &latest[(uint64_t)(size_t)cls * 0x9E3779B97F4A7C15u >> 61][turn++ % 8], *x = *place;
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
    PyArrayObject_fields *x = NDFUSE_NDARRAY(a), *y = NDFUSE_NDARRAY(b);
    int same = x->nd == y->nd;
    for (int k = 0; same && k < x->nd; k++) same = x->dimensions[k] == y->dimensions[k];
    return same;
}
static inline int ndfuse_has_layout(PyObject *array, PyObject *shape, PyObject *strides) {
    PyArrayObject_fields *x = NDFUSE_NDARRAY(array);
    int same = x->nd == PyTuple_GET_SIZE(shape);
    for (int k = 0; same && k < x->nd; k++)
        same = x->dimensions[k] == PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, k))
            && x->strides[k] == PyLong_AsSsize_t(PyTuple_GET_ITEM(strides, k));
    return same;
}
static inline void ndfuse_inherit_operators(PyObject *cls) {
    PyTypeObject *kind = (PyTypeObject *)cls, *base = ndfuse_compiled_base(kind);
    PyNumberMethods *to = kind->tp_as_number, *from = base->tp_as_number;
    to->nb_add = from->nb_add, to->nb_subtract = from->nb_subtract, to->nb_multiply = from->nb_multiply;
    to->nb_true_divide = from->nb_true_divide, to->nb_and = from->nb_and, to->nb_xor = from->nb_xor;
    to->nb_or = from->nb_or, to->nb_lshift = from->nb_lshift, to->nb_rshift = from->nb_rshift;
    to->nb_matrix_multiply = from->nb_matrix_multiply, to->nb_remainder = from->nb_remainder;
}
#define ndfuse_address(x) ((Py_ssize_t)NDFUSE_NDARRAY(x)->data)
#define ndfuse_array_dtype(x) Py_NewRef(NDFUSE_NDARRAY(x)->descr)
#define ndfuse_is_own_and_dense(x) \
    (!NDFUSE_NDARRAY(x)->base && (NDFUSE_NDARRAY(x)->flags & NPY_ARRAY_CARRAY) == NPY_ARRAY_CARRAY)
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
static inline long long ndfuse_low_bits(PyObject *n) {
#if PY_VERSION_HEX < 0x030C0000
    if (Py_SIZE(n) >= -1 && Py_SIZE(n) <= 1) return (Py_SIZE(n) * (long long)((PyLongObject *)n)->ob_digit[0]) & 0x3FFFFFFF;
#endif
    return PyLong_AsUnsignedLongLongMask(n) & 0x3FFFFFFF;
}
typedef struct { PyObject_HEAD npy_int64 value; } NdfuseInt64;
static inline double ndfuse_as_double(PyObject *x) {
    int overflow;
    if (PyFloat_CheckExact(x)) return PyFloat_AS_DOUBLE(x);
    if (!PyLong_CheckExact(x)) return PyFloat_Check(x) ? PyFloat_AS_DOUBLE(x) : (double)((NdfuseInt64 *)x)->value;
    long long integer = PyLong_AsLongLongAndOverflow(x, &overflow);
    return overflow ? HUGE_VAL : (double)integer;
}
static inline PyObject *ndfuse_new_int64(PyObject *cls, double number) {
    PyObject *x = ((PyTypeObject *)cls)->tp_alloc((PyTypeObject *)cls, 0);
    if (x) ((NdfuseInt64 *)x)->value = (npy_int64)number;
    return x;
}
#define ndfuse_is_only_thread() (!PyThreadState_Next(PyInterpreterState_ThreadHead(PyInterpreterState_Get())))
static inline PyObject *ndfuse_weak(PyObject *x) {
    PyObject *weak = PyWeakref_NewRef(x, NULL);
    if (weak) PyObject_GC_UnTrack(weak); /* with no callback, it holds nothing */
    return weak;
}
