/* Reader: sampling, and what learners write back. */
#include "bind/common.h"

#include "read/draw.h"
#include "index/index.h"
#include "ring/annotation.h"
#include "ring/pace.h"
#include "ring/random.h"
#include "read/take.h"

enum { REAP_EVERY_MILLISECONDS = 250, ROWS_WORTH_THE_GIL = 4096 };

typedef struct {
    HandleObject base;
    Reader reader;
    Taker taker;
    int updated_tree;            /* a reader that draws uniformly can still update priorities */
    u64 now, next_reap, aged_at; /* in milliseconds; `now` is when the present try began */
} ReaderObject;

static Status open_seat(HandleObject *base, bool forked) {
    Reader *reader = &((ReaderObject *)base)->reader;
    Status status = handle_open(&reader->handle, &base->ring->ring, READING);
    if (forked && status == OK) {
        ((ReaderObject *)base)->taker = (Taker){0}; /* another thread may have been in the middle of it */
        u64 number = reader->handle.number;
        reader->random ^= random_bits(&number);
    }
    return status;
}

static void close_seat(HandleObject *base) {
    if (base->seated) handle_close(&((ReaderObject *)base)->reader.handle);
    forget_spare_memory();
}

static int reader_init(ReaderObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {
        "ring", "seed", "tree", "uniform", "distinct", "includes_newest", "episode_first", "weighs_by_batch", NULL};
    RingObject *ring;
    unsigned long long seed;
    int tree, uniform, distinct, includes_newest, episode_first, weighs_by_batch;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!Kippppp", names, ring_type, &ring, &seed, &tree, &uniform,
                                     &distinct, &includes_newest, &episode_first, &weighs_by_batch))
        return -1;
    if (self->base.open_seat || tree >= ring->ring.tree_count)
        return PyErr_SetString(PyExc_ValueError, "a reader is opened once, on one of its ring's trees"), -1;
    if (!ring->ring.semaphore && (ring->ring.tree_count || ring->ring.annotation_count))
        return PyErr_SetString(PyExc_ValueError, "a reader needs this ring's semaphore"), -1;
    self->updated_tree = tree;
    self->reader = (Reader){.random = seed,
                            .tree = uniform ? -1 : tree,
                            .distinct = distinct,
                            .includes_newest = includes_newest,
                            .episode_first = episode_first,
                            .weighs_by_batch = weighs_by_batch};
    self->base.handle = &self->reader.handle;
    self->base.open_seat = open_seat;
    self->base.close_seat = close_seat;
    return handle_init(&self->base, ring);
}

static void reader_dealloc(ReaderObject *self) {
    handle_discard(&self->base);
    free(self->taker.pending);
    free_object((PyObject *)self);
}

static void reap_if_due(ReaderObject *self) {
    self->now = milliseconds();
    if (self->now < self->next_reap) return;
    self->next_reap = self->now + REAP_EVERY_MILLISECONDS;
    WITHOUT_GIL_IF(true, reap_the_dead(self->reader.handle.ring));
}

/* A row's age is how many came after it. One batch for each tick of the clock is enough, and costs nothing. */
static void record_ages(ReaderObject *self, const u64 *ids, size_t count) {
    Handle *handle = &self->reader.handle;
    const Ring *ring = handle->ring;
    if (self->aged_at == self->now || ring->reservoir || !count) return;
    self->aged_at = self->now;
    u64 newest = LOAD(ring->control->head, relaxed) - 1, sum = 0; /* relaxed: the rows' stamps were acquired */
    /* Modulo the capacity, because a load moves the head on by whole laps. */
    for (size_t at = 0; at < count; at++) sum += slot_of(ring, newest - ids[at]);
    show(handle, AGES, gauge_of(handle->seat, AGES) + sum);
    show(handle, AGED, gauge_of(handle->seat, AGED) + count);
}

typedef Status Attempt(ReaderObject *self, void *call, bool patient);

