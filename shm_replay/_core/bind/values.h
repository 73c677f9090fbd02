/* Reading the values that samplers usually give: numbers, arrays, tensors, and lists and tuples of them. It takes only
 * what gives the very bytes that `conform` (replay/schema/values.py) would, and leaves the rest to that. */
#pragma once

#include "bind/common.h"

/* One thing that add takes: a column's value, or its next value. */
typedef struct {
    int column, type;
    bool is_next, finite;
    PyArray_Descr *dtype;
    Shape shape;     /* of one item, if it varies */
    Varying varying; /* then the core gets a Span for each value */
} Input;

/* Where a value is kept for the length of a call. Both references are its own, or null. */
typedef struct {
    PyObject *given;
    PyObject *owner; /* of the bytes, unless they are in `small` or `given` */
    alignas(16) char small[48];
} Held;

static inline void held_clear(Held *held) {
    Py_CLEAR(held->given);
    Py_CLEAR(held->owner);
}

/* Memory that `held`, which has no owner yet, will keep. Null with an exception set. */
char *find_room(Held *held, size_t size);
/* The bytes of the given value in the input's type, or null if Python has to convert it or say what is wrong with it.
 * May put an array in the place of a given tensor. Never sets an exception. */
const char *read_value(const Input *input, const Shape *leading, Held *held);
/* A float from a value without axes, a float64 array from one with these, or else null. Never sets an exception. */
PyObject *read_reals(PyObject *value, const Shape *leading);
/* len(value) */
Py_ssize_t length_of(PyObject *value);
