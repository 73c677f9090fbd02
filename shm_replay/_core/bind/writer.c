/* Writer: add and extend. All of a call's values are checked before any of them is stored. */
#include "bind/values.h"

#include <math.h>

#include "index/index.h"
#include "write/write.h"

typedef struct {
    HandleObject base;
    Writer writer;
    u32 streams; /* 0: one stream, and no axis for it */
    bool cuts_at_gaps, flat;
    int input_count;
    Input *inputs;
    PyObject *places; /* keyword -> index of its input, or one of the options */
} WriterObject;

static Status open_seat(HandleObject *base, bool Py_UNUSED(forked)) {
    WriterObject *self = (WriterObject *)base;
    writer_free(&self->writer);
    return writer_open(&self->writer, &base->ring->ring, MAX(self->streams, 1), self->cuts_at_gaps);
}

static void close_seat(HandleObject *base) {
    (base->seated ? writer_close : writer_free)(&((WriterObject *)base)->writer);
}

static bool parse_input(PyObject *tuple, const Ring *ring, Input *input) {
    PyObject *key, *dtype, *shape;
    int is_next, finite;
    if (!PyArg_ParseTuple(tuple, "OippO!O", &key, &input->column, &is_next, &finite, &PyArrayDescr_Type, &dtype,
                          &shape) ||
        !parse_shape(shape, &input->shape))
        return false;
    input->key = Py_NewRef(key);
    input->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    input->is_next = is_next;
    input->finite = finite;
    npy_intp size = PyDataType_ELSIZE(input->dtype) * PyArray_MultiplyList(input->shape.sizes, input->shape.count);
    if (input->column >= 0 && input->column < ring->column_count && (size_t)size == ring->columns[input->column].size)
        return true;
    return PyErr_SetString(PyExc_ValueError, "an input does not fit its column"), false;
}

static int writer_init(WriterObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"ring", "inputs", "places", "streams", "cuts_at_gaps", NULL};
    RingObject *ring;
    PyObject *inputs, *places;
    int cuts_at_gaps;
    if (self->inputs) return PyErr_SetString(PyExc_ValueError, "a writer is opened once"), -1;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!O!O!Ip", names, ring_type, &ring, &PyList_Type, &inputs,
                                     &PyDict_Type, &places, &self->streams, &cuts_at_gaps))
        return -1;
    self->cuts_at_gaps = cuts_at_gaps;
    self->places = Py_NewRef(places);
    if (!(self->inputs = calloc((size_t)PyList_Size(inputs) + 1, sizeof(Input)))) return PyErr_NoMemory(), -1;
    self->flat = true;
    while (self->input_count < PyList_Size(inputs)) {
        Input *input = &self->inputs[self->input_count];
        if (!parse_input(PyList_GetItem(inputs, self->input_count++), &ring->ring, input)) return -1;
        self->flat &= input->key != Py_None;
    }
    self->base.handle = &self->writer.handle;
    self->base.open_seat = open_seat;
    self->base.close_seat = close_seat;
    return handle_init(&self->base, ring);
}

static void writer_dealloc(WriterObject *self) {
    handle_discard(&self->base);
    for (Input *input = self->inputs; input < self->inputs + self->input_count; input++) {
        Py_XDECREF(input->key);
        Py_XDECREF((PyObject *)input->dtype);
    }
    free(self->inputs);
    Py_XDECREF(self->places);
    free_object((PyObject *)self);
}

/* One call of add or extend. */
typedef struct {
    const char *verb;
    PyObject **values;           /* per input, borrowed from the arguments or from `kept` */
    PyObject *priority, *active; /* borrowed; null if not given */
    Shape leading;
    Rows rows;
    Held *held; /* per input */
    PyObject *kept, *kept_active;
    float one_priority[MAX_TREES], *many_priorities;
    const float *priorities[MAX_TREES];
} Call;

static bool is_given(PyObject *value) { return value && value != Py_None; }

