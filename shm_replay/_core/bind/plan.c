/* Plan: what to cut from a ring for each row of a batch. Its own reads need no handle and write nothing. */
#include "bind/common.h"

static bool refuse(void) { return PyErr_SetString(PyExc_ValueError, "an output does not fit its ring"), false; }

/* Checks that no copy can leave the row or the array, whatever Python asked for. */
static bool fits(const Plan *plan, const Output *output) {
    const Column *column = output->column;
    if (output->frames > 1 && (output->what != FIELD || output->frames > plan->window.frames)) return false;
    bool needs_end = output->where == AT_REST || output->where == AT_GOAL || output->what == LENGTH;
    if (output->where == AT_GOAL && (!plan->goal || output->what != FIELD || output->frames > 1)) return false;
    if (needs_end && (!plan->window.to_end || plan->window.crosses)) return false;
    if (output->following && (output->what != FIELD || output->frames > 1 || output->next)) return false;
    bool is_annotation = column && column->annotation == column;
    switch (output->what) {
    case FIELD:
    case ANNOTATION: return column && is_annotation == (output->what == ANNOTATION) && output->size == column->size;
    case HEADER: return output->size == plan->ring->header_size;
    case REWARD_SUM:
    case TO_GO:
        return column && !is_in_arena(column) && (output->pad_size == 4 || output->pad_size == 8) &&
               output->size / output->pad_size * output->item_size == column->size;
    case TRUNCATED: return column && !is_annotation && output->size == 1;
    case HAS_ANNOTATION: return is_annotation && output->size == 1;
    case IS_CHOSEN: return output->size == 1 && output->where == AT_ANCHOR && plan->goal;
    case HAS_FOLLOWING:
    case IS_REAL:
    case IS_FIRST: return output->size == 1;
    case DISCOUNT: return output->size == sizeof(float);
    default: return output->size == sizeof(u64);
    }
}

static bool parse_output(PyObject *tuple, const Plan *plan, Output *output, OutputType *type) {
    const Ring *ring = plan->ring;
    unsigned what, where, column;
    int next, following, zero_frames, kind;
    Py_ssize_t frames, item_size, pad_size;
    const char *pad;
    PyObject *dtype, *shape, *item_dtype, *item_shape;
    if (!PyArg_ParseTuple(tuple, "IIIppnpCny#O!O(iO!O)", &what, &where, &column, &next, &following, &frames,
                          &zero_frames, &kind, &item_size, &pad, &pad_size, &PyArrayDescr_Type, &dtype, &shape,
                          &type->varying, &PyArrayDescr_Type, &item_dtype, &item_shape) ||
        !parse_shape(shape, &type->shape) || !parse_shape(item_shape, &type->item_shape))
        return false;
    type->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    type->item_dtype = (PyArray_Descr *)Py_NewRef(item_dtype);
    if (what >= WHAT_COUNT || where >= WHERE_COUNT || frames < 1 || pad_size != PyDataType_ELSIZE(type->dtype) ||
        (size_t)pad_size > sizeof type->pad)
        return refuse();
    memcpy(type->pad, pad, (size_t)pad_size);
    *output = (Output){
        .what = what,
        .where = where,
        .column = column_at(ring, column),
        .next = next,
        .following = following,
        .frames = (u64)frames,
        .zero_frames = zero_frames,
        .kind = (char)kind,
        .item_size = (size_t)item_size,
        .size = (size_t)(pad_size * PyArray_MultiplyList(type->shape.sizes, type->shape.count) / frames),
        .pad = type->pad,
        .pad_size = (size_t)pad_size,
    };
    size_t one_item = (size_t)(PyDataType_ELSIZE(type->item_dtype) *
                               PyArray_MultiplyList(type->item_shape.sizes, type->item_shape.count));
    return (fits(plan, output) &&
            (varies(output) ? type->varying && one_item == output->column->item_size : !type->varying)) ||
           refuse();
}

static bool parse_needed(PyObject *tuple, Plan *plan) {
    Window *window = &plan->window;
    window->needed_count = tuple ? (int)PyTuple_Size(tuple) : 0;
    if (!(window->needed = calloc((size_t)window->needed_count + 1, sizeof *window->needed))) return PyErr_NoMemory();
    for (int index = 0; index < window->needed_count; index++) {
        const Column *column = column_at(plan->ring, (unsigned)PyLong_AsLong(PyTuple_GetItem(tuple, index)));
        if (!column || column->annotation != column) return refuse();
        window->needed[index] = column;
    }
    return true;
}

