/* Making numpy arrays, and recognising the ones that need no conversion. */
#include "bind/common.h"

#include <float.h>

/* Fresh memory costs a page fault every 4 KB, several times what filling it does. Each array has a block of
 * its own, which returns here when the last array, view or tensor on it is gone. Guarded by the GIL. */
enum { LEAST_RECYCLED = 32 * 1024, MOST_SPARES = 64, BLOCK_HEAD = 64 };
typedef struct {
    size_t size;
} Block;
static Block *spares[MOST_SPARES]; /* oldest first */
static int spare_count;
static size_t spare_bytes;
#define MOST_SPARE_BYTES ((size_t)512 << 20)

static Block *take_spare(int index) {
    Block *block = spares[index];
    memmove(spares + index, spares + index + 1, (size_t)(--spare_count - index) * sizeof *spares);
    spare_bytes -= block->size;
    return block;
}

void forget_spare_memory(void) {
    while (spare_count) free(take_spare(0));
}

static void return_block(PyObject *capsule) {
    if (spare_count == MOST_SPARES) free(take_spare(0));
    Block *block = spares[spare_count++] = PyCapsule_GetPointer(capsule, NULL);
    for (spare_bytes += block->size; spare_bytes > MOST_SPARE_BYTES;) free(take_spare(0));
}

static Block *get_block(size_t size) {
    for (int index = spare_count; index--;)
        if (spares[index]->size >= size && spares[index]->size <= size + size / 4) return take_spare(index);
    /* No spare fits. Freeing as much as we allocate keeps the total within what was once in use at a time. */
    for (size_t freed = 0; spare_count > MOST_SPARES / 8 && freed < size;) {
        freed += spares[0]->size;
        free(take_spare(0));
    }
    Block *block = allocate_aligned(BLOCK_HEAD + size);
    if (block) block->size = size;
    return block;
}

PyObject *new_array(PyArray_Descr *dtype, const Shape *shape) {
    size_t size = (size_t)PyDataType_ELSIZE(dtype);
    for (int axis = 0; axis < shape->count; axis++)
        if (__builtin_mul_overflow(size, (size_t)shape->sizes[axis], &size) || size > PY_SSIZE_T_MAX)
            return PyErr_NoMemory();
    PyObject *owner = NULL;
    char *data = NULL;
    if (size >= LEAST_RECYCLED) {
        Block *block = get_block(size);
        if (!block) return PyErr_NoMemory();
        if (!(owner = PyCapsule_New(block, NULL, return_block))) return free(block), NULL;
        data = (char *)block + BLOCK_HEAD;
    }
    Py_INCREF((PyObject *)dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, shape->count, shape->sizes, NULL, data,
                                           data ? NPY_ARRAY_CARRAY : 0, NULL);
    if (!array)
        Py_XDECREF(owner);
    else if (owner && PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *new_vector(int type, size_t count) {
    npy_intp size = (npy_intp)count;
    return PyArray_SimpleNew(1, &size, type);
}

PyObject *join_arrays(PyObject *Py_UNUSED(module), PyObject *list) {
    Py_ssize_t count = PyList_Size(list);
    PyArrayObject *first = (PyArrayObject *)PyList_GetItem(list, 0);
    if (!first) return NULL;
    bool alike = PyArray_CheckExact((PyObject *)first) && PyArray_NDIM(first) && PyArray_NDIM(first) <= MAX_DIMS &&
                 PyArray_ISNUMBER(first);
    Shape shape = {.count = alike ? PyArray_NDIM(first) : 0};
    for (int axis = 0; axis < shape.count; axis++) shape.sizes[axis] = PyArray_DIM(first, axis);
    npy_intp rows = 0;
    for (Py_ssize_t at = 0; alike && at < count; at++) {
        PyObject *part = PyList_GetItem(list, at);
        alike = PyArray_CheckExact(part) && PyArray_NDIM((PyArrayObject *)part);
        if (alike) rows += shape.sizes[0] = PyArray_DIM((PyArrayObject *)part, 0);
        alike = alike && exact_array(part, PyArray_TYPE(first), &shape, NULL);
    }
    if (!alike) return PyErr_Format(PyExc_TypeError, "expected contiguous arrays that differ only in length");
    shape.sizes[0] = rows;
    PyObject *whole = new_array(PyArray_DESCR(first), &shape);
    char *to = whole ? PyArray_DATA((PyArrayObject *)whole) : NULL;
    for (Py_ssize_t at = 0; whole && at < count; at++) {
        PyArrayObject *part = (PyArrayObject *)PyList_GetItem(list, at);
        to = mempcpy(to, PyArray_DATA(part), (size_t)PyArray_NBYTES(part));
    }
    return whole;
}

bool parse_shape(PyObject *tuple, Shape *shape) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count > MAX_DIMS + 1) PyErr_SetString(PyExc_ValueError, "too many dimensions");
    if (PyErr_Occurred()) return false;
    shape->count = (int)count;
    for (int axis = 0; axis < count; axis++) shape->sizes[axis] = PyLong_AsSsize_t(PyTuple_GetItem(tuple, axis));
    return !PyErr_Occurred();
}