/* Tries once with the GIL if the job is small, and from then on without it, waiting between the tries. */
static inline bool persist(ReaderObject *self, Attempt *attempt, void *call, bool patient, PyObject *timeout) {
    PyObject *waiter = NULL;
    Status status = AGAIN;
    for (; handle_enter(&self->base); patient = true) {
        reap_if_due(self);
        WITHOUT_GIL_IF(patient, status = attempt(self, call, patient));
        handle_exit(&self->base);
        if (status == OK || !handle_wait(&self->base, status, timeout, &waiter)) break;
    }
    if (waiter) handle_end_wait(&self->base, waiter);
    return status == OK;
}

typedef struct {
    Draw draw;
    double beta;
    u64 random; /* as it was when the draw last started from nothing */
} Sampling;

static Status try_sampling(ReaderObject *self, void *call, bool patient) {
    Sampling *sampling = call;
    Draw *draw = &sampling->draw;
    if (!draw->rounds) sampling->random = self->reader.random;
    Status status = draw_batch(&self->reader, draw, sampling->beta, patient);
    /* How long a reader had to wait must not change what a seed draws. */
    if (status != OK && !draw->rounds) self->reader.random = sampling->random;
    if (status == OK) record_ages(self, draw->ids, draw->gather.size);
    return status;
}

static PyObject *reader_sample(ReaderObject *self, PyObject *const *args, Py_ssize_t count) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0);
    PlanObject *plan = count == 4 && Py_IS_TYPE(args[0], plan_type) ? (PlanObject *)args[0] : NULL;
    if (!plan || plan->ring != self->base.ring || plan->plan.ragged)
        return PyErr_Format(PyExc_TypeError, "expected a plan for this ring, a size, beta and a timeout");
    size_t size = PyLong_AsSize_t(args[1]);
    Sampling sampling;
    sampling.beta = PyFloat_AsDouble(args[2]);
    if (PyErr_Occurred()) return NULL;
    if (!size) return PyErr_Format(PyExc_ValueError, "a batch needs a row");

    int outputs = plan->plan.output_count;
    char *data[outputs + 1];
    PyObject *arrays = plan_arrays(plan, size, 0, data), *weights = arrays ? new_vector(NPY_FLOAT32, size) : NULL;
    bool done = weights && PyList_Append(arrays, weights) == 0;
    if (done) {
        bool takes_long = plan->plan.window.to_end || self->reader.episode_first || plan->plan.largest_packed ||
                          size * plan->plan.row_bytes > BYTES_WORTH_THE_GIL;
        done = draw_open(&sampling.draw, &plan->plan, data, (u64 *)data[outputs],
                         PyArray_DATA((PyArrayObject *)weights), size)
                   ? persist(self, try_sampling, &sampling, takes_long, args[3])
                   : PyErr_NoMemory() != NULL;
        draw_close(&sampling.draw);
    }
    Py_XDECREF(weights);
    if (!done) Py_CLEAR(arrays);
    return arrays;
}

typedef struct {
    const u64 *ids;
    size_t count;
    const void *values;
    u64 applied;
} WriteBack;

static Status try_updating(ReaderObject *self, void *call, bool patient) {
    WriteBack *back = call;
    return index_update(&self->reader.handle, self->updated_tree, back->ids, back->values, back->count, patient,
                        &back->applied);
}

/* Returns None if the arguments need converting or refusing first. */
static PyObject *reader_update(ReaderObject *self, PyObject *const *args, Py_ssize_t count) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0);
    WriteBack back;
    if (count != 3 || self->updated_tree < 0 || !(back.ids = exact_ids(args[0], &back.count))) Py_RETURN_NONE;
    float *priorities = malloc(back.count * sizeof(float) + 1);
    if (!(back.values = priorities)) return PyErr_NoMemory();
    Shape shape = {1, {(npy_intp)back.count}};
    PyObject *result = NULL;
    if (!read_priorities(args[1], &shape, back.count, self->base.ring->ring.trees[self->updated_tree].most, priorities))
        result = Py_NewRef(Py_None);
    else if (persist(self, try_updating, &back, back.count > ROWS_WORTH_THE_GIL, args[2]))
        result = PyLong_FromUnsignedLongLong(back.applied);
    free(priorities);
    return result;
}