static PyObject *plan_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {
        "ring",    "outputs", "before",          "after",  "frames",    "stride", "needs_next", "needs_following",
        "crosses", "full",    "from_start",      "to_end", "skips_cut", "gamma",  "goal",       "time_major",
        "share",   "threads", "skips_truncated", "needed", NULL};
    RingObject *ring;
    PyObject *outputs, *needed = NULL;
    unsigned long long before = 0, after = 1, frames = 1, stride = 1;
    int needs_next = 0, needs_following = 0, crosses = 0, full = 0, from_start = 0, to_end = 0, skips_cut = 0;
    int goal = NO_GOAL, time_major = 0, threads = 1, skips_truncated = 0;
    double gamma = 1, share = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!O!|$KKKKpppppppdipdipO!", names, ring_type, &ring, &PyList_Type,
                                     &outputs, &before, &after, &frames, &stride, &needs_next, &needs_following,
                                     &crosses, &full, &from_start, &to_end, &skips_cut, &gamma, &goal, &time_major,
                                     &share, &threads, &skips_truncated, &PyTuple_Type, &needed) ||
        !check_mapped(ring, false))
        return NULL;
    if (!after || !frames || !stride || (before | after | frames) > UINT32_MAX || (to_end && !ring->ring.episodic) ||
        (goal && (!to_end || crosses || !ring->ring.has_next)) || threads < 1 || threads > MAX_THREADS)
        return refuse(), NULL;

    PlanObject *self = (PlanObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->ring = (RingObject *)Py_NewRef((PyObject *)ring);
    self->workshop.crew.size = self->threads = threads;
    self->fork_count = fork_count;
    size_t count = (size_t)PyList_Size(outputs);
    self->plan = (Plan){
        .ring = &ring->ring,
        .window = {before, after, frames, stride, needs_next, needs_following, skips_truncated, crosses, full,
                   from_start, to_end, skips_cut, .is_outlined = false},
        .gamma = gamma,
        .goal = (Goal)goal,
        .time_major = time_major,
        .share = share,
        .outputs = calloc(count + 1, sizeof(Output)),
    };
    self->types = calloc(count + 1, sizeof(OutputType));
    bool parsed = ((self->plan.outputs && self->types) || PyErr_NoMemory()) && parse_needed(needed, &self->plan);
    for (size_t index = 0; parsed && index < count; index++, self->plan.output_count++)
        parsed = parse_output(PyList_GetItem(outputs, (Py_ssize_t)index), &self->plan, &self->plan.outputs[index],
                              &self->types[index]);
    if (!parsed) return Py_DecRef((PyObject *)self), NULL;
    plan_finish(&self->plan);
    return (PyObject *)self;
}

static void plan_dealloc(PlanObject *self) {
    plan_notice_fork(self);
    workshop_close(&self->workshop);
    for (int index = 0; index < self->plan.output_count; index++) {
        Py_XDECREF((PyObject *)self->types[index].dtype);
        Py_XDECREF((PyObject *)self->types[index].item_dtype);
    }
    free(self->types);
    free(self->plan.outputs);
    free(self->plan.window.needed);
    Py_XDECREF((PyObject *)self->ring);
    free_object((PyObject *)self);
}

/* The windows of these ids, less those that are gone or incomplete, or that fail the filter. */
static PyObject *plan_read(PlanObject *self, PyObject *const *args, Py_ssize_t given) {
    FilterObject *filter;
    if (given != 2) return PyErr_Format(PyExc_TypeError, "expected ids and a filter");
    if (!parse_filter(args[1], self->ring, &filter)) return NULL;
    PyObject *wanted = args[0];
    size_t count = 1, done = 0;
    u64 only = PyLong_CheckExact(wanted) ? PyLong_AsUnsignedLongLongMask(wanted) : 0;
    const u64 *ids = only ? &only : exact_ids(wanted, &count);
    if (!ids) return PyErr_Format(PyExc_TypeError, "expected an id, or a vector of int64");
    BatchArrays batch;
    Filling filling;
    if (!batch_open(&batch, &filling, self, count, NULL)) return NULL;
    filling.filter = terms_of(filter);
    /* The same ids get the same goals. */
    for (size_t at = 0; self->plan.goal && at < count; at++) filling.seed = filling.seed * 31 + ids[at];
    Status status;
    for (bool takes_long = is_long_batch(self, count);; takes_long = true) {
        WITHOUT_GIL_IF(takes_long,
                       status = fill_given(&filling, ids, count, &done, &(Effort){.may_take_long = takes_long}));
        if (status != AGAIN || PyErr_CheckSignals() < 0) break;
    }
    if (status == NO_MEMORY) PyErr_NoMemory();
    filling_finish(&filling);
    for (size_t at = 0; at < filling.filled; at++) batch.weights[at] = 1;
    return batch_close(&batch, &filling, status == OK);
}

/* Draws as a reader would, but from the rows' own priorities. None if nothing can be drawn. */
static PyObject *plan_peek(PlanObject *self, PyObject *args) {
    Py_ssize_t size;
    double beta;
    unsigned long long seed, newest;
    PyObject *given;
    FilterObject *filter;
    int tree, episode_first;
    if (!PyArg_ParseTuple(args, "ndKipKO", &size, &beta, &seed, &tree, &episode_first, &newest, &given) ||
        !parse_filter(given, self->ring, &filter))
        return NULL;
    Ring *ring = &self->ring->ring;
    if (size < 1 || tree >= ring->tree_count || (episode_first && !ring->episodic)) return refuse(), NULL;
    Reader reader = {
        .handle.ring = ring, .random = seed, .tree = tree, .episode_first = episode_first, .newest = newest};
    Experience experience = {0};
    BatchArrays batch;
    Draw draw;
    if (!batch_open(&batch, &draw.filling, self, (size_t)size, NULL)) return NULL;
    draw.filling.filter = terms_of(filter);
    Status status = draw_open(&draw, &experience, batch.weights) ? AGAIN : NO_MEMORY;
    while (status == AGAIN && PyErr_CheckSignals() == 0)
        WITHOUT_GIL_IF(true, status = draw_batch(&reader, &draw, beta, &(Effort){.may_take_long = true}));
    draw_close(&draw);
    sieve_close(&experience.sieve);
    if (status == NO_MEMORY) PyErr_NoMemory();
    PyObject *arrays = batch_close(&batch, &draw.filling, status == OK);
    return status == NO_WINDOW ? Py_NewRef(Py_None) : arrays;
}

static PyMethodDef methods[] = {
    {"read", METHOD(plan_read), METH_FASTCALL, NULL},
    {"peek", METHOD(plan_peek), METH_VARARGS, NULL},
    {0},
};
static PyType_Slot slots[] = {{Py_tp_new, plan_new}, {Py_tp_dealloc, plan_dealloc}, {Py_tp_methods, methods}, {0}};
PyType_Spec plan_spec = {"shm_replay._core.native.Plan", sizeof(PlanObject), 0, Py_TPFLAGS_DEFAULT, slots};
