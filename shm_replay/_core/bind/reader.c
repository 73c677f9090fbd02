/* Reader: sampling, and what learners write back. */
#include "bind/values.h"

#include "index/index.h"
#include "ring/annotation.h"
#include "recover/reap.h"
#include "ring/random.h"

enum { REAP_EVERY_MILLISECONDS = 250, ROWS_WORTH_THE_GIL = 4096 };

typedef struct {
    HandleObject base;
    Reader reader;
    Memory memory;               /* through no filter */
    int updated_tree;            /* a reader that draws uniformly can still update priorities */
    int consumer, acknowledges;  /* for each seat that it takes */
    u64 now, next_reap, aged_at; /* in milliseconds; `now` is when the present try began */
} ReaderObject;

static Status open_seat(HandleObject *base, bool forked) {
    Reader *reader = &((ReaderObject *)base)->reader;
    Status status = handle_open(&reader->handle, &base->ring->ring, READING);
    reader->handle.consumer = ((ReaderObject *)base)->consumer;
    reader->handle.acknowledges = ((ReaderObject *)base)->acknowledges;
    if (forked && status == OK) {
        ((ReaderObject *)base)->memory = (Memory){0}; /* another thread may have been in the middle of it */
        u64 number = reader->handle.number;
        reader->random ^= random_bits(&number);
    }
    return status;
}

static void close_seat(HandleObject *base) {
    ReaderObject *self = (ReaderObject *)base;
    if (base->seated) {
        handle_close(&self->reader.handle);
        memory_close(&self->memory);
    }
    forget_spare_memory();
}

static int reader_init(ReaderObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"ring",          "seed",
                            "tree",          "uniform",
                            "distinct",      "includes_newest",
                            "episode_first", "weighs_by_batch",
                            "newest",        "consumer",
                            "acknowledges",  NULL};
    RingObject *ring;
    unsigned long long seed, newest;
    int tree, uniform, distinct, includes_newest, episode_first, weighs_by_batch, consumer = 0, acknowledges = false;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!KipppppK|ip", names, ring_type, &ring, &seed, &tree, &uniform,
                                     &distinct, &includes_newest, &episode_first, &weighs_by_batch, &newest, &consumer,
                                     &acknowledges))
        return -1;
    if (self->base.open_seat || tree >= ring->ring.tree_count)
        return PyErr_SetString(PyExc_ValueError, "a reader is opened once, on one of its ring's trees"), -1;
    if (!ring->ring.semaphore && (ring->ring.tree_count || ring->ring.annotation_count))
        return PyErr_SetString(PyExc_ValueError, "a reader needs this ring's semaphore"), -1;
    if ((consumer || acknowledges) && (unsigned)consumer >= (unsigned)ring->ring.consumer_count)
        return PyErr_SetString(PyExc_ValueError, "this ring has no such consumer"), -1;
    self->consumer = consumer, self->acknowledges = acknowledges;
    self->updated_tree = tree;
    self->reader = (Reader){.random = seed,
                            .tree = uniform ? -1 : tree,
                            .distinct = distinct,
                            .includes_newest = includes_newest,
                            .episode_first = episode_first,
                            .weighs_by_batch = weighs_by_batch,
                            .newest = newest};
    self->base.handle = &self->reader.handle;
    self->base.open_seat = open_seat;
    self->base.close_seat = close_seat;
    return handle_init(&self->base, ring);
}

static void reader_dealloc(ReaderObject *self) {
    handle_discard(&self->base);
    free_object((PyObject *)self);
}

