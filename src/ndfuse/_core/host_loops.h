/* NumPy's own inner loops on small arrays, without the dispatch and the iterator that cost more than they do.
   host_loops.py says what each function means. Any case that is not plain is left to NumPy. */

#define NO_IMPORT_UFUNC
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <numpy/ufuncobject.h>

#define MAX_RANK 8
#define TYPES (NPY_CDOUBLE + 1)
#define SHORT_ROW 8       /* starting a loop costs more than this many strided elements do */
#define MAX_LOCKED_TERMS (1 << 18) /* of a product; NumPy lets other threads run during a longer one */
#define STAGED_BYTES 4096 /* of a source that overlaps its target, and is first copied to the stack */

typedef struct {
    char *data;
    int type, rank;
    npy_intp shape[MAX_RANK], strides[MAX_RANK];
    union { npy_int64 integer; double real[2]; } number; /* the value of one of Python's numbers */
} Strided;

static PyArray_Descr *descriptors[TYPES];

static inline int import_numpy(void) {
    if (PyArray_ImportNumPyAPI() < 0) return -1;
    for (int type = TYPES - 1; type >= 0; type--) descriptors[type] = PyArray_DescrFromType(type);
    return 0;
}
#define ENSURE_NUMPY(failure) if (NPY_UNLIKELY(!descriptors[0]) && import_numpy() < 0) return failure
#define WIDTH(type) PyDataType_ELSIZE(descriptors[type])

/* Each of these readers gives 0 for an operand that it does not take. */

static inline int read_type(PyArrayObject *array, Strided *x) {
    x->type = PyArray_TYPE(array), x->data = PyArray_BYTES(array);
    return x->type < TYPES && x->type != NPY_LONGDOUBLE && PyArray_ISBEHAVED_RO(array) && !PyArray_HASFIELDS(array);
}

static inline int read_operand(PyObject *object, Strided *x) {
    if (PyArray_CheckExact(object)) {
        PyArrayObject *array = (PyArrayObject *)object;
        if ((x->rank = PyArray_NDIM(array)) > MAX_RANK) return 0;
        for (int k = 0; k < x->rank; k++) x->shape[k] = PyArray_DIM(array, k), x->strides[k] = PyArray_STRIDE(array, k);
        return read_type(array, x);
    }
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object)) return 0;
    x->rank = 0, x->data = (char *)&PyArrayScalar_VAL(object, Byte);
    for (x->type = NPY_DOUBLE; x->type >= 0; x->type--)
        if (Py_TYPE(object) == descriptors[x->type]->typeobj) return 1;
    return 0;
}

/* One of Python's numbers as a value of this type, if NumPy would convert it without a word. */
static inline int read_number(PyObject *object, int type, Strided *x) {
    double real;
    x->rank = 0, x->type = type, x->data = (char *)&x->number;
    if (PyFloat_CheckExact(object)) {
        real = PyFloat_AS_DOUBLE(object);
    } else if (PyLong_CheckExact(object)) {
        int overflow;
        long long integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        if (overflow) return 0;
        if (PyTypeNum_ISINTEGER(type)) {
            int is_signed = PyTypeNum_ISSIGNED(type), bits = 8 * (int)WIDTH(type) - is_signed;
            if (integer < 0 ? !is_signed || ~integer >> bits : bits < 64 && integer >> bits) return 0;
            x->number.integer = integer;
            if (NPY_BYTE_ORDER == NPY_BIG_ENDIAN) x->data += 8 - WIDTH(type);
            return 1;
        }
        if (integer > 1 << 24 || integer < -(1 << 24)) return 0; /* it might be rounded twice */
        real = (double)integer;
    } else {
        return 0;
    }
    if (type == NPY_DOUBLE || type == NPY_CDOUBLE) {
        x->number.real[0] = real, x->number.real[1] = 0;
        return 1;
    }
    float single[2] = {(float)real, 0};
    memcpy(x->data, single, sizeof single);
    return (type == NPY_FLOAT || type == NPY_CFLOAT) && !isinf(single[0]);
}

static inline npy_intp clipped_bound(PyObject *bound, npy_intp extent, npy_intp least) {
    npy_intp n = PyLong_CheckExact(bound) ? PyLong_AsSsize_t(bound) : PyNumber_AsSsize_t(bound, NULL);
    return n < 0 ? (n + extent < least ? least : n + extent) : n > extent + least ? extent + least : n;
}