static Status try_annotating(ReaderObject *self, void *call, bool patient) {
    WriteBack *back = call;
    return annotations_write(&self->reader.handle, back->ids, back->values, back->count, patient, &back->applied);
}

static PyObject *reader_annotate(ReaderObject *self, PyObject *args) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0);
    const Ring *ring = &self->base.ring->ring;
    PyObject *ids, *arrays, *timeout;
    if (!PyArg_ParseTuple(args, "OO!O", &ids, &PyTuple_Type, &arrays, &timeout)) return NULL;
    const char *values[ring->annotation_count + 1];
    WriteBack back = {.values = values};
    bool fit = (back.ids = exact_ids(ids, &back.count)) && ring->annotation_count &&
               PyTuple_Size(arrays) == ring->annotation_count;
    for (int index = 0; fit && index < ring->annotation_count; index++) {
        PyArrayObject *array = (PyArrayObject *)PyTuple_GetItem(arrays, index);
        values[index] = NULL;
        if ((PyObject *)array == Py_None) continue;
        fit = PyArray_Check((PyObject *)array) && PyArray_IS_C_CONTIGUOUS(array) &&
              (size_t)PyArray_NBYTES(array) == back.count * ring->annotations[index].size;
        if (fit) values[index] = PyArray_DATA(array);
    }
    if (!fit) return PyErr_Format(PyExc_TypeError, "expected ids, and an array or None for each annotation");
    bool takes_long = back.count * ring->annotation_size > BYTES_WORTH_THE_GIL;
    return persist(self, try_annotating, &back, takes_long, timeout) ? PyLong_FromUnsignedLongLong(back.applied) : NULL;
}

typedef struct {
    const Window *window;
    u64 *ids, head_start;
    size_t count, least;
    bool *won, contested;
} Taking;

static Status try_finding(ReaderObject *self, void *call, bool Py_UNUSED(patient)) {
    Taking *taking = call;
    Handle *handle = &self->reader.handle;
    u64 added = is_paced(handle->ring) ? seats_total(handle->ring, ADDED) : 0;
    Status status =
        take_find(handle, &self->taker, taking->window, taking->ids, &taking->count, taking->least, taking->head_start);
    if ((status == NO_WINDOW || !taking->count) && is_paced(handle->ring)) pace_ask_for_more(handle->ring, added);
    return status == NO_WINDOW ? ALL_TAKEN : status;
}

static bool parse_window(ReaderObject *self, PlanObject *plan, Taking *taking) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0);
    taking->window = &plan->plan.window;
    if (plan->ring == self->base.ring && (plan->ring->ring.semaphore)) return true;
    return PyErr_Format(PyExc_TypeError, "expected a plan for this ring");
}

static bool is_long(const Taking *taking) { return taking->window->to_end || taking->count > ROWS_WORTH_THE_GIL; }

static PyObject *reader_find(ReaderObject *self, PyObject *args) {
    PlanObject *plan;
    Py_ssize_t wanted, least, head_start;
    PyObject *timeout;
    Taking taking;
    if (!PyArg_ParseTuple(args, "O!nnnO", plan_type, &plan, &wanted, &least, &head_start, &timeout) ||
        !parse_window(self, plan, &taking))
        return NULL;
    PyObject *ids = new_vector(NPY_INT64, (size_t)wanted), *found = NULL;
    if (!ids) return NULL;
    taking.ids = PyArray_DATA((PyArrayObject *)ids);
    taking.count = (size_t)wanted, taking.least = (size_t)least, taking.head_start = (u64)head_start;
    if (persist(self, try_finding, &taking, is_long(&taking), timeout))
        found = PySequence_GetSlice(ids, 0, (Py_ssize_t)taking.count);
    Py_DECREF(ids);
    return found;
}