static void reap_if_due(ReaderObject *self) {
    self->now = milliseconds();
    if (self->now < self->next_reap) return;
    bool is_done;
    WITHOUT_GIL_IF(true, is_done = reap_the_dead(self->reader.handle.ring, &(Effort){.may_take_long = true}));
    /* What is left over gets half of our time. */
    self->next_reap = milliseconds() + (is_done ? REAP_EVERY_MILLISECONDS : PIECE_MILLISECONDS);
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

static Memory *memory_through(ReaderObject *self, FilterObject *filter) {
    return filter ? memory_in(filter) : &self->memory;
}

typedef Status Attempt(ReaderObject *self, void *call, Effort *effort);

/* Tries with the GIL for as long as the job proves small, and waits between the tries. */
static inline bool persist(ReaderObject *self, Attempt *attempt, void *call, bool takes_long, PyObject *timeout,
                           FilterObject *filter) {
    PyObject *waiter = NULL;
    Status status = AGAIN;
    for (; handle_enter(&self->base); takes_long |= status == AGAIN) {
        reap_if_due(self);
        Effort effort = {.may_take_long = takes_long};
        WITHOUT_GIL_IF(takes_long, status = attempt(self, call, &effort));
        handle_exit(&self->base);
        if (status == OK || !handle_wait(&self->base, status, effort.lack, timeout, (PyObject *)filter, &waiter)) break;
    }
    if (waiter) handle_end_wait(&self->base, waiter);
    return status == OK;
}

typedef struct {
    double beta;
    Draw draw;
} Sampling;

static Status try_sampling(ReaderObject *self, void *call, Effort *effort) {
    Sampling *sampling = call;
    Status status = draw_batch(&self->reader, &sampling->draw, sampling->beta, effort);
    if (status == OK) record_ages(self, sampling->draw.filling.ids, sampling->draw.filling.filled);
    return status;
}

/* Returns None, having drawn nothing, if the arrays to fill need converting or refusing first. */
static PyObject *reader_sample(ReaderObject *self, PyObject *const *args, Py_ssize_t count) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0);
    PlanObject *plan = count == 6 && Py_IS_TYPE(args[0], plan_type) ? (PlanObject *)args[0] : NULL;
    if (!plan || plan->ring != self->base.ring || (args[4] != Py_None && !PyList_Check(args[4])))
        return PyErr_Format(PyExc_TypeError,
                            "expected a plan for this ring, a size, beta, a timeout, arrays to fill and a filter");
    FilterObject *filter;
    if (!parse_filter(args[5], plan->ring, &filter)) return NULL;
    size_t size = PyLong_AsSize_t(args[1]);
    Sampling sampling;
    sampling.beta = PyFloat_AsDouble(args[2]);
    if (PyErr_Occurred()) return NULL;
    if (!size) return PyErr_Format(PyExc_ValueError, "a batch needs a row");

    BatchArrays batch;
    if (!batch_open(&batch, &sampling.draw.filling, plan, size, args[4] == Py_None ? NULL : args[4]))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    bool takes_long = is_long_batch(plan, size) || self->reader.episode_first;
    sampling.draw.filling.filter = terms_of(filter);
    bool is_done = draw_open(&sampling.draw, &memory_through(self, filter)->experience, batch.weights)
                       ? persist(self, try_sampling, &sampling, takes_long, args[3], filter)
                       : PyErr_NoMemory() != NULL;
    draw_close(&sampling.draw);
    return batch_close(&batch, &sampling.draw.filling, is_done);
}

typedef struct {
    WriteBack back;
    Folding folding;
} Updating;

static Status try_updating(ReaderObject *self, void *call, Effort *effort) {
    Updating *updating = call;
    return index_update(&self->reader.handle, self->updated_tree, &updating->back, &updating->folding, effort);
}

static bool read_update(PyObject *value, size_t count, double most, float *to) {
    Shape shape = {1, {(npy_intp)count}};
    if (read_priorities(value, &shape, count, most, to)) return true;
    PyObject *reals = read_reals(value, &shape);
    bool is_read = reals && read_priorities(reals, &shape, count, most, to);
    Py_XDECREF(reals);
    return is_read;
}

