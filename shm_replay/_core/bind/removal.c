/* The module's functions that remove rows. Each call does one piece, in a seat that it takes for so long. */
#include "bind/common.h"

#include "write/remove.h"

static Status do_piece(Ring *ring, Removal *removal, Clearing *clearing) {
    if (LOAD(ring->control->closed, relaxed)) return CLOSED; /* relaxed: the flag orders nothing */
    Handle handle;
    Status status = handle_open(&handle, ring, READING);
    if (status != OK) return status;
    Effort effort = {.may_take_long = true};
    status = removal ? remove_steps(&handle, removal, &effort) : clear_ring(&handle, clearing, &effort);
    handle_close(&handle);
    return status;
}

static bool check_lockable(const RingObject *object) {
    if (!check_mapped(object, true)) return false;
    return object->ring.semaphore || PyErr_Format(PyExc_ValueError, "removing needs this ring's semaphore");
}

static PyObject *remove_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    PyObject *ids, *given;
    FilterObject *filter;
    if (!PyArg_ParseTuple(args, "O!OO", ring_type, &object, &ids, &given) || !check_lockable(object) ||
        !parse_filter(given, object, &filter))
        return NULL;
    Removal removal = {.filter = terms_of(filter)};
    if (!(removal.ids = exact_ids(ids, &removal.count))) return PyErr_Format(PyExc_TypeError, "expected ids");
    Status status;
    WITHOUT_GIL_IF(true, status = do_piece(&object->ring, &removal, NULL));
    return Py_BuildValue("iinn", status, errno, (Py_ssize_t)removal.done, (Py_ssize_t)removal.removed);
}

static PyObject *clear_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    unsigned long long head, settled, ticket;
    if (!PyArg_ParseTuple(args, "O!(KKK)", ring_type, &object, &head, &settled, &ticket) || !check_lockable(object))
        return NULL;
    Clearing clearing = {head, settled, ticket};
    Status status;
    WITHOUT_GIL_IF(true, status = do_piece(&object->ring, NULL, &clearing));
    head = clearing.head, settled = clearing.settled, ticket = clearing.ticket;
    return Py_BuildValue("ii(KKK)", status, errno, head, settled, ticket);
}

PyMethodDef removal_functions[] = {
    {"remove", remove_function, METH_VARARGS, NULL},
    {"clear", clear_function, METH_VARARGS, NULL},
    {0},
};