/* The part of an array that a key of integers, slices, None and an ellipsis names. An element has rank -1. */
static inline int read_part(PyObject *host, PyObject *key, Strided *x) {
    if (!PyArray_CheckExact(host) || !read_type((PyArrayObject *)host, x)) return 0;
    int is_tuple = PyTuple_CheckExact(key), axes = PyArray_NDIM((PyArrayObject *)host), axis = 0, has_ellipsis = 0;
    PyObject **items = is_tuple ? &PyTuple_GET_ITEM(key, 0) : &key;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(key) : 1;
    const npy_intp *shape = PyArray_DIMS((PyArrayObject *)host), *strides = PyArray_STRIDES((PyArrayObject *)host);
    if (axes + count > MAX_RANK)
        for (Py_ssize_t k = 0, rank = axes; k < count; k++)
            if ((rank += items[k] == Py_None) > MAX_RANK) return 0;
    if (axes > MAX_RANK) return 0;
    x->rank = 0;
    for (Py_ssize_t k = 0; k < count; k++) {
        PyObject *item = items[k];
        if (item == Py_None) {
            x->shape[x->rank] = 1, x->strides[x->rank++] = 0;
        } else if (item == Py_Ellipsis) {
            int end = axes;
            for (Py_ssize_t later = k + 1; later < count; later++) end -= items[later] != Py_None;
            if (has_ellipsis++) return 0;
            for (; axis < end; axis++) x->shape[x->rank] = shape[axis], x->strides[x->rank++] = strides[axis];
        } else if (axis == axes) {
            return 0;
        } else if (PySlice_Check(item)) {
            PySliceObject *bounds = (PySliceObject *)item;
            npy_intp extent = shape[axis], step = bounds->step == Py_None ? 1 : PyNumber_AsSsize_t(bounds->step, NULL);
            npy_intp least = step < 0 ? -1 : 0, first = least, last = extent + least;
            npy_intp start = bounds->start != Py_None ? clipped_bound(bounds->start, extent, least) : least ? last : first;
            npy_intp stop = bounds->stop != Py_None ? clipped_bound(bounds->stop, extent, least) : least ? first : last;
            if (!step || step > NPY_MAX_INT || step < -NPY_MAX_INT) return 0;
            npy_intp span = step < 0 ? start - stop : stop - start;
            if (span <= 0) span = start = 0, step = 1;
            x->shape[x->rank] = step == 1 ? span : (span - 1) / (step < 0 ? -step : step) + 1;
            x->data += start * strides[axis], x->strides[x->rank++] = step * strides[axis++];
        } else {
            npy_intp n = PyLong_CheckExact(item) ? PyLong_AsSsize_t(item) : PyNumber_AsSsize_t(item, NULL);
            if (n < -shape[axis] || n >= shape[axis]) return 0;
            x->data += (n < 0 ? n + shape[axis] : n) * strides[axis], axis++;
        }
    }
    for (; axis < axes; axis++) x->shape[x->rank] = shape[axis], x->strides[x->rank++] = strides[axis];
    if (!x->rank && !has_ellipsis) x->rank = -1;
    return 1;
}

static inline int has_part(PyObject *host, PyObject *key, Strided *x) {
    int found = read_part(host, key, x);
    return PyErr_Occurred() ? (PyErr_Clear(), 0) : found;
}

static inline npy_intp size_of(const Strided *x) {
    npy_intp size = 1;
    for (int k = 0; k < x->rank; k++) size *= x->shape[k];
    return size;
}

/* Give `x` the shape of `target`, if it broadcasts to that. */
static inline int broadcast(Strided *x, const Strided *target) {
    int added = target->rank - x->rank;
    if (added < 0) return 0;
    for (int k = target->rank - 1; k >= 0; k--) {
        npy_intp extent = k < added ? 1 : x->shape[k - added];
        if (extent != 1 && extent != target->shape[k]) return 0;
        x->strides[k] = extent == 1 ? 0 : x->strides[k - added], x->shape[k] = target->shape[k];
    }
    x->rank = target->rank;
    return 1;
}

/* Whether the axes are in C order, so that NumPy's result would be. If `strictly`, no two elements coincide. */
static inline int is_in_c_order(const Strided *x, int strictly) {
    npy_intp inner = strictly;
    for (int k = x->rank - 1; k >= 0; k--) {
        npy_intp stride = x->strides[k] < 0 ? -x->strides[k] : x->strides[k];
        if (x->shape[k] == 1 || !(stride || strictly)) continue;
        if (stride < inner) return 0;
        inner = strictly ? inner + stride * (x->shape[k] - 1) : stride;
    }
    return 1;
}

