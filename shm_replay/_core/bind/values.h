/* Reading the values that samplers usually give, without running Python code. */
#pragma once

#include "bind/common.h"

/* One thing that add takes: a column's value, or its next value. */
typedef struct {
    PyObject *key; /* its keyword, or None if it is nested or only a mapping can carry it */
    int column;
    bool is_next, finite;
    PyArray_Descr *dtype;
    Shape shape;
} Input;

/* Where a value is kept for the length of a call. */
typedef struct {
    alignas(16) char scalar[16];
    PyObject *given; /* borrowed, from the arguments or from the call */
    PyObject *owner; /* of the bytes, unless they are in `scalar` or `given` */
} Held;

/* The bytes of the given value in the input's type, or null if Python has to convert it or say what is wrong with it.
 * Never sets an exception. */
const char *read_value(const Input *input, const Shape *leading, Held *held);
/* A contiguous copy of an array that has the input's type and shape, after any leading axes. */
PyObject *copy_array(const Input *input, PyObject *value);
