/* Finding a row's values in its dicts and tuples, as `Schema.flatten` does. Anything unusual or wrong is left to that.
 */
#pragma once

#include "bind/values.h"

/* A dict, a tuple or an input of a row. */
typedef struct Nest {
    PyObject *key;    /* in the dict around it */
    PyObject *places; /* of a dict: key -> index of the part */
    int input;        /* if it has no parts */
    int part_count;
    struct Nest *parts;
} Nest;

/* `layout` is nested as a row is, with the index of an input for each value. False with an exception set. */
bool nest_init(Nest *nest, PyObject *layout, int input_count);
void nest_free(Nest *nest);

/* The index of the part that has this very object as its key, or -1. Keys mostly come in order: `guess` is tried first.
 */
static inline long nest_place(const Nest *nest, PyObject *key, Py_ssize_t guess) {
    if (guess < nest->part_count && nest->parts[guess].key == key) return guess;
    for (int at = 0; nest->part_count <= 16 && at < nest->part_count; at++)
        if (nest->parts[at].key == key) return at;
    return -1;
}

/* These put values in `held`, each at its input, and return how many. They return -1, with no exception set, if a value
 * has no place or its place is taken. The caller sees from the count whether any is missing. */
int take_parts(const Nest *nest, PyObject *value, Held *held);
static inline int take_values(const Nest *nest, PyObject *value, Held *held) {
    if (nest->part_count) return take_parts(nest, value, held);
    if (held[nest->input].given) return -1;
    held[nest->input].given = Py_NewRef(value);
    return 1;
}
