/* The module's functions for taking up a folder's rows: see recover/reopen.h. */
#include "bind/common.h"

#include "os/disk.h"
#include "read/asking.h"
#include "recover/reopen.h"

/* A stretch of slots or tickets, and all that the passes over it share. */
typedef struct {
    RingObject *object;
    Past past;
    int verifies;
    bool *flawed;
    unsigned long long first, end;
} Pass;

static bool parse_pass(PyObject *args, Pass *pass) {
    PyObject *flawed;
    if (!PyArg_ParseTuple(args, "O!O&pOKK", ring_type, &pass->object, parse_past, &pass->past, &pass->verifies, &flawed,
                          &pass->first, &pass->end) ||
        !check_mapped(pass->object, false))
        return false;
    const Ring *ring = &pass->object->ring;
    pass->flawed = (bool *)exact_array(flawed, NPY_BOOL, &(Shape){1, {(npy_intp)ring->capacity}}, &(Shape){0});
    if (ring->on_disk && pass->flawed && pass->first <= pass->end && pass->end - pass->first <= ring->capacity)
        return true;
    return PyErr_SetString(PyExc_ValueError, "no such pass over this ring"), false;
}

static PyObject *survey_function(PyObject *Py_UNUSED(module), PyObject *args) {
    Pass pass;
    if (!parse_pass(args, &pass)) return NULL;
    const Ring *ring = &pass.object->ring;
    if (pass.end > ring->capacity) return PyErr_Format(PyExc_ValueError, "no such slots");
    Survey survey = {0};
    u64 ahead = MIN(2 * pass.end - pass.first, ring->capacity); /* the disk reads the next stretch while we sum this */
    if (pass.verifies) WITHOUT_GIL_IF(true, ask_for_rows(ring, pass.first ? pass.end : 0, ahead, SIZE_MAX));
    WITHOUT_GIL_IF(true, survey_rows(ring, &pass.past, pass.verifies, pass.first, pass.end, pass.flawed, &survey));
    return Py_BuildValue("kkkkk", survey.steps, survey.flawed_rows, survey.flawed_annotations, survey.oldest,
                         survey.newest);
}

static PyObject *keep_function(PyObject *Py_UNUSED(module), PyObject *args) {
    Pass pass;
    Handle handle;
    if (!parse_pass(args, &pass) || !open_first_seat(&handle, pass.object)) return NULL;
    WITHOUT_GIL_IF(true, keep_rows(&handle, &pass.past, pass.verifies, pass.first, pass.end, pass.flawed));
    handle_close(&handle);
    Py_RETURN_NONE;
}

static PyObject *mend_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    unsigned long long oldest, first, end, gaps;
    Handle handle;
    if (!PyArg_ParseTuple(args, "O!KKK", ring_type, &object, &oldest, &first, &end)) return NULL;
    if (!object->ring.episodic) return PyLong_FromLong(0);
    if (!open_first_seat(&handle, object)) return NULL;
    WITHOUT_GIL_IF(true, gaps = mend_links(&handle, oldest, first, end));
    handle_close(&handle);
    return PyLong_FromUnsignedLongLong(gaps);
}

static PyObject *caller_function(PyObject *Py_UNUSED(module), PyObject *args) {
    RingObject *object;
    if (!PyArg_ParseTuple(args, "O!", ring_type, &object) || !check_mapped(object, false)) return NULL;
    return PyLong_FromUnsignedLong(caller_in(&object->ring));
}

static PyObject *unshare_function(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    Py_ssize_t offset, size;
    bool is_done;
    if (!PyArg_ParseTuple(args, "inn", &fd, &offset, &size)) return NULL;
    WITHOUT_GIL_IF(true, is_done = unshare_blocks(fd, (size_t)offset, (size_t)size));
    return is_done ? Py_NewRef(Py_None) : PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *lineage_function(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd)) return NULL;
    Lineage lineage = lineage_of(fd);
    return Py_BuildValue("kk", lineage.birth, lineage.mount);
}

PyMethodDef folder_functions[] = {
    {"survey_rows", survey_function, METH_VARARGS, NULL},
    {"keep_rows", keep_function, METH_VARARGS, NULL},
    {"mend_links", mend_function, METH_VARARGS, NULL},
    {"caller_in", caller_function, METH_VARARGS, NULL},
    {"unshare_blocks", unshare_function, METH_VARARGS, NULL},
    {"lineage_of", lineage_function, METH_VARARGS, NULL},
    {0},
};
