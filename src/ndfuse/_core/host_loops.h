/* NumPy's own inner loops on small arrays, without the dispatch and the iterator that cost more than they do.
   host_loops.py says what each function means. Any case that is not plain is left to NumPy. */

#include "strided.h"
#include "host_subscripts.h"

#define MAX_LOCKED_TERMS (1 << 18) /* of a product; NumPy lets other threads run during a longer one */

/* The loop whose operands have this type, or -1. */
static inline int find_loop(const PyUFuncObject *ufunc, int type) {
    for (int loop = 0, count = ufunc->nargs; loop < ufunc->ntypes; loop++)
        if (ufunc->types[loop * count] == type && ufunc->types[loop * count + count - 2] == type)
            return ufunc->functions[loop] && ufunc->types[loop * count + count - 1] < TYPES ? loop : -1;
    return -1;
}
#define EXTRA(ufunc, loop) (ufunc->data ? ufunc->data[loop] : NULL)

static inline int read_pair(PyObject *a, PyObject *b, int is_double, Strided *x, Strided *y) {
    int has_x = read_operand(a, x), has_y = read_operand(b, y);
    int type = has_x ? x->type : has_y ? y->type : NPY_DOUBLE;
    if (is_double ? type != NPY_DOUBLE : !has_x && !has_y && !PyFloat_CheckExact(a)) return 0;
    return (has_x || read_number(a, type, x)) && (has_y ? y->type == type : read_number(b, type, y));
}

/* Some loops round otherwise on strided elements, which NumPy would first copy to a buffer. */
static inline int has_long_dense_rows(const Strided *x) {
    return x->shape[x->rank - 1] >= SHORT_ROW && (x->strides[x->rank - 1] == WIDTH(x->type) || !x->strides[x->rank - 1]);
}

static inline PyObject *ndfuse_run_ufunc(PyObject *function, PyObject *a, PyObject *b, PyObject *out, int is_double) {
    PyUFuncObject *ufunc = (PyUFuncObject *)function;
    Strided x, y, z, *operands[] = {&x, ufunc->nin == 2 ? &y : &z, &z};
    double stage[STAGED_BYTES / sizeof(double)];
    int count = ufunc->nargs;
    ENSURE_NUMPY(NULL);
    if (!read_pair(a, count == 3 ? b : a, is_double, &x, &y)) Py_RETURN_NONE;
    int loop = find_loop(ufunc, x.type);
    if (loop < 0) Py_RETURN_NONE;
    const char *types = ufunc->types + loop * count;
    void *extra = EXTRA(ufunc, loop);

    int is_sensitive = count == 2 || PyTypeNum_ISCOMPLEX(x.type);
    if (is_sensitive && ((x.rank > 1 && !has_long_dense_rows(&x)) || (y.rank > 1 && !has_long_dense_rows(&y)))) Py_RETURN_NONE;

    PyObject *result;
    if (out != Py_None) {
        if (out != a || x.type != types[count - 1] || !PyArray_ISWRITEABLE((PyArrayObject *)out)) Py_RETURN_NONE;
        if (!size_of(&x) || !broadcast(&y, &x) || !is_in_c_order(&x, 1) || !set_apart(&y, &x, stage)) Py_RETURN_NONE;
        operands[count - 1] = &x, result = Py_NewRef(out);
    } else if (!x.rank && !y.rank) {
        static const npy_intp one = 1;
        npy_intp strides[] = {WIDTH(x.type), WIDTH(x.type), 0};
        char *data[] = {x.data, y.data, NULL};
        data[count - 1] = (char *)&z.number, strides[count - 1] = WIDTH((int)types[count - 1]);
        ufunc->functions[loop](data, &one, strides, extra);
        return PyErr_Occurred() ? NULL : new_scalar(types[count - 1], (char *)&z.number);
    } else {
        z.type = types[count - 1], z.rank = x.rank > y.rank ? x.rank : y.rank;
        for (int k = 1; k <= z.rank; k++) {
            npy_intp extent = k <= x.rank ? x.shape[x.rank - k] : 1;
            z.shape[z.rank - k] = extent != 1 || k > y.rank ? extent : y.shape[y.rank - k];
        }
        if (!size_of(&z) || !broadcast(&x, &z) || !broadcast(&y, &z)) Py_RETURN_NONE;
        if (z.rank > 1 && !(is_in_c_order(&x, 0) && is_in_c_order(&y, 0))) Py_RETURN_NONE;
        if (!(result = new_array(&z))) return NULL;
    }
    each_row(ufunc->functions[loop], extra, count, operands);
    if (PyErr_Occurred()) Py_CLEAR(result);
    return result;
}

