/* Writer: add and extend. All of a call's values are checked before any of them is stored. */
#include "bind/rows.h"

#include "index/index.h"

enum { MOST_ON_THE_STACK = 1024 };

typedef struct {
    HandleObject base;
    Writer writer;
    u32 streams; /* 0: one stream, and no axis for it */
    bool cuts_at_gaps;
    bool relays; /* add and extend end in the subclass's _commit */
    FormObject *form;
    PyObject *subject;
} WriterObject;

static Status open_seat(HandleObject *base, bool Py_UNUSED(forked)) {
    WriterObject *self = (WriterObject *)base;
    writer_free_inherited(&self->writer);
    return writer_open(&self->writer, &base->ring->ring, MAX(self->streams, 1), self->cuts_at_gaps);
}

static void close_seat(HandleObject *base) {
    (base->seated ? writer_close : writer_free_inherited)(&((WriterObject *)base)->writer);
}

static int writer_init(WriterObject *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    RingObject *ring;
    PyObject *form, *subject;
    int cuts_at_gaps, relays;
    if (self->form) return PyErr_SetString(PyExc_ValueError, "a writer is opened once"), -1;
    if (!PyArg_ParseTuple(args, "O!O!UIpp", ring_type, &ring, form_type, &form, &subject, &self->streams, &cuts_at_gaps,
                          &relays))
        return -1;
    if (!same_columns(&((FormObject *)form)->layout, &ring->ring))
        return PyErr_SetString(PyExc_ValueError, "the form does not fit the ring"), -1;
    self->cuts_at_gaps = cuts_at_gaps;
    self->relays = relays;
    self->form = (FormObject *)Py_NewRef(form);
    self->subject = Py_NewRef(subject);
    self->base.handle = &self->writer.handle;
    self->base.open_seat = open_seat;
    self->base.close_seat = close_seat;
    return handle_init(&self->base, ring);
}

static void writer_dealloc(WriterObject *self) {
    handle_discard(&self->base);
    Py_XDECREF((PyObject *)self->form);
    Py_XDECREF(self->subject);
    free_object((PyObject *)self);
}

/* `each` is null to give every tree `same`, or a list with an entry per tree. */
static bool fill_priorities(const Ring *ring, Call *call, PyObject *same, PyObject *each) {
    size_t count = call->rows.count;
    for (int tree = 0; tree < ring->tree_count; tree++) {
        float *to = (count > 1 ? call->many_priorities : call->one_priority) + (size_t)tree * count;
        PyObject *value = each ? PyList_GetItem(each, tree) : same;
        call->priorities[tree] = value == Py_None ? NULL : to;
        if (!value || (value != Py_None && !read_priorities(value, &call->leading, count, ring->trees[tree].most, to)))
            return false;
    }
    return ring->tree_count;
}

static bool read_priority(WriterObject *self, const Ring *ring, Call *call) {
    call->tree_count = ring->tree_count;
    for (int tree = 0; tree < ring->tree_count; tree++) call->priorities[tree] = NULL;
    if (!is_given(call->priority)) return true;
    if (call->rows.count > 1 &&
        !(call->many_priorities = malloc(call->rows.count * (size_t)ring->tree_count * sizeof(float) + 1)))
        return PyErr_NoMemory();
    if (fill_priorities(ring, call, call->priority, NULL)) return true;
    PyObject *reals = read_reals(call->priority, &call->leading);
    bool is_read = reals && fill_priorities(ring, call, reals, NULL);
    Py_XDECREF(reals);
    if (is_read) return true;
    PyObject *each = PyObject_CallMethod((PyObject *)self, "_convert_priority", "sONN", call->verb, call->priority,
                                         shape_tuple(&call->leading), active_array(call));
    bool filled = each && fill_priorities(ring, call, NULL, each);
    Py_XDECREF(each);
    return filled || conversion_failed();
}

static inline bool read_call(WriterObject *self, const Ring *ring, Call *call, bool many, PyObject *const *args,
                             Py_ssize_t count, PyObject *names) {
    call->subject = self->subject;
    call->verb = many ? "extend" : "add";
    if (!find_values(call, args, count, names) || (many && !find_time_axis(call))) return false;
    if (self->streams) call_add_axis(call, self->streams);
    return read_values(call) && read_priority(self, ring, call);
}

/* The rows are stored, so whatever logging raises must not pass for a refusal. */
static void report_shortage(WriterObject *self) {
    self->writer.lease.found_short = false;
    PyObject *result = PyObject_CallMethod((PyObject *)self, "_report_shortage", NULL);
    result ? Py_DecRef(result) : PyErr_WriteUnraisable((PyObject *)self);
}

