/* The module's functions for checkpoints. */
#include "bind/common.h"

#include "index/index.h"
#include "read/asking.h"
#include "ring/slot.h"
#include "recover/snapshot.h"

enum { BYTES_READ_AHEAD = 16 << 20 }; /* two blocks */

static int parse_bytes(PyObject *object, void *address) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || !PyArray_ISCARRAY(array) || (uintptr_t)PyArray_DATA(array) % sizeof(Word))
        return PyErr_SetString(PyExc_TypeError, "expected an aligned, writable, contiguous array"), 0;
    *(PyArrayObject **)address = array;
    return 1;
}

static Block block_of(const Ring *ring, PyArrayObject *const *arrays) {
    size_t count = (size_t)PyArray_NBYTES(arrays[0]) / ring->flat_size, annotation_size = block_annotation_size(ring);
    if (annotation_size) count = MIN(count, (size_t)PyArray_NBYTES(arrays[1]) / annotation_size);
    return (Block){PyArray_DATA(arrays[0]),           PyArray_DATA(arrays[1]),
                   PyArray_DATA(arrays[2]),           count,
                   (size_t)PyArray_NBYTES(arrays[2]), 0};
}

/* All relaxed: a checkpoint checks each row by itself. */
static PyObject *ring_state(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    if (!PyArg_ParseTuple(args, "O!", ring_type, &object) || !check_mapped(object, false)) return NULL;
    const Ring *ring = &object->ring;
    Control *control = ring->control;
    PyObject *highest = PyList_New(ring->tree_count);
    for (int tree = 0; highest && tree < ring->tree_count; tree++)
        PyList_SetItem(highest, tree, PyFloat_FromDouble(default_priority(ring, tree)));
    unsigned long long head = LOAD(control->head, relaxed), span = ring_span(ring, head);
    unsigned long long offers = LOAD(control->offers, relaxed) & ~AFTER_CLEAR;
    unsigned long long seed = LOAD(control->seed, relaxed), removed = steps_removed(ring);
    unsigned long long vacated = removed - MIN(removed, LOAD(control->removed_before, relaxed));
    return Py_BuildValue("{sKsKsKsKsNsIsIsNsKsKsKsKsK}", "offers", offers, "seed", seed, "head", head, "span", span,
                         "wrapped", PyBool_FromLong(has_wrapped(ring)), "writers", LOAD(control->writers, relaxed),
                         "streams", LOAD(control->streams, relaxed), "highest", highest, "removed", removed, "vacated",
                         vacated, "most_steps", (unsigned long long)LOAD(control->most_steps, relaxed), "chunk_head",
                         (unsigned long long)LOAD(control->chunk_head, relaxed), "handles",
                         (unsigned long long)LOAD(control->serials, relaxed));
}

static PyObject *copy_block(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    unsigned long long ticket, head;
    PyArrayObject *arrays[3];
    if (!PyArg_ParseTuple(args, "O!KKO&O&O&", ring_type, &object, &ticket, &head, parse_bytes, &arrays[0], parse_bytes,
                          &arrays[1], parse_bytes, &arrays[2]) ||
        !check_mapped(object, false))
        return NULL;
    Block block = block_of(&object->ring, arrays);
    WITHOUT_GIL_IF(object->ring.on_disk,
                   ask_for_rows(&object->ring, ticket, MIN(head, ticket + 2 * block.count), BYTES_READ_AHEAD));
    WITHOUT_GIL_IF(true, ticket = snapshot_copy(&object->ring, ticket, head, &block));
    return Py_BuildValue("Knnn", ticket, (Py_ssize_t)block.count, (Py_ssize_t)block.packed_size,
                         (Py_ssize_t)block.lacked);
}

int parse_past(PyObject *tuple, void *address) {
    unsigned long long head, span, fresh;
    if (!PyArg_ParseTuple(tuple, "KKK", &head, &span, &fresh)) return 0;
    *(Past *)address = (Past){head, span, fresh};
    if (span <= head && head <= fresh && fresh <= VALUE_BITS) return 1;
    return PyErr_SetString(PyExc_ValueError, "no ring ever stood like this"), 0;
}