/* Returns None if the arguments need converting or refusing first. */
static PyObject *reader_update(ReaderObject *self, PyObject *const *args, Py_ssize_t count) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0);
    Updating updating = {0};
    WriteBack *back = &updating.back;
    if (count != 3 || self->updated_tree < 0 || !(back->ids = exact_ids(args[0], &back->count))) Py_RETURN_NONE;
    float *priorities = malloc(back->count * sizeof(float) + 1);
    if (!(back->values = priorities)) return PyErr_NoMemory();
    PyObject *result = NULL;
    if (!read_update(args[1], back->count, self->base.ring->ring.trees[self->updated_tree].most, priorities))
        result = Py_NewRef(Py_None);
    else if (persist(self, try_updating, &updating, back->count > ROWS_WORTH_THE_GIL, args[2], NULL))
        result = PyLong_FromUnsignedLongLong(back->applied);
    free(priorities);
    return result;
}

static Status try_annotating(ReaderObject *self, void *call, Effort *effort) {
    return annotations_write(&self->reader.handle, call, effort);
}

static PyObject *reader_annotate(ReaderObject *self, PyObject *args) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0);
    const Ring *ring = &self->base.ring->ring;
    PyObject *ids, *arrays, *timeout;
    if (!PyArg_ParseTuple(args, "OO!O", &ids, &PyTuple_Type, &arrays, &timeout)) return NULL;
    const char *values[ring->annotation_count + 1];
    size_t bytes = 0;
    WriteBack back = {.values = values};
    bool fit = (back.ids = exact_ids(ids, &back.count)) && ring->annotation_count &&
               PyTuple_Size(arrays) == ring->annotation_count;
    for (int index = 0; fit && index < ring->annotation_count; index++) {
        PyArrayObject *array = (PyArrayObject *)PyTuple_GetItem(arrays, index);
        values[index] = NULL;
        if ((PyObject *)array == Py_None) continue;
        fit = PyArray_Check((PyObject *)array) && PyArray_IS_C_CONTIGUOUS(array) &&
              (size_t)PyArray_NBYTES(array) == back.count * ring->annotations[index].size;
        if (fit) values[index] = PyArray_DATA(array), bytes += (size_t)PyArray_NBYTES(array);
    }
    if (!fit) return PyErr_Format(PyExc_TypeError, "expected ids, and an array or None for each annotation");
    bool takes_long = bytes > BYTES_WORTH_THE_GIL || back.count > ROWS_WORTH_THE_GIL;
    return persist(self, try_annotating, &back, takes_long, timeout, NULL) ? PyLong_FromUnsignedLongLong(back.applied)
                                                                           : NULL;
}

static const Window *window_of(ReaderObject *self, PlanObject *plan) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0), NULL;
    if (plan->ring == self->base.ring && plan->ring->ring.semaphore) return &plan->plan.window;
    return PyErr_Format(PyExc_TypeError, "expected a plan for this ring"), NULL;
}

typedef struct {
    Taker *taker;
    Finding finding;
} Seeking;

static Status try_finding(ReaderObject *self, void *call, Effort *effort) {
    Seeking *seeking = call;
    return take_find(&self->reader.handle, seeking->taker, &seeking->finding, effort);
}

static PyObject *reader_find(ReaderObject *self, PyObject *args) {
    PlanObject *plan;
    Py_ssize_t wanted, least;
    PyObject *timeout, *given, *ids, *found = NULL;
    FilterObject *filter;
    if (!PyArg_ParseTuple(args, "O!nnOO", plan_type, &plan, &wanted, &least, &timeout, &given) ||
        !window_of(self, plan) || !parse_filter(given, plan->ring, &filter) ||
        !(ids = new_vector(NPY_INT64, (size_t)wanted)))
        return NULL;
    Seeking seeking = {&memory_through(self, filter)->taker,
                       {.plan = &plan->plan,
                        .filter = terms_of(filter),
                        .ids = PyArray_DATA((PyArrayObject *)ids),
                        .wanted = (size_t)wanted,
                        .least = (size_t)least}};
    if (persist(self, try_finding, &seeking, plan->plan.window.to_end, timeout, filter))
        found = PySequence_GetSlice(ids, 0, (Py_ssize_t)seeking.finding.found);
    Py_DECREF(ids);
    return found;
}