/* Finds each input's value. A nested row, or one with a field too many or too few, goes to _flatten. */
static bool find_values(WriterObject *self, Call *call, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    Py_ssize_t keywords = names ? PyTuple_Size(names) : 0, found = 0, unknown = 0;
    for (Py_ssize_t at = 0; at < keywords; at++) {
        PyObject *name = PyTuple_GetItem(names, at), *value = args[count + at], *entry;
        long place = at; /* keywords mostly come in the schema's order */
        if (at >= self->input_count || self->inputs[at].key != name)
            place = (entry = PyDict_GetItem(self->places, name)) ? PyLong_AsLong(entry) : self->input_count;
        if (place == PRIORITY_OPTION)
            call->priority = value;
        else if (place == ACTIVE_OPTION)
            call->active = value;
        else if (place >= 0 && place < self->input_count)
            call->values[place] = value, found++;
        else
            unknown++;
    }
    /* Several values by position are no mapping, and _flatten says so of the ellipsis that stands for them. */
    PyObject *row = count > 1 ? Py_Ellipsis : count ? args[0] : Py_None;
    if (row == Py_None && !unknown && found == self->input_count) return true;

    if (self->flat && !found && !unknown && PyDict_CheckExact(row) && PyDict_Size(row) == self->input_count) {
        /* A copy, as another thread may change the dict while we are without the GIL. */
        if (!(call->kept = PyDict_Copy(row))) return false;
        while (found < self->input_count && (call->values[found] = PyDict_GetItem(call->kept, self->inputs[found].key)))
            found++;
        if (found == self->input_count) return true;
        Py_CLEAR(call->kept);
    }
    PyObject *fields = PyDict_New();
    for (Py_ssize_t at = 0; fields && at < keywords; at++)
        if (PyDict_SetItem(fields, PyTuple_GetItem(names, at), args[count + at]) < 0) Py_CLEAR(fields);
    if (!fields || !(call->kept = PyObject_CallMethod((PyObject *)self, "_flatten", "sON", call->verb, row, fields)))
        return false;
    for (int index = 0; index < self->input_count; index++)
        if (!(call->values[index] = PyList_GetItem(call->kept, index))) return false;
    return true;
}

/* Has the subclass convert a value (or refuse it). `index` is that of an input, or an option. */
static PyObject *convert(WriterObject *self, const Call *call, int index, PyObject *value) {
    return PyObject_CallMethod((PyObject *)self, "_convert", "siONO", call->verb, index, value,
                               shape_tuple(&call->leading), call->kept_active ? call->kept_active : Py_None);
}

static bool conversion_failed(void) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_SystemError, "a converted value does not fit");
    return false;
}

static bool read_active(WriterObject *self, Call *call) {
    if (!is_given(call->active)) return true;
    PyObject *active = exact_array(call->active, NPY_BOOL, &call->leading, NULL)
                           ? Py_NewRef(call->active)
                           : convert(self, call, ACTIVE_OPTION, call->active);
    call->kept_active = active;
    return (active && (call->rows.active = (const bool *)exact_array(active, NPY_BOOL, &call->leading, NULL))) ||
           conversion_failed();
}

static bool read_values(WriterObject *self, Call *call, const char **values, const char **next_values) {
    for (int index = 0; index < self->input_count; index++) {
        const Input *input = &self->inputs[index];
        Held *held = &call->held[index];
        const char *data = read_value(input, call->values[index], &call->leading, held);
        if (!data) {
            Py_XDECREF(held->owner);
            held->owner = convert(self, call, index, call->values[index]);
            if (!held->owner ||
                !(data = exact_array(held->owner, input->dtype->type_num, &call->leading, &input->shape)))
                return conversion_failed();
        }
        (input->is_next ? next_values : values)[input->column] = data;
    }
    return true;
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
    for (int tree = 0; tree < ring->tree_count; tree++) call->priorities[tree] = NULL;
    if (!is_given(call->priority)) return true;
    if (call->rows.count > 1 &&
        !(call->many_priorities = malloc(call->rows.count * (size_t)ring->tree_count * sizeof(float) + 1)))
        return PyErr_NoMemory();
    if (fill_priorities(ring, call, call->priority, NULL)) return true;
    PyObject *each = convert(self, call, PRIORITY_OPTION, call->priority);
    bool filled = each && fill_priorities(ring, call, NULL, each);
    Py_XDECREF(each);
    return filled || conversion_failed();
}

