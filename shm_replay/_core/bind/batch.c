/* The arrays of a batch, as the pipeline fills them. */
#include "bind/common.h"

static inline void shape_of(const PlanObject *self, int index, size_t rows, size_t steps, Shape *shape) {
    const Plan *plan = &self->plan;
    const Output *output = &plan->outputs[index];
    const Shape *trailing = &self->types[index].shape;
    shape->count = 1;
    shape->sizes[0] = (npy_intp)(output->where == AT_REST ? steps : rows);
    if (output->where == AT_EACH || output->where == AT_OTHERS) {
        shape->count = 2;
        shape->sizes[plan->time_major] = (npy_intp)rows;
        shape->sizes[!plan->time_major] = (npy_intp)positions_of(plan, output);
    }
    for (int axis = 0; axis < trailing->count; axis++) shape->sizes[shape->count++] = trailing->sizes[axis];
}

static PyObject *output_array(const PlanObject *self, int index, size_t rows, size_t steps) {
    Shape shape;
    shape_of(self, index, rows, steps, &shape);
    return new_array(self->types[index].dtype, &shape);
}

static bool overlap(PyArrayObject *a, PyArrayObject *b) {
    return PyArray_BYTES(a) < PyArray_BYTES(b) + PyArray_NBYTES(b) &&
           PyArray_BYTES(b) < PyArray_BYTES(a) + PyArray_NBYTES(a);
}

static PyObject *given_array(const PlanObject *self, int index, size_t rows, PyObject *out) {
    Shape shape;
    shape_of(self, index, rows, 0, &shape);
    PyArrayObject *array = (PyArrayObject *)PyList_GetItem(out, index);
    bool fits = self->plan.outputs[index].where != AT_REST && !self->types[index].varying &&
                exact_array((PyObject *)array, self->types[index].dtype->type_num, &shape, NULL) &&
                PyArray_ISWRITEABLE(array);
    for (int other = 0; fits && other < index; other++)
        fits = !overlap(array, (PyArrayObject *)PyList_GetItem(out, other));
    return fits ? Py_NewRef((PyObject *)array) : NULL;
}

void plan_notice_fork(PlanObject *plan) {
    if (plan->fork_count == fork_count) return;
    plan->workshop = (Workshop){.outlines = plan->is_workshop_lent ? (Outlines){0} : plan->workshop.outlines,
                                .crew.size = plan->threads};
    plan->is_workshop_lent = false;
    plan->fork_count = fork_count;
}

static Workshop *borrow_workshop(PlanObject *plan) {
    plan_notice_fork(plan);
    if (plan->is_workshop_lent) return calloc(1, sizeof(Workshop));
    return plan->is_workshop_lent = true, &plan->workshop;
}

static void return_workshop(PlanObject *plan, Workshop *workshop) {
    if (workshop == &plan->workshop) return (void)(plan->is_workshop_lent = false);
    workshop_close(workshop);
    free(workshop);
}

static bool make_room(BatchArrays *batch, Filling *filling, size_t room) {
    const Plan *plan = &batch->plan->plan;
    for (int index = 0; index < plan->output_count; index++) {
        const Output *output = &plan->outputs[index];
        if (output->where != AT_REST) continue;
        PyObject *array = output_array(batch->plan, index, 0, room);
        if (!array) return PyErr_Clear(), false; /* the pipeline reports it */
        char **data = &filling->gather.arrays[index];
        *data = memcpy(PyArray_DATA((PyArrayObject *)array), *data, filling->steps * output->size * output->frames);
        PyList_SetItem(batch->list, index, array);
    }
    filling->steps_room = room;
    return true;
}

/* It may be called without the GIL, and runs no Python code. */
static bool grow(Filling *filling, size_t least, size_t likely) {
    BatchArrays *batch = filling->owner;
    PyGILState_STATE state = PyGILState_Ensure();
    /* Sizes that are alike from batch to batch can reuse memory. */
    size_t before = batch->plan->last_size == filling->gather.size ? batch->plan->last_steps : 0;
    bool has_grown =
        make_room(batch, filling, before >= least ? before + before / 4 : likely) || make_room(batch, filling, least);
    PyGILState_Release(state);
    return has_grown;
}