static PyObject *store(WriterObject *self, Ring *ring, Call *call) {
    int64_t one_id, *ids = &one_id;
    PyObject *array = NULL;
    if (call->leading.count) {
        if (!(array = PyArray_SimpleNew(call->leading.count, call->leading.sizes, NPY_INT64))) return NULL;
        ids = PyArray_DATA((PyArrayObject *)array);
    }
    bool takes_long = call->rows.count * ring->row_size + call->varying_bytes > BYTES_WORTH_THE_GIL ||
                      ring->areas[VALUES_FILE].size || (ring->has_packed && call->rows.count > 8);
    PyObject *waiter = NULL;
    Status status = AGAIN;
    while (handle_enter(&self->base)) {
        Gap gap = {0};
        Effort effort = {.may_take_long = takes_long};
        WITHOUT_GIL_IF(takes_long, status = writer_add(&self->writer, &call->rows, ids, &gap, &effort));
        handle_exit(&self->base);
        bool is_over = status != AGAIN && !is_wait(status);
        if (is_over && status != OK) handle_fail(&self->base, status, gap.row, gap.column);
        if (is_over || !handle_wait(&self->base, status, effort.lack, Py_None, NULL, &waiter)) break;
        takes_long |= status == AGAIN;
    }
    if (waiter) handle_end_wait(&self->base, waiter);
    if (status != OK) return Py_DecRef(array), NULL;
    if (self->writer.lease.found_short) report_shortage(self);
    return array ? array : PyLong_FromLongLong(one_id);
}

/* The ring, kept alive: converting or waiting may run code that closes the writer. */
static inline RingObject *hold_ring(WriterObject *self) {
    return (RingObject *)(self->base.ring ? Py_NewRef((PyObject *)self->base.ring)
                                          : handle_fail(&self->base, CLOSED, 0, 0));
}

static PyObject *prepare_rows(WriterObject *self, bool many, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    RingObject *ring = hold_ring(self);
    PreparedObject *prepared = ring ? new_prepared(self->form) : NULL;
    if (prepared &&
        !(read_call(self, &ring->ring, &prepared->call, many, args, count, names) && keep_values(prepared, false)))
        Py_CLEAR(prepared);
    Py_XDECREF((PyObject *)ring);
    return (PyObject *)prepared;
}

static PyObject *relay(WriterObject *self, PyObject *prepared) {
    static PyObject *name; /* making it anew would cost a tenth of the call */
    if (prepared && !name) name = PyUnicode_InternFromString("_commit");
    PyObject *ids = prepared && name ? PyObject_CallMethodObjArgs((PyObject *)self, name, prepared, NULL) : NULL;
    Py_XDECREF(prepared);
    return ids;
}

/* As prepare and then commit, but with the call on the stack. */
static inline PyObject *add_rows(WriterObject *self, bool many, PyObject *const *args, Py_ssize_t count,
                                 PyObject *names) {
    if (self->relays || self->form->input_count > MOST_ON_THE_STACK)
        return relay(self, prepare_rows(self, many, args, count, names));
    RingObject *ring = hold_ring(self);
    if (!ring) return NULL;
    Held held[self->form->input_count];
    const char *pointers[2 * self->form->input_count];
    Call call;
    call_init(&call, self->form, held, pointers);
    PyObject *ids =
        read_call(self, &ring->ring, &call, many, args, count, names) ? store(self, &ring->ring, &call) : NULL;
    call_free(&call);
    Py_DECREF((PyObject *)ring);
    return ids;
}

static PyObject *add(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return add_rows(self, false, args, count, names);
}

static PyObject *extend(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return add_rows(self, true, args, count, names);
}

/* Also refuses what storing would, as far as that does not depend on other processes. */
static PyObject *prepare(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    if (!count) return PyErr_Format(PyExc_TypeError, "expected whether there are many rows");
    PyObject *prepared = prepare_rows(self, args[0] == Py_True, args + 1, count - 1, names);
    if (!prepared || !handle_enter(&self->base)) return Py_DecRef(prepared), NULL;
    Gap gap = {0};
    Status status = writer_check(&self->writer, &((PreparedObject *)prepared)->call.rows, &gap);
    handle_exit(&self->base);
    if (status == OK || is_wait(status)) return prepared;
    Py_DECREF(prepared);
    return handle_fail(&self->base, status, gap.row, gap.column);
}

static PyObject *commit(WriterObject *self, PyObject *prepared) {
    RingObject *ring = hold_ring(self);
    if (!ring) return NULL;
    Call *call = Py_IS_TYPE(prepared, prepared_type) ? &((PreparedObject *)prepared)->call : NULL;
    PyObject *ids = call && call->form == self->form && call->tree_count == ring->ring.tree_count
                        ? store(self, &ring->ring, call)
                        : PyErr_Format(PyExc_TypeError, "expected rows that this writer has prepared");
    Py_DECREF((PyObject *)ring);
    return ids;
}