static inline PyObject *ndfuse_product(PyObject *matmul, PyObject *a, PyObject *b) {
    PyUFuncObject *ufunc = (PyUFuncObject *)matmul;
    Strided x, y, z;
    ENSURE_NUMPY(NULL);
    if (!read_operand(a, &x) || !read_operand(b, &y) || x.rank < 1 || y.rank < 1 || x.rank > 2 || y.rank > 2) Py_RETURN_NONE;
    npy_intp terms = y.shape[0], rows = x.rank == 2 ? x.shape[0] : 1, columns = y.rank == 2 ? y.shape[1] : 1;
    if (x.type != y.type || x.shape[x.rank - 1] != terms) Py_RETURN_NONE;
    for (int k = 0; k < 2; k++) /* `dot` would give BLAS a copy */
        if ((k < x.rank && x.shape[k] > 1 && x.strides[k] <= 0) || (k < y.rank && y.shape[k] > 1 && y.strides[k] <= 0)) Py_RETURN_NONE;
    if (x.rank + y.rank == 2) {
        if (!PyTypeNum_ISFLOAT(x.type)) Py_RETURN_NONE;
        PyArray_DotFunc *dot = PyDataType_GetArrFuncs(descriptors[x.type])->dotfunc;
        dot(x.data, x.strides[0], y.data, y.strides[0], &z.number, terms, NULL);
        return new_scalar(x.type, (char *)&z.number);
    }
    int loop = find_loop(ufunc, x.type);
    double work = (double)rows * terms * columns;
    if (loop < 0 || terms == 1 || !work || work > MAX_LOCKED_TERMS) Py_RETURN_NONE; /* one term misses BLAS */
    z.type = x.type, z.rank = x.rank + y.rank - 2, z.shape[0] = rows, z.shape[z.rank - 1] = y.rank == 2 ? columns : rows;
    PyObject *result = new_array(&z);
    if (!result) return NULL;
    /* One product, whose vectors are matrices with an axis of no stride. */
    char *data[] = {x.data, y.data, z.data};
    npy_intp shape[] = {1, rows, terms, columns}, strides[] = {
        0, 0, 0,
        x.rank == 2 ? x.strides[0] : 0, x.strides[x.rank - 1],
        y.strides[0], y.rank == 2 ? y.strides[1] : 0,
        x.rank == 2 ? z.strides[0] : 0, y.rank == 2 ? WIDTH(z.type) : 0,
    };
    ufunc->functions[loop](data, shape, strides, EXTRA(ufunc, loop));
    if (PyErr_Occurred()) Py_CLEAR(result);
    return result;
}

/* An axis of so many as a number from 0, or -1. */
static inline int read_axis(PyObject *object, int rank) {
    int overflow = 1;
    long axis = PyLong_CheckExact(object) ? PyLong_AsLongAndOverflow(object, &overflow) : 0;
    return overflow || axis < -rank || axis >= rank ? -1 : axis < 0 ? axis + rank : axis;
}