typedef struct {
    const Window *window;
    const u64 *ids;
    size_t count;
    u64 *steps;
    bool contested;
} Marking;

static Status try_marking(ReaderObject *self, void *call, Effort *effort) {
    Marking *marking = call;
    Status status = take_mark(&self->reader.handle, marking->window, marking->ids, marking->count, marking->steps,
                              &marking->contested, effort);
    if (status == OK && !marking->contested) record_ages(self, marking->ids, marking->count);
    return status;
}

static bool parse_marks(ReaderObject *self, PyObject *args, Marking *marking, PyObject **timeout) {
    PlanObject *plan;
    PyObject *ids;
    return PyArg_ParseTuple(args, "O!O|O", plan_type, &plan, &ids, timeout) &&
           (marking->window = window_of(self, plan)) &&
           ((marking->ids = exact_ids(ids, &marking->count)) || PyErr_Format(PyExc_TypeError, "expected ids"));
}

/* Returns True if all rows were won, False if another learner was first, and else the steps that each stood for. */
static PyObject *reader_mark(ReaderObject *self, PyObject *args) {
    Marking marking;
    PyObject *timeout = Py_None, *steps;
    if (!parse_marks(self, args, &marking, &timeout) || !(steps = new_vector(NPY_INT64, marking.count))) return NULL;
    marking.steps = PyArray_DATA((PyArrayObject *)steps);
    bool takes_long = marking.window->to_end || marking.count > ROWS_WORTH_THE_GIL;
    if (!persist(self, try_marking, &marking, takes_long, timeout, NULL)) return Py_DecRef(steps), NULL;
    for (size_t at = 0; !marking.contested && at < marking.count; at++)
        if (!marking.steps[at]) return steps;
    Py_DECREF(steps);
    return PyBool_FromLong(!marking.contested);
}

static PyObject *reader_unmark(ReaderObject *self, PyObject *args) {
    Marking marking;
    PyObject *timeout;
    if (!parse_marks(self, args, &marking, &timeout) || !handle_enter(&self->base)) return NULL;
    take_undo(&self->reader.handle, marking.window, marking.ids, marking.count);
    handle_exit(&self->base);
    Py_RETURN_NONE;
}

static PyObject *reader_acknowledge(ReaderObject *self, PyObject *args) {
    Marking marking;
    PyObject *timeout;
    if (!parse_marks(self, args, &marking, &timeout) || !handle_enter(&self->base)) return NULL;
    size_t done;
    WITHOUT_GIL_IF(marking.count > ROWS_WORTH_THE_GIL || marking.window->to_end,
                   done = take_acknowledge(&self->reader.handle, marking.window, marking.ids, marking.count));
    handle_exit(&self->base);
    return PyLong_FromSize_t(done);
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

/* For a follower of weights: the version that it has fetched, 0 for no change, or -1 while it waits for one. */
static PyObject *reader_show_fetched(ReaderObject *self, PyObject *argument) {
    long long version = PyLong_AsLongLong(argument);
    if (PyErr_Occurred() || !handle_enter(&self->base)) return NULL;
    if (version > 0) show(&self->reader.handle, FETCHED, (u64)version);
    show(&self->reader.handle, WAITS_FOR, version < 0 ? TOO_FEW : OK);
    handle_exit(&self->base);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"_sample", METHOD(reader_sample), METH_FASTCALL, NULL},
    {"_update", METHOD(reader_update), METH_FASTCALL, NULL},
    {"_find", METHOD(reader_find), METH_VARARGS, NULL},
    {"_mark", METHOD(reader_mark), METH_VARARGS, NULL},
    {"_unmark", METHOD(reader_unmark), METH_VARARGS, NULL},
    {"_acknowledge", METHOD(reader_acknowledge), METH_VARARGS, NULL},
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