static bool find_leading_axes(WriterObject *self, Call *call, bool many) {
    call->rows.count = 1;
    if (many) {
        Py_ssize_t length = PyObject_Length(call->values[0]);
        if (length < 0) { /* no value has -1 rows, so this raises, and says why */
            PyErr_Clear();
            call->leading.sizes[call->leading.count++] = -1;
            Py_XDECREF(convert(self, call, 0, call->values[0]));
            return conversion_failed();
        }
        call->rows.count = (size_t)(call->leading.sizes[call->leading.count++] = length);
    }
    if (self->streams) call->rows.count *= (size_t)(call->leading.sizes[call->leading.count++] = self->streams);
    return true;
}

static PyObject *store(WriterObject *self, Ring *ring, Call *call) {
    int64_t one_id, *ids = &one_id;
    PyObject *array = NULL;
    if (call->leading.count) {
        if (!(array = PyArray_SimpleNew(call->leading.count, call->leading.sizes, NPY_INT64))) return NULL;
        ids = PyArray_DATA((PyArrayObject *)array);
    }
    bool takes_long =
        call->rows.count * ring->row_size > BYTES_WORTH_THE_GIL || (ring->has_packed && call->rows.count > 8);
    PyObject *waiter = NULL;
    Status status = AGAIN;
    while (handle_enter(&self->base)) {
        Gap gap = {0};
        WITHOUT_GIL_IF(takes_long, status = writer_add(&self->writer, &call->rows, ids, &gap));
        handle_exit(&self->base);
        if (status != OK && !is_wait(status)) handle_fail(&self->base, status, gap.row, gap.column);
        if (!is_wait(status) || !handle_wait(&self->base, status, Py_None, &waiter)) break;
    }
    if (waiter) handle_end_wait(&self->base, waiter);
    if (status != OK) return Py_DecRef(array), NULL;
    return array ? array : PyLong_FromLongLong(one_id);
}

static PyObject *check(WriterObject *self, Call *call) {
    if (!handle_enter(&self->base)) return NULL;
    Gap gap = {0};
    Status status = writer_check(&self->writer, &call->rows, &gap);
    handle_exit(&self->base);
    return status == OK || is_wait(status) ? Py_NewRef(Py_None) : handle_fail(&self->base, status, gap.row, gap.column);
}

/* A call's checked values as bytes: each input's, each tree's priorities (NaN for the default), and `active`. */
static PyObject *copy_values(const WriterObject *self, const Ring *ring, const Rows *rows) {
    int inputs = self->input_count, last = inputs + ring->tree_count;
    PyObject *parts = PyTuple_New(last + 1);
    for (int index = 0; parts && index <= last; index++) {
        const Input *input = index < inputs ? &self->inputs[index] : NULL;
        size_t size = input ? ring->columns[input->column].size : index < last ? sizeof(float) : sizeof(bool);
        const void *from = rows->active;
        if (index < last) from = input ? NULL : rows->priorities[index - inputs];
        if (input) from = (input->is_next ? rows->next_values : rows->values)[input->column];
        PyObject *part = PyBytes_FromStringAndSize(from, (Py_ssize_t)(size * rows->count));
        if (!part) return Py_DecRef(parts), NULL;
        char *to = from ? NULL : PyBytes_AsString(part);
        for (size_t at = 0; to && at < rows->count; at++)
            memcpy(to + at * size, index < last ? (const void *)&(float){NAN} : &(bool){true}, size);
        PyTuple_SetItem(parts, index, part);
    }
    return parts;
}

static PyObject *store_and_copy(WriterObject *self, Ring *ring, Call *call) {
    PyObject *parts = copy_values(self, ring, &call->rows); /* first, so that nothing is stored if it fails */
    PyObject *ids = parts ? store(self, ring, call) : NULL;
    Py_DecRef(ids ? ids : parts);
    return ids ? parts : NULL;
}

typedef enum { STORING, CHECKING, COPYING } Purpose;