static void free_data(BatchArrays *batch) {
    if (batch->data != batch->few) free(batch->data);
}

static bool give_up(BatchArrays *batch) { return free_data(batch), Py_DecRef(batch->list), false; }

bool batch_open(BatchArrays *batch, Filling *filling, PlanObject *plan, size_t rows, PyObject *out) {
    int count = plan->plan.output_count;
    Py_ssize_t given = out ? PyList_Size(out) : 0;
    batch->plan = plan;
    batch->heaps = NULL;
    if (!(batch->list = PyList_New(count + 2))) return false;
    char **data = batch->data = count + 2 <= FEW_COLUMNS ? batch->few : malloc((size_t)(count + 2) * sizeof *data);
    if (!data) return PyErr_NoMemory(), give_up(batch);
    for (int index = 0; index < count + 2; index++) {
        PyObject *array = index >= count  ? new_vector(index == count ? NPY_INT64 : NPY_FLOAT32, rows)
                          : index < given ? given_array(plan, index, rows, out)
                                          : output_array(plan, index, rows, 0);
        if (!array) return give_up(batch);
        data[index] = PyArray_DATA((PyArrayObject *)array);
        PyList_SetItem(batch->list, index, array);
    }
    batch->weights = (float *)data[count + 1];
    if (!(batch->workshop = borrow_workshop(plan))) return PyErr_NoMemory(), give_up(batch);
    bool is_open = filling_open(filling, &plan->plan, batch->workshop, data, (u64 *)data[count], rows);
    filling->grow = grow;
    filling->owner = batch;
    if (!is_open) PyErr_NoMemory();
    return (is_open && (!plan->plan.has_varying || heaps_open(batch, filling))) || batch_close(batch, filling, false);
}

PyObject *shortened(PyObject *array, int axis, size_t length) {
    size_t room = (size_t)PyArray_DIM((PyArrayObject *)array, axis);
    if (length == room) return Py_NewRef(array);
    PyObject *swapped = PyArray_SwapAxes((PyArrayObject *)array, 0, axis);
    PyObject *part = swapped ? PySequence_GetSlice(swapped, 0, (Py_ssize_t)length) : NULL;
    PyObject *view = part ? PyArray_SwapAxes((PyArrayObject *)part, 0, axis) : NULL;
    Py_XDECREF(swapped);
    Py_XDECREF(part);
    if (!view || (!axis && length >= room / 2)) return view;
    PyObject *copy = PyArray_NewCopy((PyArrayObject *)view, NPY_CORDER);
    Py_DECREF(view);
    return copy;
}

PyObject *batch_close(BatchArrays *batch, Filling *filling, bool is_done) {
    const Plan *plan = &batch->plan->plan;
    filling_close(filling);
    free_data(batch);
    return_workshop(batch->plan, batch->workshop);
    bool has_spare_room = plan->is_ragged || filling->filled < filling->gather.size;
    for (int index = 0; is_done && has_spare_room && index < plan->output_count + 2; index++) {
        Where where = index < plan->output_count ? plan->outputs[index].where : AT_ANCHOR;
        PyObject *array =
            shortened(PyList_GetItem(batch->list, index), plan->time_major && (where == AT_EACH || where == AT_OTHERS),
                      where == AT_REST ? filling->steps : filling->filled);
        is_done = array && PyList_SetItem(batch->list, index, array) == 0;
    }
    if (plan->has_varying) is_done = is_done && heaps_deliver(batch, filling), heaps_close(batch, filling);
    if (is_done) batch->plan->last_size = filling->gather.size, batch->plan->last_steps = filling->steps;
    return is_done ? batch->list : (Py_DecRef(batch->list), NULL);
}