/* For two of one shape. */
static inline int may_overlap(const Strided *x, const Strided *y) {
    npy_intp gap = y->data - x->data, least = -WIDTH(y->type), most = WIDTH(x->type);
    for (int k = 0; k < x->rank; k++) {
        npy_intp ours = x->strides[k] * (x->shape[k] - 1), theirs = y->strides[k] * (y->shape[k] - 1);
        most += (ours > 0 ? ours : 0) - (theirs < 0 ? theirs : 0);
        least += (ours < 0 ? ours : 0) - (theirs > 0 ? theirs : 0);
    }
    return least < gap && gap < most;
}

/* Run a loop over operands of one shape, which is not empty. Axes that are evenly spaced in all of them are joined. */
static inline void each_row(PyUFuncGenericFunction loop, void *extra, int count, Strided *const *operands) {
    npy_intp shape[MAX_RANK], strides[MAX_RANK][3], position[MAX_RANK];
    char *data[3];
    int rank = 0, inner = 0;
    for (int axis = operands[0]->rank - 1; axis >= 0; axis--) {
        npy_intp extent = operands[0]->shape[axis];
        int joins = rank > 0;
        if (extent == 1) continue;
        for (int k = 0; joins && k < count; k++) joins = operands[k]->strides[axis] == strides[rank - 1][k] * shape[rank - 1];
        if (joins) {
            shape[rank - 1] *= extent;
            continue;
        }
        for (int k = 0; k < count; k++) strides[rank][k] = operands[k]->strides[axis];
        position[rank] = 0, shape[rank++] = extent;
    }
    for (int k = 0; k < count; k++) {
        data[k] = operands[k]->data;
        if (!rank) shape[0] = 1, strides[0][k] = WIDTH(operands[k]->type);
    }
    for (int axis = 1; axis < rank && shape[0] < SHORT_ROW; axis++)
        if (shape[axis] > shape[inner]) inner = axis;
    /* The rows along one more axis take a plain loop, and the others a counter with a digit for each. */
    int next = inner ? 0 : 1;
    npy_intp rows = next < rank ? shape[next] : 1, steps[3] = {0, 0, 0};
    for (int k = 0; next < rank && k < count; k++) steps[k] = strides[next][k];
    for (int axis = 0; axis >= 0;) {
        for (npy_intp n = 0; n < rows; n++) {
            char *row[3] = {data[0] + n * steps[0], data[1] + n * steps[1], data[count - 1] + n * steps[count - 1]};
            loop(row, &shape[inner], strides[inner], extra); /* some loops move their pointers */
        }
        for (axis = 0; axis < rank; axis++) {
            if (axis == inner || axis == next) continue;
            npy_intp moves = ++position[axis] < shape[axis] ? 1 : 1 - shape[axis];
            for (int k = 0; k < count; k++) data[k] += moves * strides[axis][k];
            if (moves == 1) break;
            position[axis] = 0;
        }
        if (axis >= rank) axis = -1;
    }
}

#define COPY_ELEMENTS(bytes) for (; length--; from += step, to += stride) memcpy(to, from, bytes)
static inline void copy_row(char **data, const npy_intp *shape, const npy_intp *strides, void *extra) {
    npy_intp width = (npy_intp)extra, length = shape[0], step = strides[0], stride = strides[1];
    char *from = data[0], *to = data[1];
    if (step == width && stride == width) memcpy(to, from, length * width);
    else if (width == 8) COPY_ELEMENTS(8);
    else if (width == 4) COPY_ELEMENTS(4);
    else if (width == 16) COPY_ELEMENTS(16);
    else if (width == 2) COPY_ELEMENTS(2);
    else COPY_ELEMENTS(1);
}

static inline void copy(Strided *source, Strided *target) {
    Strided *operands[] = {source, target};
    each_row(copy_row, (void *)WIDTH(target->type), 2, operands);
}

static inline void make_dense(Strided *x, char *data) {
    npy_intp stride = WIDTH(x->type);
    x->data = data;
    for (int k = x->rank - 1; k >= 0; k--) x->strides[k] = stride, stride *= x->shape[k];
}

