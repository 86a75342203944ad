/* NumPy's arrays and numbers as plain strided memory, and loops over that. host_loops.h builds on it. */

#define NO_IMPORT_UFUNC
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <numpy/ufuncobject.h>

#define MAX_RANK 8
#define TYPES (NPY_CDOUBLE + 1)
#define SHORT_ROW 8       /* starting a loop costs more than this many strided elements do */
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

/* A new array of the type and shape of `x`, which then describes it. */
static inline PyObject *new_array(Strided *x) {
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(descriptors[x->type]);
    PyObject *result = PyArray_NewFromDescr(&PyArray_Type, dtype, x->rank, x->shape, NULL, NULL, 0, NULL);
    if (result) make_dense(x, PyArray_BYTES((PyArrayObject *)result));
    return result;
}