bool open_first_seat(Handle *handle, RingObject *object) {
    if (!check_mapped(object, true)) return false;
    return handle_open(handle, &object->ring, WRITING) == OK || PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *begin_restoring(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    Past past;
    unsigned long long chunk_head = 0;
    if (!PyArg_ParseTuple(args, "O!O&|K", ring_type, &object, parse_past, &past, &chunk_head) ||
        !check_mapped(object, true))
        return NULL;
    restore_begin(&object->ring, &past, chunk_head);
    Py_RETURN_NONE;
}

static PyObject *row_memory(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    if (!PyArg_ParseTuple(args, "O!", ring_type, &object) || !check_mapped(object, true)) return NULL;
    if (object->ring.on_disk) return PyErr_Format(PyExc_ValueError, "the rows of a folder are not flat");
    npy_intp size = (npy_intp)(object->ring.capacity * object->ring.row_size);
    PyObject *array = PyArray_SimpleNewFromData(1, &size, NPY_UINT8, object->ring.rows);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef((PyObject *)object)) < 0) Py_CLEAR(array);
    return array;
}

static PyObject *restore_one_block(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    Past past;
    PyArrayObject *arrays[3];
    Handle handle;
    if (!PyArg_ParseTuple(args, "O!O&O&O&O&", ring_type, &object, parse_past, &past, parse_bytes, &arrays[0],
                          parse_bytes, &arrays[1], parse_bytes, &arrays[2]) ||
        !open_first_seat(&handle, object))
        return NULL;
    Block block = block_of(&object->ring, arrays);
    Status status;
    WITHOUT_GIL_IF(true, status = restore_block(&handle, &past, &block));
    int error = errno;
    work_done(&handle);
    handle_close(&handle);
    errno = error;
    return status == DISK_ERROR ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(status);
}

static PyObject *finish_restoring(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    int wrapped, is_refilling;
    unsigned writers, streams;
    unsigned long long offers, seed, removed, vacated, most_steps;
    PyObject *highest, *counts;
    Handle handle;
    if (!PyArg_ParseTuple(args, "O!pIIO!O!(Kp)K(KKK)", ring_type, &object, &wrapped, &writers, &streams, &PyList_Type,
                          &highest, &PyList_Type, &counts, &offers, &is_refilling, &seed, &removed, &vacated,
                          &most_steps) ||
        !open_first_seat(&handle, object))
        return NULL;
    Ring *ring = &object->ring;
    if (wrapped) record_wrap(ring, 1);
    STORE(ring->control->offers, offers | (is_refilling ? AFTER_CLEAR : 0), relaxed);
    STORE(ring->control->removed, removed, relaxed);
    STORE(ring->control->removed_before, removed - vacated, relaxed);
    STORE(ring->control->most_steps, most_steps, relaxed);
    STORE(handle.seat->steps, LOAD(handle.seat->steps, relaxed) + removed, relaxed); /* see ring/slot.h */
    STORE(ring->control->seed, seed, relaxed);
    STORE(ring->control->writers, writers, relaxed);
    STORE(ring->control->streams, streams, relaxed);
    for (int tree = 0; tree < MIN(ring->tree_count, PyList_Size(highest)); tree++)
        raise_default_priority(ring, tree, (float)PyFloat_AsDouble(PyList_GetItem(highest, tree)));
    for (int counter = 0; counter < MIN(COUNTER_COUNT, PyList_Size(counts)); counter++)
        count(&handle, counter, PyLong_AsUnsignedLongLongMask(PyList_GetItem(counts, counter)));
    WITHOUT_GIL_IF(true, restore_finish(&handle));
    handle_close(&handle);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* For weights, whose versions are their tickets. */
static PyObject *skip_tickets(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    unsigned long long tickets;
    if (!PyArg_ParseTuple(args, "O!K", ring_type, &object, &tickets) || !check_mapped(object, true)) return NULL;
    atomic_fetch_add(&object->ring.control->head, tickets);
    Py_RETURN_NONE;
}

PyMethodDef snapshot_functions[] = {
    {"ring_state", ring_state, METH_VARARGS, NULL},
    {"copy_block", copy_block, METH_VARARGS, NULL},
    {"begin_restoring", begin_restoring, METH_VARARGS, NULL},
    {"row_memory", row_memory, METH_VARARGS, NULL},
    {"restore_block", restore_one_block, METH_VARARGS, NULL},
    {"finish_restoring", finish_restoring, METH_VARARGS, NULL},
    {"skip_tickets", skip_tickets, METH_VARARGS, NULL},
    {0},
};
