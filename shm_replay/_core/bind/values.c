#include "bind/values.h"

#include <float.h>
#include <math.h>

#define PUT(type, value) (memcpy(to, &(type){(type)(value)}, sizeof(type)), true)

static inline bool fits_float32(double value, bool finite) {
    return fabs(value) <= FLT_MAX || (!finite && !isfinite(value));
}

static bool put_float(const Input *input, double value, char *to) {
    switch (input->dtype->type_num) {
    case NPY_FLOAT32: return fits_float32(value, input->finite) && PUT(float, value);
    case NPY_FLOAT64: return (!input->finite || isfinite(value)) && PUT(double, value);
    default: return false;
    }
}

static bool put_integer(const Input *input, long long value, char *to) {
    switch (input->dtype->type_num) {
    case NPY_INT64: return PUT(int64_t, value);
    case NPY_BOOL: return (value == 0 || value == 1) && PUT(uint8_t, value);
    case NPY_INT32: return value == (int32_t)value && PUT(int32_t, value);
    case NPY_INT16: return value == (int16_t)value && PUT(int16_t, value);
    case NPY_INT8: return value == (int8_t)value && PUT(int8_t, value);
    case NPY_UINT64: return value >= 0 && PUT(uint64_t, value);
    case NPY_UINT32: return value == (uint32_t)value && PUT(uint32_t, value);
    case NPY_UINT16: return value == (uint16_t)value && PUT(uint16_t, value);
    case NPY_UINT8: return value == (uint8_t)value && PUT(uint8_t, value);
    case NPY_FLOAT32: return PUT(float, value);
    case NPY_FLOAT64: return PUT(double, value);
    default: return false;
    }
}

static bool all_finite(int type, const char *data, size_t count) {
    int finite = true;
    if (type == NPY_FLOAT32)
        for (size_t at = 0; at < count; at++) finite &= fabsf(((const float *)data)[at]) <= FLT_MAX;
    else if (type == NPY_FLOAT64)
        for (size_t at = 0; at < count; at++) finite &= fabs(((const double *)data)[at]) <= DBL_MAX;
    else
        return false;
    return finite;
}

static bool read_scalar(const Input *input, PyObject *value, char *to) {
    if (value == Py_True || value == Py_False) return put_integer(input, value == Py_True, to);
    if (Py_IS_TYPE(value, input->dtype->typeobj)) {
        PyArray_ScalarAsCtype(value, to);
        return !input->finite || all_finite(input->dtype->type_num, to, 1);
    }
    if (PyLong_CheckExact(value)) {
        int overflow;
        long long integer = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && put_integer(input, integer, to);
    }
    return PyFloat_Check(value) && put_float(input, PyFloat_AsDouble(value), to);
}

/* Many environments give float64 for what is stored as float32. */
static const char *narrow_array(const Input *input, const double *from, size_t count, Held *held) {
    if (!(held->owner = new_vector(NPY_FLOAT32, count))) return PyErr_Clear(), NULL;
    float *to = PyArray_DATA((PyArrayObject *)held->owner);
    int fit = true;
    for (size_t at = 0; at < count; at++) {
        fit &= fabs(from[at]) <= FLT_MAX;
        to[at] = (float)from[at];
    }
    for (size_t at = 0; !fit && at < count; at++)
        if (!fits_float32(from[at], input->finite)) return NULL;
    return (const char *)to;
}

PyObject *copy_array(const Input *input, PyObject *value) {
    PyArrayObject *from = (PyArrayObject *)value;
    Shape shape = {.count = PyArray_NDIM(from)};
    for (int axis = 0; axis < shape.count; axis++) shape.sizes[axis] = PyArray_DIM(from, axis);
    PyObject *copy = new_array(input->dtype, &shape);
    if (copy && PyArray_CopyInto((PyArrayObject *)copy, from) < 0) Py_CLEAR(copy);
    return copy;
}

const char *read_value(const Input *input, const Shape *leading, Held *held) {
    PyObject *value = held->given;
    if (!PyArray_CheckExact(value))
        return !leading->count && !input->shape.count && read_scalar(input, value, held->scalar) ? held->scalar : NULL;
    int type = input->dtype->type_num;
    const char *data = exact_array(value, type, leading, &input->shape);
    if (!data && PyArray_TYPE((PyArrayObject *)value) == type && has_shape(value, leading, &input->shape)) {
        /* Not contiguous, such as one agent's column of a rollout. */
        if (!(held->owner = copy_array(input, value))) return PyErr_Clear(), NULL;
        data = exact_array(held->owner, type, leading, &input->shape);
    }
    if (data)
        return !input->finite || all_finite(type, data, (size_t)PyArray_SIZE((PyArrayObject *)value)) ? data : NULL;
    if (type == NPY_FLOAT32 && (data = exact_array(value, NPY_FLOAT64, leading, &input->shape)))
        return narrow_array(input, (const double *)data, (size_t)PyArray_SIZE((PyArrayObject *)value), held);
    return NULL;
}