static inline PyObject *ndfuse_fold(PyObject *function, const char *chars, PyObject *host, PyObject *axis_given, int keepdims, int is_mean) {
    PyUFuncObject *ufunc = (PyUFuncObject *)function;
    Strided x, z;
    ENSURE_NUMPY(NULL);
    if (!PyArray_CheckExact(host) || !read_operand(host, &x) || !x.rank || !size_of(&x)) Py_RETURN_NONE;
    int is_sum = !strcmp(ufunc->name, "add"), is_whole = axis_given == Py_None;
    if (is_sum && !is_mean && x.type == NPY_BOOL && is_whole && !keepdims) {
        npy_intp count = PyArray_CountNonzero((PyArrayObject *)host);
        return count < 0 ? NULL : new_scalar(NPY_INTP, (char *)&count);
    }
    int axis = is_whole ? 0 : read_axis(axis_given, x.rank), loop = find_loop(ufunc, x.type);
    if (axis < 0 || loop < 0 || !strchr(chars, descriptors[x.type]->type)) Py_RETURN_NONE;
    if (x.rank == 1 ? x.strides[0] <= 0 : !PyArray_IS_C_CONTIGUOUS((PyArrayObject *)host)) Py_RETURN_NONE;

    npy_intp outer = 1, terms = 1, inner = 1, width = WIDTH(x.type);
    z.type = x.type, z.rank = 0, z.data = (char *)&z.number;
    for (int k = 0; k < x.rank; k++) {
        int is_folded = is_whole || k == axis;
        *(is_folded ? &terms : k < axis ? &outer : &inner) *= x.shape[k];
        if (!is_folded || keepdims) z.shape[z.rank++] = is_folded ? 1 : x.shape[k];
    }
    PyObject *result = z.rank ? new_array(&z) : NULL;
    if (z.rank && !result) return NULL;
    /* As in NumPy, a sum starts from zero. Others may start from their first term. */
    npy_intp step = x.rank == 1 ? x.strides[0] : inner * width, first = !is_sum, rest = terms - first;
    npy_intp along[] = {0, step, 0}, across[] = {width, width, width};
    for (npy_intp row = 0; row < outer; row++) {
        char *total = z.data + row * inner * width, *source = x.data + row * terms * step;
        is_sum ? memset(total, 0, inner * width) : memcpy(total, source, inner * width);
        for (npy_intp k = first; k < terms; k += inner == 1 ? rest : 1) {
            char *data[] = {total, source + k * step, total};
            ufunc->functions[loop](data, inner == 1 ? &rest : &inner, inner == 1 ? along : across, EXTRA(ufunc, loop));
        }
    }
    for (npy_intp k = 0; is_mean && k < outer * inner; k++)
        if (x.type == NPY_DOUBLE) ((double *)z.data)[k] /= (double)terms;
        else ((float *)z.data)[k] /= (double)terms;
    return result ? result : new_scalar(z.type, z.data);
}

/* One of the parts of a join, with the axes that it gains. One of Python's numbers takes the given type. */
static inline int read_joined(PyObject *object, int type, int least_rank, int new_axis, Strided *x) {
    if (!read_operand(object, x) && !read_number(object, type, x)) return 0;
    while (x->rank < least_rank || new_axis >= 0) {
        int axis = new_axis >= 0 ? new_axis : 0;
        if (x->rank == MAX_RANK || axis > x->rank) return 0;
        for (int k = x->rank++; k > axis; k--) x->shape[k] = x->shape[k - 1], x->strides[k] = x->strides[k - 1];
        x->shape[axis] = 1, x->strides[axis] = 0, new_axis = -1;
    }
    return x->rank && size_of(x) && is_in_c_order(x, 1);
}