static Status try_marking(ReaderObject *self, void *call, bool patient) {
    Taking *taking = call;
    Status status = take_mark(&self->reader.handle, taking->window, taking->ids, taking->count, patient, taking->won,
                              &taking->contested);
    if (status == OK && !taking->contested) record_ages(self, taking->ids, taking->count);
    return status;
}

static bool parse_marks(ReaderObject *self, PyObject *args, Taking *taking, PyObject **timeout) {
    PlanObject *plan;
    PyObject *ids;
    return PyArg_ParseTuple(args, "O!O|O", plan_type, &plan, &ids, timeout) && parse_window(self, plan, taking) &&
           ((taking->ids = (u64 *)exact_ids(ids, &taking->count)) || PyErr_Format(PyExc_TypeError, "expected ids"));
}

/* Returns True if all rows were won, False if another learner was first, and else which were. */
static PyObject *reader_mark(ReaderObject *self, PyObject *args) {
    Taking taking;
    PyObject *timeout = Py_None, *won;
    if (!parse_marks(self, args, &taking, &timeout) || !(won = new_vector(NPY_BOOL, taking.count))) return NULL;
    taking.won = PyArray_DATA((PyArrayObject *)won);
    if (!persist(self, try_marking, &taking, is_long(&taking), timeout)) return Py_DecRef(won), NULL;
    if (!taking.contested && memchr(taking.won, false, taking.count)) return won;
    Py_DECREF(won);
    return PyBool_FromLong(!taking.contested);
}

static PyObject *reader_unmark(ReaderObject *self, PyObject *args) {
    Taking taking;
    PyObject *timeout;
    if (!parse_marks(self, args, &taking, &timeout) || !handle_enter(&self->base)) return NULL;
    take_undo(&self->reader.handle, taking.window, taking.ids, taking.count);
    handle_exit(&self->base);
    Py_RETURN_NONE;
}

/* For a caller that chose the rows itself, and read them by id. */
static PyObject *reader_count_draw(ReaderObject *self, PyObject *argument) {
    size_t count;
    const u64 *ids = exact_ids(argument, &count);
    if (!ids) return PyErr_Format(PyExc_TypeError, "ids must be a vector of int64");
    if (!handle_enter(&self->base)) return NULL;
    self->now = milliseconds();
    draw_count(&self->reader, ids, count);
    record_ages(self, ids, count);
    handle_exit(&self->base);
    Py_RETURN_NONE;
}

static PyObject *reader_show_fetched(ReaderObject *self, PyObject *argument) {
    u64 version = PyLong_AsUnsignedLongLong(argument);
    if (PyErr_Occurred() || !handle_enter(&self->base)) return NULL;
    show(&self->reader.handle, FETCHED, version);
    handle_exit(&self->base);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"_sample", METHOD(reader_sample), METH_FASTCALL, NULL},
    {"_update", METHOD(reader_update), METH_FASTCALL, NULL},
    {"_find", METHOD(reader_find), METH_VARARGS, NULL},
    {"_mark", METHOD(reader_mark), METH_VARARGS, NULL},
    {"_unmark", METHOD(reader_unmark), METH_VARARGS, NULL},
    {"_annotate", METHOD(reader_annotate), METH_VARARGS, NULL},
    {"_count_draw", METHOD(reader_count_draw), METH_O, NULL},
    {"_show_fetched", METHOD(reader_show_fetched), METH_O, NULL},
    {"_close", METHOD(handle_close_method), METH_NOARGS, NULL},
    {0},
};
static PyGetSetDef attributes[] = {{"closed", (getter)handle_is_closed, NULL, "Whether close() was called.", NULL},
                                   {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew}, {Py_tp_init, reader_init},  {Py_tp_dealloc, reader_dealloc},
    {Py_tp_methods, methods},       {Py_tp_getset, attributes}, {0},
};
PyType_Spec reader_spec = {"shm_replay._core.native.Reader", sizeof(ReaderObject), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
