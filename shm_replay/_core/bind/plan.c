/* Plan: what to cut from a ring for each row of a batch. Fetching by id needs no handle and writes nothing. */
#include "bind/common.h"

static bool refuse(void) { return PyErr_SetString(PyExc_ValueError, "an output does not fit its ring"), false; }

/* Checks that no copy can leave the row or the array, whatever Python asked for. */
static bool fits(const Plan *plan, const Output *output) {
    const Column *column = output->column;
    if (output->frames > 1 && (output->what != FIELD || output->frames > plan->window.frames)) return false;
    switch (output->what) {
    case FIELD:
    case ANNOTATION: return column && output->size == column->size;
    case HEADER: return output->size == plan->ring->header_size;
    case REWARD_SUM:
    case TO_GO:
        return column && !column->packed && (output->pad_size == 4 || output->pad_size == 8) &&
               output->size / output->pad_size * output->item_size == column->size;
    case TRUNCATED:
    case HAS_ANNOTATION: return column && output->size == 1;
    case IS_REAL:
    case IS_FIRST: return output->size == 1;
    case DISCOUNT: return output->size == sizeof(float);
    default: return output->size == sizeof(u64);
    }
}

static bool parse_output(PyObject *tuple, const Plan *plan, Output *output, OutputType *type) {
    const Ring *ring = plan->ring;
    unsigned what, where, column;
    int next, zero_frames, kind;
    Py_ssize_t frames, item_size, pad_size;
    const char *pad;
    PyObject *dtype, *shape;
    if (!PyArg_ParseTuple(tuple, "IIIpnpCny#O!O", &what, &where, &column, &next, &frames, &zero_frames, &kind,
                          &item_size, &pad, &pad_size, &PyArrayDescr_Type, &dtype, &shape) ||
        !parse_shape(shape, &type->shape))
        return false;
    type->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    if (what >= WHAT_COUNT || where >= WHERE_COUNT || frames < 1 || pad_size != PyDataType_ELSIZE(type->dtype) ||
        (size_t)pad_size > sizeof type->pad)
        return refuse();
    memcpy(type->pad, pad, (size_t)pad_size);
    bool is_annotation = what == ANNOTATION || what == HAS_ANNOTATION;
    *output = (Output){
        .what = what,
        .where = where,
        .column = column >= (unsigned)(is_annotation ? ring->annotation_count : ring->column_count)
                      ? NULL
                      : &(is_annotation ? ring->annotations : ring->columns)[column],
        .next = next,
        .frames = (u64)frames,
        .zero_frames = zero_frames,
        .kind = (char)kind,
        .item_size = (size_t)item_size,
        .size = (size_t)(pad_size * PyArray_MultiplyList(type->shape.sizes, type->shape.count) / frames),
        .pad = type->pad,
        .pad_size = (size_t)pad_size,
    };
    return fits(plan, output) || refuse();
}

static PyObject *plan_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"ring",       "outputs",         "before",  "after",      "frames",     "stride",
                            "needs_next", "needs_following", "crosses", "full",       "from_start", "to_end",
                            "skips_cut",  "gamma",           "goal",    "time_major", "ragged",     NULL};
    RingObject *ring;
    PyObject *outputs;
    unsigned long long before = 0, after = 1, frames = 1, stride = 1;
    int needs_next = 0, needs_following = 0, crosses = 0, full = 0, from_start = 0, to_end = 0, skips_cut = 0;
    int goal = NO_GOAL, time_major = 0, ragged = 0;
    double gamma = 1;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!O!|$KKKKpppppppdipp", names, ring_type, &ring, &PyList_Type,
                                     &outputs, &before, &after, &frames, &stride, &needs_next, &needs_following,
                                     &crosses, &full, &from_start, &to_end, &skips_cut, &gamma, &goal, &time_major,
                                     &ragged) ||
        !check_mapped(ring, false))
        return NULL;
    if (!after || !frames || !stride || (before | after | frames) > UINT32_MAX || (goal && !to_end))
        return refuse(), NULL;

    PlanObject *self = (PlanObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->ring = (RingObject *)Py_NewRef((PyObject *)ring);
    size_t count = (size_t)PyList_Size(outputs);
    self->plan = (Plan){
        .ring = &ring->ring,
        .window = {before, after, frames, stride, needs_next, needs_following, crosses, full, from_start, to_end,
                   skips_cut},
        .gamma = gamma,
        .goal = (Goal)goal,
        .time_major = time_major,
        .ragged = ragged,
        .outputs = calloc(count + 1, sizeof(Output)),
    };
    self->types = calloc(count + 1, sizeof(OutputType));
    bool parsed = (self->plan.outputs && self->types) || PyErr_NoMemory();
    for (size_t index = 0; parsed && index < count; index++, self->plan.output_count++)
        parsed = parse_output(PyList_GetItem(outputs, (Py_ssize_t)index), &self->plan, &self->plan.outputs[index],
                              &self->types[index]);
    if (!parsed) return Py_DecRef((PyObject *)self), NULL;
    plan_finish(&self->plan);
    return (PyObject *)self;
}

