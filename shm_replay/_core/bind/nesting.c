#include "bind/nesting.h"

static PyObject *ordered_dict_type;

bool nest_init(Nest *nest, PyObject *layout, int input_count) {
    if (!ordered_dict_type) {
        PyObject *collections = PyImport_ImportModule("collections");
        ordered_dict_type = collections ? PyObject_GetAttrString(collections, "OrderedDict") : NULL;
        Py_XDECREF(collections);
        if (!ordered_dict_type) return false;
    }
    bool is_dict = PyDict_CheckExact(layout);
    Py_ssize_t count = is_dict || PyTuple_CheckExact(layout) ? PyObject_Length(layout) : 0, position = 0;
    if (!count) {
        long input = PyLong_AsLong(layout);
        nest->input = (int)input;
        return (input >= 0 && input < input_count) || PyErr_Format(PyExc_ValueError, "there is no such input");
    }
    if (is_dict && !(nest->places = PyDict_New())) return false;
    if (!(nest->parts = calloc((size_t)count, sizeof(Nest)))) return PyErr_NoMemory();
    nest->part_count = (int)count;
    for (int at = 0; at < count; at++) {
        Nest *part = &nest->parts[at];
        PyObject *key, *inner = is_dict ? NULL : PyTuple_GetItem(layout, at);
        if (is_dict && PyDict_Next(layout, &position, &key, &inner)) {
            if (!(part->key = PyUnicode_FromObject(key))) return false;
            PyUnicode_InternInPlace(&part->key); /* as the keywords and literals that it will meet are */
            PyObject *place = PyLong_FromLong(at);
            bool is_set = place && PyDict_SetItem(nest->places, part->key, place) == 0;
            Py_XDECREF(place);
            if (!is_set) return false;
        }
        if (!nest_init(part, inner, input_count)) return false;
    }
    return true;
}

void nest_free(Nest *nest) {
    for (int at = 0; at < nest->part_count; at++) nest_free(&nest->parts[at]);
    free(nest->parts);
    Py_XDECREF(nest->key);
    Py_XDECREF(nest->places);
}

static int take_from_dict(const Nest *nest, PyObject *dict, Held *held) {
    int found = 0;
    PyObject *key, *value, *entry;
    Py_ssize_t position = 0;
    for (Py_ssize_t at = 0, count = PyDict_Size(dict); at < count && PyDict_Next(dict, &position, &key, &value); at++) {
        long place = nest_place(nest, key, at);
        /* Between exact strings a lookup runs no Python code, which could change the dicts under us. */
        if (place < 0 && PyUnicode_CheckExact(key) && (entry = PyDict_GetItem(nest->places, key)))
            place = PyLong_AsLong(entry);
        int taken = place < 0 ? -1 : take_values(&nest->parts[place], value, held);
        if (taken < 0) return -1;
        found += taken;
    }
    return found;
}

int take_parts(const Nest *nest, PyObject *value, Held *held) {
    if (nest->places) {
        bool is_dict = PyDict_CheckExact(value) || (PyObject *)Py_TYPE(value) == ordered_dict_type;
        return is_dict ? take_from_dict(nest, value, held) : -1;
    }
    bool is_list = PyList_CheckExact(value);
    if (!(is_list || PyTuple_CheckExact(value)) || Py_SIZE(value) != nest->part_count) return -1;
    int found = 0;
    for (int at = 0; at < nest->part_count; at++) {
        int taken =
            take_values(&nest->parts[at], is_list ? PyList_GetItem(value, at) : PyTuple_GetItem(value, at), held);
        if (taken < 0) return -1;
        found += taken;
    }
    return found;
}