/* Have a source read from a copy in `stage` if a write to `target` could change it. */
static inline int set_apart(Strided *source, const Strided *target, double *stage) {
    if (!may_overlap(target, source)) return 1;
    if (size_of(source) * WIDTH(source->type) > STAGED_BYTES) return 0;
    Strided original = *source;
    make_dense(source, (char *)stage);
    copy(&original, source);
    return 1;
}

static inline PyObject *new_scalar(int type, const char *data) {
    if (type == NPY_DOUBLE) return PyFloat_FromDouble(*(const double *)data);
    if (type == NPY_BOOL) return Py_NewRef(PyArrayScalar_FromLong(*data != 0));
    PyObject *scalar = descriptors[type]->typeobj->tp_alloc(descriptors[type]->typeobj, 0);
    if (scalar) memcpy(&PyArrayScalar_VAL(scalar, Byte), data, WIDTH(type));
    return scalar;
}

/* The loop whose operands have this type, or -1. */
static inline int find_loop(const PyUFuncObject *ufunc, int type) {
    for (int loop = 0, count = ufunc->nargs; loop < ufunc->ntypes; loop++)
        if (ufunc->types[loop * count] == type && ufunc->types[loop * count + count - 2] == type)
            return ufunc->functions[loop] && ufunc->types[loop * count + count - 1] < TYPES ? loop : -1;
    return -1;
}
#define EXTRA(ufunc, loop) (ufunc->data ? ufunc->data[loop] : NULL)

/* A new array of the type and shape of `x`, which then describes it. */
static inline PyObject *new_array(Strided *x) {
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(descriptors[x->type]);
    PyObject *result = PyArray_NewFromDescr(&PyArray_Type, dtype, x->rank, x->shape, NULL, NULL, 0, NULL);
    if (result) make_dense(x, PyArray_BYTES((PyArrayObject *)result));
    return result;
}

static inline PyObject *ndfuse_subscript(PyObject *host, PyObject *key) {
    Strided part;
    ENSURE_NUMPY(NULL);
    if (!has_part(host, key, &part)) return PyObject_GetItem(host, key);
    if (part.rank < 0) return new_scalar(part.type, part.data);
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR((PyArrayObject *)host));
    int flags = PyArray_FLAGS((PyArrayObject *)host);
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, dtype, part.rank, part.shape, part.strides, part.data, flags, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(host)) < 0) Py_CLEAR(view);
    return view;
}

static inline int ndfuse_assign(PyObject *host, PyObject *key, PyObject *value) {
    Strided target, source;
    double stage[STAGED_BYTES / sizeof(double)];
    ENSURE_NUMPY(-1);
    if (!has_part(host, key, &target) || !PyArray_ISWRITEABLE((PyArrayObject *)host)) return 0;
    if (!(read_operand(value, &source) || read_number(value, target.type, &source)) || source.type != target.type) return 0;
    if (target.rank < 0) {
        if (source.rank) return 0;
        memmove(target.data, source.data, WIDTH(target.type));
        return 1;
    }
    if (!size_of(&target) || !broadcast(&source, &target) || !is_in_c_order(&target, 1)) return 0;
    if (!set_apart(&source, &target, stage)) return 0;
    copy(&source, &target);
    return 1;
}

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
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(descriptors[z.type]);
    PyObject *result = PyArray_NewFromDescr(&PyArray_Type, dtype, z.rank, z.shape, NULL, NULL, 0, NULL);
    if (!result) return NULL;
    make_dense(&z, PyArray_BYTES((PyArrayObject *)result));
    each_row(scale_row, z.type == NPY_DOUBLE ? &z : NULL, 3, operands);
    return result;
}

/* Arrays of positions, all of one shape, for the first axes of an array. What each pick brings is `bytes` in a row. */
#define BLOCK 512
#define STRETCH 32 /* elements of a mask, which are passed at once if they agree */
#define SPARSE 64  /* NumPy skips sooner to single elements that are rarer than one in so many */
#define ALL_TRUE 0x0101010101010101u
typedef struct {
    Strided whole, part;
    int count;
    npy_intp picks, bytes;
    const npy_intp *positions[MAX_RANK];
} Picks;