static PyObject *suggest(WriterObject *self, PyObject *args) {
    PyObject *id_array, *each, *result = NULL;
    if (!PyArg_ParseTuple(args, "OO!", &id_array, &PyList_Type, &each)) return NULL;
    Call call = {.leading.count = 1};
    const u64 *ids = exact_ids(id_array, &call.rows.count);
    call.leading.sizes[0] = (npy_intp)call.rows.count;
    if (!ids) return conversion_failed(), NULL;
    RingObject *ring = hold_ring(self);
    if (!ring) return NULL;
    call.many_priorities = malloc(call.rows.count * (size_t)ring->ring.tree_count * sizeof(float) + 1);
    bool goes_on = call.many_priorities ? fill_priorities(&ring->ring, &call, NULL, each) || conversion_failed()
                                        : PyErr_NoMemory() != NULL;
    WriteBack back = {.ids = ids, .values = call.priorities, .count = call.rows.count};
    for (bool takes_long = false; goes_on && !result && handle_enter(&self->base); takes_long = true) {
        Status status;
        WITHOUT_GIL_IF(takes_long,
                       status = index_suggest(&self->writer.handle, &back, &(Effort){.may_take_long = takes_long}));
        handle_exit(&self->base);
        goes_on =
            status == OK ? (result = PyLong_FromUnsignedLongLong(back.applied)) != NULL : PyErr_CheckSignals() == 0;
    }
    free(call.many_priorities);
    Py_DECREF((PyObject *)ring);
    return result;
}

/* Returns whether any of the chosen streams had an open episode. */
static PyObject *cut(WriterObject *self, PyObject *mask) {
    Shape shape = {1, {MAX(self->streams, 1)}};
    const bool *chosen = (const bool *)exact_array(mask, NPY_BOOL, &shape, NULL);
    if (!chosen) return conversion_failed(), NULL;
    PyObject *waiter = NULL;
    Status status = AGAIN;
    bool was_open = false;
    for (bool takes_long = false; handle_enter(&self->base); takes_long |= status == AGAIN) {
        for (u32 index = 0; index < self->writer.stream_count; index++)
            was_open |= chosen[index] && self->writer.streams[index].episode;
        Effort effort = {.may_take_long = takes_long};
        Gap gap = {0};
        WITHOUT_GIL_IF(takes_long, status = writer_cut(&self->writer, chosen, &gap, &effort));
        handle_exit(&self->base);
        bool is_over = status != AGAIN && !is_wait(status);
        if (is_over && status != OK) handle_fail(&self->base, status, gap.row, 0);
        if (is_over || !handle_wait(&self->base, status, effort.lack, Py_None, NULL, &waiter)) break;
    }
    if (waiter) handle_end_wait(&self->base, waiter);
    return status == OK ? PyBool_FromLong(was_open) : NULL;
}

static PyMethodDef methods[] = {
    {"add", METHOD(add), METH_FASTCALL | METH_KEYWORDS,
     "add($self, row=None, /, *, priority=None, active=None, **fields)\n--\n\n"
     "Store one row and return its id. Only a rate limit or back-pressure makes it wait.\n\n"
     "A writer with `streams=n` takes one step of each stream, on a leading axis, and returns n ids.\n\n"
     "row, fields: every field's value, by keyword or in a mapping, which can carry any name.\n"
     "priority: a number for all trees, or a mapping that names some. By default, see `Prioritized`.\n"
     "active: streams that are false here are skipped, unchecked, and get the id -1."},
    {"extend", METHOD(extend), METH_FASTCALL | METH_KEYWORDS,
     "extend($self, row=None, /, *, priority=None, active=None, **fields)\n--\n\n"
     "Store consecutive rows, given on a leading axis, and return their ids.\n\n"
     "It equals that many calls of `add`, except that if any row is refused, none is stored.\n\n"
     "row, fields, priority, active: as for `add`, with that axis first. One number as `priority` serves all rows."},
    {"_prepare", METHOD(prepare), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_commit", METHOD(commit), METH_O, NULL},
    {"_suggest", METHOD(suggest), METH_VARARGS, NULL},
    {"_cut", METHOD(cut), METH_O, NULL},
    {"_close", METHOD(handle_close_method), METH_NOARGS, NULL},
    {0},
};
static PyGetSetDef attributes[] = {{"closed", (getter)handle_is_closed, NULL, "Whether close() was called.", NULL},
                                   {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew}, {Py_tp_init, writer_init},  {Py_tp_dealloc, writer_dealloc},
    {Py_tp_methods, methods},       {Py_tp_getset, attributes}, {0},
};
PyType_Spec writer_spec = {"shm_replay._core.native.Writer", sizeof(WriterObject), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