static inline PyObject *ndfuse_join(PyObject *parts, PyObject *axis_given, int least_rank, int is_new_axis, PyObject *nesting) {
    Py_ssize_t count = PyList_GET_SIZE(parts), integers = 0;
    Strided x, z;
    ENSURE_NUMPY(NULL);
    while (integers < count && PyLong_CheckExact(PyList_GET_ITEM(parts, integers))) integers++;
    int type = integers == count ? NPY_INT64 : NPY_DOUBLE;
    if (!count || !read_joined(PyList_GET_ITEM(parts, 0), type, least_rank, is_new_axis - 1, &z)) Py_RETURN_NONE;
    int axis = least_rank == 1 && z.rank == 1 ? 0 : read_axis(axis_given, z.rank), new_axis = is_new_axis ? axis : -1;
    if (axis < 0 || !read_joined(PyList_GET_ITEM(parts, 0), type, least_rank, new_axis, &z)) Py_RETURN_NONE;
    /* A list of Python's floats, or of its integers, needs no check of shapes. */
    Py_ssize_t plain = type == NPY_DOUBLE ? 0 : count;
    while (plain < count && PyFloat_CheckExact(PyList_GET_ITEM(parts, plain))) plain++;
    z.shape[axis] = plain;
    for (Py_ssize_t k = plain; k < count; k++) {
        if (!read_joined(PyList_GET_ITEM(parts, k), type, least_rank, new_axis, &x) || x.type != z.type || x.rank != z.rank) Py_RETURN_NONE;
        for (int other = 0; other < z.rank; other++)
            if (other != axis && x.shape[other] != z.shape[other]) Py_RETURN_NONE;
        z.shape[axis] += x.shape[axis];
    }
    Strided whole = z;
    if (nesting != Py_None) {
        int depth = (int)PyList_GET_SIZE(nesting);
        if ((whole.rank += depth - 1) > MAX_RANK) Py_RETURN_NONE;
        for (int k = 0; k < whole.rank; k++) whole.shape[k] = k < depth ? PyLong_AsSsize_t(PyList_GET_ITEM(nesting, k)) : z.shape[k - depth + 1];
    }
    PyObject *result = new_array(&whole);
    if (!result) return NULL;
    make_dense(&z, whole.data);
    for (Py_ssize_t k = 0; k < count; k++) {
        if (k < plain) {
            if (!read_number(PyList_GET_ITEM(parts, k), type, &x)) return Py_DECREF(result), Py_NewRef(Py_None);
            memcpy(z.data, x.data, sizeof(double)), z.data += z.strides[axis];
            continue;
        }
        read_joined(PyList_GET_ITEM(parts, k), type, least_rank, new_axis, &x);
        z.shape[axis] = x.shape[axis];
        if (size_of(&x) == 1) memcpy(z.data, x.data, WIDTH(z.type));
        else copy(&x, &z);
        z.data += x.shape[axis] * z.strides[axis];
    }
    return result;
}

static inline PyObject *ndfuse_view(PyObject *host, PyObject *shape, PyObject *strides, Py_ssize_t offset) {
    PyArrayObject *base = (PyArrayObject *)host;
    npy_intp extents[MAX_RANK], steps[MAX_RANK], rank = PyTuple_GET_SIZE(shape);
    ENSURE_NUMPY(NULL);
    if (!PyArray_CheckExact(host) || !PyArray_IS_C_CONTIGUOUS(base) || rank > MAX_RANK) Py_RETURN_NONE;
    for (int k = 0; k < rank; k++)
        extents[k] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, k)), steps[k] = PyLong_AsSsize_t(PyTuple_GET_ITEM(strides, k));
    if (PyErr_Occurred()) return NULL;
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR(base));
    int flags = PyArray_FLAGS(base) & NPY_ARRAY_WRITEABLE;
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, extents, steps, PyArray_BYTES(base) + offset, flags, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(host)) < 0) Py_CLEAR(view);
    return view;
}

#define SCALE_ELEMENTS(T) \
    for (npy_intp k = 0; k < shape[0]; k++) { \
        T x = *(T *)(data[0] + k * strides[0]), y = *(T *)(data[1] + k * strides[1]); \
        *(T *)(data[2] + k * strides[2]) = x == 0 || y == 0 ? 0 : x * y; \
    }
static inline void scale_row(char **data, const npy_intp *shape, const npy_intp *strides, void *is_double) {
    if (is_double) SCALE_ELEMENTS(double) else SCALE_ELEMENTS(float)
}

static inline PyObject *ndfuse_scale(PyObject *a, PyObject *b) {
    Strided x, y, z, *operands[] = {&x, &y, &z};
    ENSURE_NUMPY(NULL);
    if (!read_operand(a, &x) || !read_operand(b, &y) || x.type != y.type || !PyTypeNum_ISFLOAT(x.type)) Py_RETURN_NONE;
    z = x.rank ? x : y;
    if (!size_of(&z) || !broadcast(&x, &z) || !broadcast(&y, &z)) Py_RETURN_NONE;
    PyObject *result = new_array(&z);
    if (!result) return NULL;
    each_row(scale_row, z.type == NPY_DOUBLE ? &z : NULL, 3, operands);
    return result;
}