static inline int read_picks(PyObject *host, PyObject *key, Picks *x) {
    int is_tuple = PyTuple_CheckExact(key);
    PyObject **items = is_tuple ? &PyTuple_GET_ITEM(key, 0) : &key;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(key) : 1;
    if (!PyArray_CheckExact(host) || !read_operand(host, &x->whole) || !count || count > x->whole.rank) return 0;
    for (x->count = 0; x->count < count; x->count++) {
        PyArrayObject *index = (PyArrayObject *)items[x->count];
        if (!PyArray_CheckExact(index) || PyArray_TYPE(index) != NPY_INTP || !PyArray_ISCARRAY_RO(index)) return 0;
        if (!PyArray_SAMESHAPE(index, (PyArrayObject *)items[0])) return 0;
        x->positions[x->count] = PyArray_DATA(index);
    }
    if (!read_operand(items[0], &x->part) || !x->part.rank || x->part.rank + x->whole.rank - count > MAX_RANK) return 0;
    x->picks = size_of(&x->part), x->part.type = x->whole.type, x->bytes = WIDTH(x->whole.type);
    for (int axis = x->whole.rank - 1; axis >= count; x->bytes *= x->whole.shape[axis--])
        if (x->whole.strides[axis] != x->bytes) return 0;
    for (int axis = x->count; axis < x->whole.rank; axis++) x->part.shape[x->part.rank++] = x->whole.shape[axis];
    return x->picks && x->bytes;
}

/* The offsets of a block of picks. It gives their number, or 0 if a position is out of range. */
static inline npy_intp find_offsets(const Picks *x, npy_intp start, npy_uintp *offsets) {
    npy_intp length = x->picks - start < BLOCK ? x->picks - start : BLOCK;
    memset(offsets, 0, length * sizeof *offsets);
    for (int axis = 0; axis < x->count; axis++) {
        npy_uintp extent = x->whole.shape[axis], stride = x->whole.strides[axis];
        const npy_intp *positions = x->positions[axis] + start;
        for (npy_intp k = 0; k < length; k++) {
            npy_uintp position = positions[k];
            if (NPY_UNLIKELY(position >= extent) && (position += extent) >= extent) return 0;
            offsets[k] += position * stride;
        }
    }
    return length;
}

#define MOVE_PICKS(to, from) \
    if (bytes == 8) for (npy_intp k = 0; k < length; k++, row += step) memcpy(to, from, 8); \
    else if (bytes == 4) for (npy_intp k = 0; k < length; k++, row += step) memcpy(to, from, 4); \
    else for (npy_intp k = 0; k < length; k++, row += step) memcpy(to, from, bytes)

/* Copy between the picks and rows that are `step` apart. It stops at a block with a position that is out of range. */
static inline int move_picks(const Picks *x, char *row, npy_intp step, int is_write) {
    npy_uintp offsets[BLOCK];
    npy_intp bytes = x->bytes, length;
    char *data = x->whole.data;
    for (npy_intp start = 0; start < x->picks; start += length) {
        if (!(length = find_offsets(x, start, offsets))) return 0;
        if (is_write) MOVE_PICKS(data + (npy_intp)offsets[k], row);
        else MOVE_PICKS(row, data + (npy_intp)offsets[k]);
    }
    return 1;
}

/* A mask for the first axes of an array in C order, perhaps with whole slices after it. */
static inline const npy_bool *read_mask(PyObject *host, PyObject *key, Picks *x) {
    int is_tuple = PyTuple_CheckExact(key);
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(key) : 1;
    PyArrayObject *mask = (PyArrayObject *)(is_tuple && count ? PyTuple_GET_ITEM(key, 0) : key);
    if (!PyArray_CheckExact(mask) || PyArray_TYPE(mask) != NPY_BOOL || !PyArray_IS_C_CONTIGUOUS(mask)) return NULL;
    if (!PyArray_CheckExact(host) || !read_operand(host, &x->whole) || !PyArray_IS_C_CONTIGUOUS((PyArrayObject *)host)) return NULL;
    x->count = PyArray_NDIM(mask);
    if (!x->count || x->count + count - 1 > x->whole.rank || !size_of(&x->whole)) return NULL;
    if (memcmp(PyArray_DIMS(mask), x->whole.shape, x->count * sizeof(npy_intp))) return NULL;
    for (Py_ssize_t k = 1; k < count; k++) {
        PySliceObject *item = (PySliceObject *)PyTuple_GET_ITEM(key, k);
        if (!PySlice_Check(item) || item->start != Py_None || item->stop != Py_None || item->step != Py_None) return NULL;
    }
    x->part.type = x->whole.type, x->part.rank = 1, x->part.shape[0] = PyArray_CountNonzero(mask);
    x->picks = 1, x->bytes = WIDTH(x->whole.type);
    for (int axis = 0; axis < x->whole.rank; axis++)
        if (axis < x->count) x->picks *= x->whole.shape[axis];
        else x->bytes *= x->part.shape[x->part.rank++] = x->whole.shape[axis];
    return x->count == x->whole.rank && SPARSE * x->part.shape[0] < x->picks ? NULL : PyArray_DATA(mask);
}

