/* The module's functions for debugging readers. All work on a read-only mapping. */
#include "bind/common.h"

#include "recover/audit.h"
#include "read/asking.h"
#include "read/scan.h"

static PyObject *audit_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    unsigned long long first, end;
    if (!PyArg_ParseTuple(args, "O!KK", ring_type, &object, &first, &end) || !check_mapped(object, false)) return NULL;
    if (first >= end || end > object->ring.capacity) return PyErr_Format(PyExc_ValueError, "no such slots");
    Audit audit = {0};
    bool done;
    WITHOUT_GIL_IF(object->ring.on_disk, ask_for_rows(&object->ring, first, end, SIZE_MAX));
    WITHOUT_GIL_IF(true, done = audit_slots(&object->ring, first, end, &audit));
    if (!done) return PyErr_NoMemory();
    npy_intp shape[] = {2, FLAW_COUNT};
    PyObject *table = PyArray_SimpleNew(2, shape, NPY_UINT64);
    if (table) memcpy(PyArray_DATA((PyArrayObject *)table), &audit, sizeof audit);
    return table;
}

static PyObject *is_being_written_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    if (!PyArg_ParseTuple(args, "O!", ring_type, &object) || !check_mapped(object, false)) return NULL;
    return PyBool_FromLong(is_being_written(&object->ring));
}

static PyObject *scan_slots_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    PyObject *wanted;
    size_t count;
    if (!PyArg_ParseTuple(args, "O!O", ring_type, &object, &wanted) || !check_mapped(object, false)) return NULL;
    const u64 *tickets = exact_ids(wanted, &count);
    if (!tickets) return PyErr_Format(PyExc_TypeError, "tickets must be a vector of int64");
    PyObject *found = new_vector(NPY_INT64, count);
    if (!found) return NULL;
    int64_t *data = memcpy(PyArray_DATA((PyArrayObject *)found), tickets, count * sizeof *tickets);
    WITHOUT_GIL_IF(count > 4096, scan_slots(&object->ring, data, count));
    return found;
}

static PyObject *scan_steps_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    unsigned long long first;
    PyObject *into, *given = Py_None;
    FilterObject *filter;
    size_t count;
    if (!PyArg_ParseTuple(args, "O!KO|O", ring_type, &object, &first, &into, &given) || !check_mapped(object, false) ||
        !parse_filter(given, object, &filter))
        return NULL;
    if (!exact_ids(into, &count) || !PyArray_ISCARRAY((PyArrayObject *)into))
        return PyErr_Format(PyExc_TypeError, "expected a writable vector of int64");
    int64_t *ids = PyArray_DATA((PyArrayObject *)into);
    WITHOUT_GIL_IF(count > 4096, count = scan_steps(&object->ring, terms_of(filter), first, count, ids));
    return PyLong_FromSize_t(count);
}

static PyObject *scan_links_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    unsigned long long id;
    int forwards;
    unsigned room;
    if (!PyArg_ParseTuple(args, "O!KpI", ring_type, &object, &id, &forwards, &room) || !check_mapped(object, false))
        return NULL;
    u64 *ids = malloc(((size_t)room + 1) * sizeof *ids);
    if (!ids) return PyErr_NoMemory();
    size_t count = scan_links(&object->ring, id, forwards, ids, room);
    PyObject *array = new_vector(NPY_INT64, count);
    if (array) memcpy(PyArray_DATA((PyArrayObject *)array), ids, count * sizeof *ids);
    free(ids);
    return array;
}

static PyObject *scan_backlog_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    int consumer;
    unsigned long long first, end;
    if (!PyArg_ParseTuple(args, "O!iKK", ring_type, &object, &consumer, &first, &end) || !check_mapped(object, false))
        return NULL;
    if (consumer < 0 || consumer >= object->ring.consumer_count)
        return PyErr_Format(PyExc_ValueError, "no such consumer");
    Backlog backlog;
    WITHOUT_GIL_IF(end - first > 4096, backlog = scan_backlog(&object->ring, consumer, first, end));
    return Py_BuildValue("KKK", (unsigned long long)backlog.untaken, (unsigned long long)backlog.held,
                         (unsigned long long)backlog.first);
}

PyMethodDef audit_functions[] = {
    {"audit", audit_function, METH_VARARGS, NULL},
    {"is_being_written", is_being_written_function, METH_VARARGS, NULL},
    {"scan_slots", scan_slots_function, METH_VARARGS, NULL},
    {"scan_steps", scan_steps_function, METH_VARARGS, NULL},
    {"scan_backlog", scan_backlog_function, METH_VARARGS, NULL},
    {"scan_links", scan_links_function, METH_VARARGS, NULL},
    {0},
};