static void plan_dealloc(PlanObject *self) {
    for (int index = 0; index < self->plan.output_count; index++) Py_XDECREF((PyObject *)self->types[index].dtype);
    free(self->types);
    free(self->plan.outputs);
    Py_XDECREF((PyObject *)self->ring);
    free_object((PyObject *)self);
}

static PyObject *output_array(const PlanObject *self, int index, size_t rows, size_t steps) {
    const Plan *plan = &self->plan;
    const Output *output = &plan->outputs[index];
    const Shape *trailing = &self->types[index].shape;
    Shape shape;
    shape.count = 1;
    shape.sizes[0] = (npy_intp)rows;
    if (output->where >= AT_EACH && plan->ragged) {
        shape.sizes[0] = (npy_intp)steps;
    } else if (output->where >= AT_EACH) {
        shape.count = 2;
        shape.sizes[plan->time_major] = (npy_intp)rows;
        shape.sizes[!plan->time_major] = (npy_intp)positions_of(plan, output);
    }
    for (int axis = 0; axis < trailing->count; axis++) shape.sizes[shape.count++] = trailing->sizes[axis];
    return new_array(self->types[index].dtype, &shape);
}

PyObject *plan_arrays(const PlanObject *self, size_t rows, size_t steps, char **data) {
    int count = self->plan.output_count;
    PyObject *list = PyList_New(count + 1);
    for (int index = 0; list && index <= count; index++) {
        PyObject *array = index < count ? output_array(self, index, rows, steps) : new_vector(NPY_INT64, rows);
        if (!array) return Py_DecRef(list), NULL;
        data[index] = PyArray_DATA((PyArrayObject *)array);
        PyList_SetItem(list, index, array);
    }
    return list;
}

static size_t fetch_plain(Gather *gather, const u64 *ids, u64 *kept_ids) {
    enum { GROUP = 32 };
    const Ring *ring = gather->plan->ring;
    size_t kept = 0, group = ring->row_size > 512 ? 1 : GROUP;
    for (size_t at = 0; at < gather->size;) {
        Row *rows[GROUP];
        size_t count = 0, after[GROUP];
        for (; at < gather->size && count < group; at++) {
            if (at + 8 < gather->size) __builtin_prefetch(row_of(ring, ids[at + 8]));
            if (!holds(rows[count] = row_of(ring, ids[at]), ids[at])) continue;
            kept_ids[kept + count] = ids[at];
            after[count++] = at + 1;
        }
        size_t held = gather_plain(gather, rows, kept_ids + kept, count, kept);
        if (held < count) at = after[held]; /* that row went, but those after it may not have */
        kept += held;
    }
    return kept;
}

static size_t fetch_each(Gather *gather, const u64 *ids, u64 *kept_ids, u64 random) {
    if (gather->plan->plain) return fetch_plain(gather, ids, kept_ids);
    size_t kept = 0;
    for (size_t at = 0; at < gather->size; at++) {
        if (at + 8 < gather->size) __builtin_prefetch(row_of(gather->plan->ring, ids[at + 8]));
        if (gather_window(gather, kept_ids[kept] = ids[at], kept, &random)) kept++;
    }
    return kept;
}

static PyObject *plan_fetch(PlanObject *self, PyObject *args) {
    PyObject *wanted;
    Py_ssize_t steps;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "OnK", &wanted, &steps, &seed)) return NULL;
    size_t count, kept = 0;
    const u64 *ids = exact_ids(wanted, &count);
    if (!ids || steps < 0) return PyErr_Format(PyExc_TypeError, "ids must be a vector of int64");

    char *data[self->plan.output_count + 1];
    PyObject *arrays = plan_arrays(self, count, (size_t)steps, data);
    if (!arrays) return NULL;
    Gather gather;
    bool opened = gather_open(&gather, &self->plan, data, count);
    gather.steps_room = (size_t)steps;
    bool takes_long = self->plan.window.to_end || count * self->plan.row_bytes > BYTES_WORTH_THE_GIL;
    if (opened) WITHOUT_GIL_IF(takes_long, kept = fetch_each(&gather, ids, (u64 *)data[self->plan.output_count], seed));
    gather_close(&gather);
    if (!opened || gather.walk.out_of_memory) return Py_DecRef(arrays), PyErr_NoMemory();
    return Py_BuildValue("Nnn", arrays, (Py_ssize_t)kept, (Py_ssize_t)gather.steps_done);
}

static PyMethodDef methods[] = {{"fetch", METHOD(plan_fetch), METH_VARARGS, NULL}, {0}};
static PyType_Slot slots[] = {{Py_tp_new, plan_new}, {Py_tp_dealloc, plan_dealloc}, {Py_tp_methods, methods}, {0}};
PyType_Spec plan_spec = {"shm_replay._core.native.Plan", sizeof(PlanObject), 0, Py_TPFLAGS_DEFAULT, slots};