static inline PyObject *add_rows(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names,
                                 bool many, Purpose purpose) {
    if (!self->base.ring) return handle_fail(&self->base, CLOSED, 0, 0);
    PyObject *ring_object = Py_NewRef((PyObject *)self->base.ring); /* converting may run code that closes us */
    Ring *ring = &self->base.ring->ring;
    int inputs = self->input_count;
    PyObject *objects[inputs];
    Held held[inputs];
    const char *values[ring->column_count], *next_values[ring->column_count];
    for (int index = 0; index < inputs; index++) held[index].owner = NULL;
    Call call;
    call.verb = many ? "extend" : "add";
    call.values = objects;
    call.held = held;
    call.priority = call.active = call.kept = call.kept_active = NULL;
    call.many_priorities = NULL;
    call.leading.count = 0;
    call.rows = (Rows){.values = values, .next_values = next_values, .priorities = call.priorities};

    PyObject *result = NULL;
    if (find_values(self, &call, args, count, names) && find_leading_axes(self, &call, many) &&
        read_active(self, &call) && read_values(self, &call, values, next_values) && read_priority(self, ring, &call))
        result = purpose == STORING    ? store(self, ring, &call)
                 : purpose == CHECKING ? check(self, &call)
                                       : store_and_copy(self, ring, &call);

    for (int index = 0; index < inputs; index++) Py_XDECREF(held[index].owner);
    Py_XDECREF(call.kept);
    Py_XDECREF(call.kept_active);
    if (call.many_priorities) free(call.many_priorities);
    Py_DECREF(ring_object);
    return result;
}

static PyObject *add(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return add_rows(self, args, count, names, false, STORING);
}

static PyObject *extend(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return add_rows(self, args, count, names, true, STORING);
}

static PyObject *check_add(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return add_rows(self, args, count, names, false, CHECKING);
}

static PyObject *check_extend(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return add_rows(self, args, count, names, true, CHECKING);
}

static PyObject *copy_add(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return add_rows(self, args, count, names, false, COPYING);
}

static PyObject *copy_extend(WriterObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return add_rows(self, args, count, names, true, COPYING);
}

static PyObject *suggest(WriterObject *self, PyObject *args) {
    PyObject *id_array, *each, *result = NULL;
    if (!PyArg_ParseTuple(args, "OO!", &id_array, &PyList_Type, &each)) return NULL;
    Call call = {.leading.count = 1};
    const u64 *ids = exact_ids(id_array, &call.rows.count);
    call.leading.sizes[0] = (npy_intp)call.rows.count;
    if (!ids) return conversion_failed(), NULL;
    if (!handle_enter(&self->base)) return NULL;
    const Ring *ring = &self->base.ring->ring;
    call.many_priorities = malloc(call.rows.count * (size_t)ring->tree_count * sizeof(float) + 1);
    bool filled = call.many_priorities && fill_priorities(ring, &call, NULL, each);
    u64 applied = filled ? index_suggest(&self->writer.handle, ids, call.priorities, call.rows.count) : 0;
    handle_exit(&self->base);
    if (filled || (call.many_priorities ? conversion_failed() : PyErr_NoMemory() != NULL))
        result = PyLong_FromUnsignedLongLong(applied);
    free(call.many_priorities);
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
    while (handle_enter(&self->base)) {
        for (u32 index = 0; index < self->writer.stream_count; index++)
            was_open |= chosen[index] && self->writer.streams[index].episode;
        status = writer_cut(&self->writer, chosen);
        handle_exit(&self->base);
        if (status == OK || !handle_wait(&self->base, status, Py_None, &waiter)) break;
    }
    if (waiter) handle_end_wait(&self->base, waiter);
    return status == OK ? PyBool_FromLong(was_open) : NULL;
}

static PyMethodDef methods[] = {
    {"add", METHOD(add), METH_FASTCALL | METH_KEYWORDS,
     "add($self, row=None, /, *, priority=None, active=None, **fields)\n--\n\n"
     "Store one row, given by keyword or as a mapping, and return its id. Only a rate limit or back-pressure makes it "
     "wait.\n\n"
     "A writer with `streams=n` takes one step of each stream, on a leading axis, and returns n ids.\n"
     "Streams that are false in `active` are skipped, unchecked, and get the id -1."},
    {"extend", METHOD(extend), METH_FASTCALL | METH_KEYWORDS,
     "extend($self, row=None, /, *, priority=None, active=None, **fields)\n--\n\n"
     "Store consecutive rows, given on a leading axis, and return their ids.\n\n"
     "It equals that many calls of `add`, except that if any row is refused, none is stored."},
    {"_check_add", METHOD(check_add), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_check_extend", METHOD(check_extend), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_copy_add", METHOD(copy_add), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_copy_extend", METHOD(copy_extend), METH_FASTCALL | METH_KEYWORDS, NULL},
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