PyObject *shape_tuple(const Shape *shape) { return PyArray_IntTupleFromIntp(shape->count, shape->sizes); }

inline bool has_shape(PyObject *array, const Shape *leading, const Shape *trailing) {
    int trailing_count = trailing ? trailing->count : 0;
    if (PyArray_NDIM((PyArrayObject *)array) != leading->count + trailing_count) return false;
    const npy_intp *size = PyArray_DIMS((PyArrayObject *)array);
    for (int axis = 0; axis < leading->count; axis++)
        if (*size++ != leading->sizes[axis]) return false;
    for (int axis = 0; axis < trailing_count; axis++)
        if (*size++ != trailing->sizes[axis]) return false;
    return true;
}

const char *exact_array(PyObject *value, int type, const Shape *leading, const Shape *trailing) {
    if (!PyArray_CheckExact(value)) return NULL;
    PyArrayObject *array = (PyArrayObject *)value;
    bool has_type = PyArray_TYPE(array) == type || PyArray_EquivTypenums(PyArray_TYPE(array), type);
    return has_type && PyArray_ISCARRAY_RO(array) && has_shape(value, leading, trailing) ? PyArray_DATA(array) : NULL;
}

const u64 *exact_ids(PyObject *value, size_t *count) {
    if (!PyArray_CheckExact(value) || PyArray_NDIM((PyArrayObject *)value) != 1) return NULL;
    Shape shape;
    shape.count = 1;
    *count = (size_t)(shape.sizes[0] = PyArray_DIM((PyArrayObject *)value, 0));
    return (const u64 *)exact_array(value, NPY_INT64, &shape, NULL);
}

/* Drops the sign of -0, and keeps a positive priority positive. */
static inline float narrow(double priority) { return priority > 0 ? (float)MAX(priority, FLT_TRUE_MIN) : 0; }

bool read_priorities(PyObject *value, const Shape *shape, size_t count, double most, float *to) {
    const char *data;
    int valid = true;
#define READ_EACH(priority)                    \
    for (size_t at = 0; at < count; at++) {    \
        double wide = (priority);              \
        valid &= (wide >= 0) & (wide <= most); \
        to[at] = narrow(wide);                 \
    }
    if (PyFloat_Check(value)) {
        double same = PyFloat_AsDouble(value);
        READ_EACH(same)
    } else if ((data = exact_array(value, NPY_FLOAT32, shape, NULL))) {
        READ_EACH(((const float *)data)[at])
    } else if ((data = exact_array(value, NPY_FLOAT64, shape, NULL))) {
        READ_EACH(((const double *)data)[at])
    } else {
        return false;
    }
    return valid;
}
