/* The subscripts of host_loops.h: keys of integers and slices, arrays of positions, and masks. */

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

/* Arrays of positions, all of one shape, for the first axes of an array. What each pick brings is `bytes` in a row. */
#define BLOCK 512
#define STRETCH 64 /* elements of a mask, which are taken as the bits of one word */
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
    return PyArray_DATA(mask);
}

/* One bit for each element of a stretch. Any byte but 0 is true, as it is for NumPy. */
static inline npy_uint64 stretch_bits(const npy_bool *mask) {
    const npy_uint64 low = 0x7F7F7F7F7F7F7F7Fu;
    npy_uint64 words[STRETCH / 8], any = 0, bits = 0;
    memcpy(words, mask, STRETCH);
    for (int k = 0; k < STRETCH / 8; k++) any |= words[k];
    if (!any) return 0;
    for (int k = 0; k < STRETCH / 8; k++) { /* the product gathers the top bits of the eight bytes in its own top byte */
        npy_uint64 tops = (((words[k] & low) + low) | words[k]) & ~low;
        bits |= (tops >> 7) * (NPY_BYTE_ORDER == NPY_BIG_ENDIAN ? 0x8040201008040201u : 0x0102040810204080u) >> 56 << 8 * k;
    }
    return bits;
}

#ifdef _MSC_VER
#include <intrin.h>
static inline int lowest_bit(npy_uint64 bits) { unsigned long place; _BitScanForward64(&place, bits); return (int)place; }
#else
#define lowest_bit __builtin_ctzll
#endif

/* `move_picks` under a mask of `picks` elements. The picks are moved in blocks, so that their cache misses overlap. */
static inline void move_masked(const Picks *x, const npy_bool *mask, char *row, npy_intp step, int is_write) {
    npy_uintp offsets[BLOCK + STRETCH];
    npy_intp bytes = x->bytes, left = x->part.shape[0], length = 0; /* counted down, in case another thread changes the mask */
    char *data = x->whole.data;
    for (npy_intp start = 0; start < x->picks; start += STRETCH) {
        int is_last = x->picks - start <= STRETCH;
        npy_bool last[STRETCH];
        if (is_last) memset(last, 0, STRETCH), memcpy(last, mask + start, x->picks - start);
        npy_uint64 bits = stretch_bits(is_last ? last : mask + start);
        int is_whole = !~bits && step && left - length >= STRETCH;
        for (; bits && !is_whole; bits &= bits - 1) offsets[length++] = (start + lowest_bit(bits)) * bytes;
        if (length >= BLOCK || is_whole || is_last) {
            length = length < left ? length : left, left -= length;
            if (is_write) MOVE_PICKS(data + offsets[k], row);
            else MOVE_PICKS(row, data + offsets[k]);
            length = 0;
        }
        if (is_whole) {
            char *run = data + start * bytes;
            memcpy(is_write ? run : row, is_write ? row : run, STRETCH * bytes), row += STRETCH * step, left -= STRETCH;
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