/* `move_picks` under a mask of `picks` elements. Where they vary, no branch depends on one. */
static inline void move_masked(const Picks *x, const npy_bool *mask, char *row, npy_intp step, int is_write) {
    npy_uintp offsets[STRETCH];
    npy_intp bytes = x->bytes;
    for (npy_intp start = 0; start < x->picks; start += STRETCH) {
        npy_intp end = x->picks - start < STRETCH ? x->picks - start : STRETCH, length = 0;
        char *data = x->whole.data + start * bytes;
        npy_uint64 words[STRETCH / 8] = {1};
        if (end == STRETCH) memcpy(words, mask + start, STRETCH);
        npy_uint64 any = words[0] | words[1] | words[2] | words[3], all = words[0] & words[1] & words[2] & words[3];
        if (all == ALL_TRUE && step) {
            memcpy(is_write ? data : row, is_write ? row : data, STRETCH * bytes), row += STRETCH * step;
        } else if (any) {
            for (npy_intp k = 0; k < end; k++) offsets[length] = k * bytes, length += mask[start + k] != 0;
            if (is_write) MOVE_PICKS(data + offsets[k], row);
            else MOVE_PICKS(row, data + offsets[k]);
        }
    }
}

static inline PyObject *ndfuse_gather(PyObject *host, PyObject *key) {
    Picks x;
    ENSURE_NUMPY(NULL);
    const npy_bool *mask = read_mask(host, key, &x);
    if (!mask && !read_picks(host, key, &x)) return PyObject_GetItem(host, key);
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR((PyArrayObject *)host));
    PyObject *result = PyArray_NewFromDescr(&PyArray_Type, dtype, x.part.rank, x.part.shape, NULL, NULL, 0, NULL);
    if (result && mask) move_masked(&x, mask, PyArray_BYTES((PyArrayObject *)result), x.bytes, 0);
    if (!result || mask || move_picks(&x, PyArray_BYTES((PyArrayObject *)result), x.bytes, 0)) return result;
    Py_DECREF(result);
    return PyObject_GetItem(host, key);
}

static inline int reaches(const Strided *x, const void *start, npy_intp bytes) {
    const char *low = x->data, *high = x->data + WIDTH(x->type);
    for (int k = 0; k < x->rank; k++) *(x->strides[k] < 0 ? &low : &high) += x->strides[k] * (x->shape[k] - 1);
    return low < (const char *)start + bytes && (const char *)start < high;
}

static inline int ndfuse_scatter(PyObject *host, PyObject *key, PyObject *value) {
    Picks x;
    Strided source;
    npy_uintp offsets[BLOCK];
    ENSURE_NUMPY(-1);
    const npy_bool *mask = read_mask(host, key, &x);
    if ((!mask && !read_picks(host, key, &x)) || !PyArray_ISWRITEABLE((PyArrayObject *)host)) return 0;
    if (!(read_operand(value, &source) || read_number(value, x.part.type, &source)) || source.type != x.part.type) return 0;
    if (source.rank ? source.rank != x.part.rank || !PyArray_IS_C_CONTIGUOUS((PyArrayObject *)value) : x.count < x.whole.rank) return 0;
    if (memcmp(source.shape, x.part.shape, source.rank * sizeof(npy_intp))) return 0;
    if (reaches(&x.whole, source.data, size_of(&source) * WIDTH(source.type))) return 0;
    if (mask) {
        if (reaches(&x.whole, mask, x.picks)) return 0;
        move_masked(&x, mask, source.data, source.rank ? x.bytes : 0, 1);
        return 1;
    }
    for (int axis = 0; axis < x.count; axis++)
        if (reaches(&x.whole, x.positions[axis], x.picks * sizeof(npy_intp))) return 0;
    for (npy_intp start = 0; start < x.picks; start += BLOCK)
        if (!find_offsets(&x, start, offsets)) return 0;
    return move_picks(&x, source.data, source.rank ? x.bytes : 0, 1);
}
