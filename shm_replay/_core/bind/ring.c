/* Ring: a buffer's layout and, once mapped, its memory. */
#include "bind/common.h"

#include <stdio.h>

#include "index/index.h"
#include "ring/chunks.h"
#include "ring/random.h"
#include "ring/slot.h"
#include "ring/tickets.h"

#define MAX_COLUMN_SIZE ((size_t)1 << 36)

static bool parse_columns(PyObject *list, Column **columns, int *count) {
    *count = (int)PyList_Size(list);
    if (*count > MAX_COLUMNS) return PyErr_SetString(PyExc_ValueError, "too many columns"), false;
    if (!(*columns = calloc((size_t)*count + 1, sizeof(Column)))) return PyErr_NoMemory();
    for (int index = 0; index < *count; index++) {
        Py_ssize_t size, item_size = 0;
        int has_next, packed;
        if (!PyArg_ParseTuple(PyList_GetItem(list, index), "npp|n", &size, &has_next, &packed, &item_size))
            return false;
        if ((size_t)size > MAX_COLUMN_SIZE) return PyErr_SetString(PyExc_ValueError, "column too large"), false;
        if (item_size && (packed || size != sizeof(Packed)))
            return PyErr_SetString(PyExc_ValueError, "a column of any length holds places"), false;
        (*columns)[index] = (Column){.size = (size_t)size,
                                     .item_size = (size_t)item_size,
                                     .has_next = has_next,
                                     .packed = packed,
                                     .codec = &LZ4_CODEC};
    }
    return true;
}

static bool parse_trees(PyObject *list, Ring *ring) {
    if (PyList_Size(list) > MAX_TREES) return PyErr_SetString(PyExc_ValueError, "too many trees"), false;
    ring->tree_count = (int)PyList_Size(list);
    for (int index = 0; index < ring->tree_count; index++) {
        Tree *tree = &ring->trees[index];
        unsigned long long stride;
        int keeps_peaks;
        if (!PyArg_ParseTuple(PyList_GetItem(list, index), "ffdKp", &tree->alpha, &tree->epsilon, &tree->most, &stride,
                              &keeps_peaks))
            return false;
        tree->stride = MAX(stride, 1);
        tree->keeps_peaks = keeps_peaks;
    }
    return true;
}

/* The last annotations are for these columns, in this order. */
static bool parse_mutable(PyObject *list, Ring *ring) {
    ring->mutable_count = (int)PyList_Size(list);
    for (int index = 0, first = ring->annotation_count - ring->mutable_count; index < ring->mutable_count; index++) {
        size_t place = PyLong_AsSize_t(PyList_GetItem(list, index));
        Column *column = first >= 0 && place < (size_t)ring->column_count ? &ring->columns[place] : NULL;
        if (!column || is_in_arena(column) || column->has_next || column->size != ring->annotations[first + index].size)
            return PyErr_SetString(PyExc_ValueError, "this column cannot be mutable"), false;
        column->annotation = &ring->annotations[first + index];
    }
    return true;
}

/* A dict, by the place of the column. */
static bool parse_images(PyObject *images, RingObject *self) {
    PyObject *key, *description;
    if (!(self->codecs = PyList_New(0))) return false;
    for (Py_ssize_t at = 0; PyDict_Next(images, &at, &key, &description);) {
        size_t place = PyLong_AsSize_t(key);
        Column *column = place < (size_t)self->ring.column_count ? &self->ring.columns[place] : NULL;
        if (!column || !column->packed)
            return PyErr_SetString(PyExc_ValueError, "this column is not compressed"), false;
        if (!(column->codec = new_image_codec(description, column->size, self->codecs))) return false;
    }
    return true;
}

const Column *column_at(const Ring *ring, unsigned index) {
    if (index < (unsigned)ring->column_count) return &ring->columns[index];
    index -= (unsigned)ring->column_count;
    return index < (unsigned)ring->annotation_count ? &ring->annotations[index] : NULL;
}

static PyObject *ring_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"capacity",      "min_size",    "budget",    "episodic",        "keeps_newest",
                            "columns",       "annotations", "trees",     "rate_limit",      "reservoir",
                            "back_pressure", "mutable",     "consumers", "rehearsed_limit", "on_disk",
                            "images",        NULL};
    unsigned long long capacity, min_size, budget, rehearsed_limit;
    int episodic, keeps_newest, reservoir, on_disk;
    unsigned back_pressure, consumers;
    double samples_per_insert, tolerance;
    PyObject *columns, *annotations, *trees, *mutable, *images;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "KKKppO!O!O!(dd)pIO!IKpO!", names, &capacity, &min_size, &budget,
                                     &episodic, &keeps_newest, &PyList_Type, &columns, &PyList_Type, &annotations,
                                     &PyList_Type, &trees, &samples_per_insert, &tolerance, &reservoir, &back_pressure,
                                     &PyList_Type, &mutable, &consumers, &rehearsed_limit, &on_disk, &PyDict_Type,
                                     &images))
        return NULL;
    RingObject *self = (RingObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    Ring *ring = &self->ring;
    *ring = (Ring){.capacity = capacity,
                   .min_size = min_size,
                   .budget = budget,
                   .rehearsed_limit = rehearsed_limit,
                   .consumer_count = (int)MIN(consumers, MAX_CONSUMERS),
                   .samples_per_insert = samples_per_insert,
                   .tolerance = tolerance,
                   .reservoir = reservoir,
                   .back_pressure = (BackPressure)MIN(back_pressure, episodic ? FOR_EPISODES : FOR_STEPS),
                   .episodic = episodic,
                   .keeps_newest = keeps_newest,
                   .on_disk = on_disk,
                   .fd = -1};
    if (parse_columns(columns, &ring->columns, &ring->column_count) &&
        parse_columns(annotations, &ring->annotations, &ring->annotation_count) && parse_mutable(mutable, ring) &&
        parse_trees(trees, ring) && parse_images(images, self)) {
        if (capacity && capacity <= MAX_CAPACITY && ring->column_count >= (episodic ? 2 : 1)) {
            ring_lay_out(ring);
            double size = (double)capacity * (double)(ring->flat_size + ring->annotation_size) + (double)budget;
            if (size < 0x1p60 && has_arena(ring) == (ring->most_row_bytes > 0)) return (PyObject *)self;
        }
        PyErr_SetString(PyExc_ValueError, "no ring has this layout");
    }
    Py_DECREF(self);
    return NULL;
}

static void ring_dealloc(RingObject *self) {
    Ring *ring = &self->ring;
    presence_close(&ring->presence);
    for (int area = 0; area < AREA_COUNT; area++) mapping_close(&self->mappings[area]);
    Py_XDECREF(self->codecs);
    if (ring->semaphore) semaphore_close(ring->semaphore);
    free(ring->columns);
    free(ring->annotations);
    free_object((PyObject *)self);
}

static PyObject *ring_format_method(RingObject *self, PyObject *argument) {
    u64 seed = PyLong_AsUnsignedLongLong(argument);
    if (PyErr_Occurred() || !check_mapped(self, true)) return NULL;
    ring_format(&self->ring);
    STORE(self->ring.control->seed, seed, relaxed);
    Py_RETURN_NONE;
}

enum { WITH_THE_RUN = 1, FREED }; /* how a ring was closed */

static PyObject *ring_mark_closed(RingObject *self, PyObject *args) {
    int alone = false;
    if (!PyArg_ParseTuple(args, "|p", &alone) || !check_mapped(self, true)) return NULL;
    atomic_store(&self->ring.control->closed, alone ? FREED : WITH_THE_RUN); /* before the look at each bell */
    for (int counted = 0; counted < BELL_COUNT; counted++) bell_ring(&self->ring.control->bells[counted]);
    Py_RETURN_NONE;
}

static Bell *bell_for(RingObject *self, unsigned counted) {
    return check_mapped(self, true) ? &self->ring.control->bells[counted % BELL_COUNT] : NULL;
}

static PyObject *listen_to(Bell *bell, unsigned counted, bool was_rung) {
    Heard heard = bell_listen(bell);
    return Py_BuildValue("IIKO", counted, heard.rings, (unsigned long long)heard.count, was_rung ? Py_True : Py_False);
}

static PyObject *ring_listen(RingObject *self, PyObject *argument) {
    unsigned counted = (unsigned)PyLong_AsLong(argument);
    Bell *bell = PyErr_Occurred() ? NULL : bell_for(self, counted);
    return bell ? listen_to(bell, counted, false) : NULL;
}

/* Takes what it or `listen` last returned, and listens again. */
static PyObject *ring_sleep(RingObject *self, PyObject *args) {
    unsigned counted, rings;
    unsigned long long count, amount;
    int was_rung;
    double seconds;
    if (!PyArg_ParseTuple(args, "(IIKp)Kd", &counted, &rings, &count, &was_rung, &amount, &seconds)) return NULL;
    Bell *bell = bell_for(self, counted);
    if (!bell) return NULL;
    WITHOUT_GIL_IF(true, was_rung = bell_sleep(bell, (Heard){rings, count}, amount, (long)(seconds * 1e6) + 1));
    return listen_to(bell, counted, was_rung);
}

/* The methods from here on only look. Their loads are relaxed, as nothing else is read on the strength of them. */

static PyObject *ring_is_closed(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyBool_FromLong(LOAD(self->ring.control->closed, relaxed)) : NULL;
}

static PyObject *ring_was_freed(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyBool_FromLong(LOAD(self->ring.control->closed, relaxed) == FREED) : NULL;
}

static PyObject *ring_leaves_rows(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyBool_FromLong(LOAD(self->ring.control->leaves_rows, relaxed)) : NULL;
}

static PyObject *ring_steps_removed(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyLong_FromUnsignedLongLong(steps_removed(&self->ring)) : NULL;
}

static PyObject *ring_budget_needed(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyLong_FromUnsignedLongLong(LOAD(self->ring.control->budget_needed, relaxed))
                                     : NULL;
}

static PyObject *ring_is_full(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyBool_FromLong(is_full(&self->ring)) : NULL;
}

static PyObject *ring_has_manager(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyBool_FromLong(is_present(self->ring.fd, MANAGER_BYTE)) : NULL;
}

static PyObject *ring_steps(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyLong_FromUnsignedLongLong(steps_stored(&self->ring)) : NULL;
}

static PyObject *ring_newest(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyLong_FromUnsignedLongLong(newest_id(&self->ring)) : NULL;
}

/* Protects the row `id` from eviction if `pinned` is what is protected now. Returns what is from now on. */
static PyObject *ring_pin(RingObject *self, PyObject *args) {
    unsigned long long pinned, id;
    if (!PyArg_ParseTuple(args, "KK", &pinned, &id) || !check_mapped(self, true)) return NULL;
    u64 found = pinned; /* the swap pairs with nothing: see is_protected in write/write.c */
    return PyLong_FromUnsignedLongLong(SWAP_IF(self->ring.control->pinned, found, id) ? id : found);
}

static PyObject *ring_lock_holder(RingObject *self, PyObject *Py_UNUSED(unused)) {
    if (!check_mapped(self, false)) return NULL;
    u64 owner = LOAD(self->ring.control->lock_owner, relaxed);
    return PyLong_FromUnsignedLong(owner ? LOAD(seat_of(&self->ring, owner)->pid, relaxed) : 0);
}

static PyObject *ring_extent(RingObject *self, PyObject *Py_UNUSED(unused)) {
    if (!check_mapped(self, false)) return NULL;
    Control *control = self->ring.control;
    unsigned long long head = LOAD(control->head, relaxed), span = ring_span(&self->ring, head);
    unsigned long long first = LOAD(control->first_ticket, relaxed), strays = LOAD(control->most_strays, relaxed);
    /* Damaged words must still fit an int64. */
    return Py_BuildValue("KKKK", MIN(head, VALUE_BITS), span, MIN(first, VALUE_BITS), MIN(strays, span));
}

static PyObject *ring_settled(RingObject *self, PyObject *Py_UNUSED(unused)) {
    return check_mapped(self, false) ? PyLong_FromUnsignedLongLong(tickets_settled(&self->ring)) : NULL;
}

static PyObject *ring_seats(RingObject *self, PyObject *Py_UNUSED(unused)) {
    if (!check_mapped(self, false)) return NULL;
    const Ring *ring = &self->ring;
    npy_intp shape[] = {seats_used(ring), 3 + COUNTER_COUNT};
    PyObject *table = PyArray_SimpleNew(2, shape, NPY_UINT64);
    if (!table) return NULL;
    u64 *cell = PyArray_DATA((PyArrayObject *)table);
    for (Seat *seat = ring->seats; seat < ring->seats + shape[0]; seat++) {
        u64 number = LOAD(seat->number, relaxed);
        *cell++ = number ? LOAD(seat->role, relaxed) : 0;
        *cell++ = LOAD(seat->pid, relaxed);
        *cell++ = number && is_alive(ring, number);
        for (int counter = 0; counter < COUNTER_COUNT; counter++) *cell++ = LOAD(seat->counts[counter], relaxed);
    }
    return table;
}

static PyObject *ring_gauges(RingObject *self, PyObject *Py_UNUSED(unused)) {
    if (!check_mapped(self, false)) return NULL;
    npy_intp shape[] = {seats_used(&self->ring), GAUGE_COUNT};
    PyObject *table = PyArray_SimpleNew(2, shape, NPY_UINT64);
    u64 *cell = table ? PyArray_DATA((PyArrayObject *)table) : NULL;
    for (Seat *seat = self->ring.seats; table && seat < self->ring.seats + shape[0]; seat++)
        for (int gauge = 0; gauge < GAUGE_COUNT; gauge++) *cell++ = gauge_of(seat, gauge);
    return table;
}

/* Looks at one slot in each of `count` equal stretches. In a full ring they are the same slots every time, so that a
 * watcher maps no new pages. NaN stands for a row that has no place in the tree. */
static PyObject *ring_some_priorities(RingObject *self, PyObject *args) {
    const Ring *ring = &self->ring;
    int tree;
    unsigned wanted;
    if (!PyArg_ParseTuple(args, "iI", &tree, &wanted) || !check_mapped(self, false)) return NULL;
    if (tree < 0 || tree >= ring->tree_count) return PyErr_Format(PyExc_ValueError, "no such tree");
    u64 head = LOAD(ring->control->head, relaxed), span = ring_span(ring, head), count = MIN(span, wanted), random = 0;
    u64 first = span == ring->capacity ? 0 : head - span;
    PyObject *array = new_vector(NPY_FLOAT32, count);
    float *values = array ? PyArray_DATA((PyArrayObject *)array) : NULL;
    for (u64 at = 0; array && at < count; at++) {
        u64 start = at * span / count, end = (at + 1) * span / count;
        Row *row = row_of(ring, first + start + random_below(&random, end - start));
        if (!index_read(ring, tree, LOAD(row->stamp, relaxed), &values[at])) values[at] = NAN; /* which checks the id */
    }
    return array;
}

static PyObject *ring_evictions(RingObject *self, PyObject *Py_UNUSED(unused)) {
    npy_intp shape[] = {EVICTION_LOG, 2};
    PyObject *table = check_mapped(self, false) ? PyArray_SimpleNew(2, shape, NPY_UINT64) : NULL;
    u64 *cell = table ? PyArray_DATA((PyArrayObject *)table) : NULL;
    for (Eviction *entry = self->ring.evictions; table && entry < self->ring.evictions + EVICTION_LOG; entry++) {
        *cell++ = LOAD(entry->order, relaxed);
        *cell++ = LOAD(entry->hits, relaxed);
    }
    return table;
}

/* Of a row that has nothing apart. */
static PyObject *ring_row_layout(RingObject *self, PyObject *Py_UNUSED(unused)) {
    const Ring *ring = &self->ring;
    PyObject *offsets = PyList_New(ring->column_count);
    for (int index = 0; offsets && index < ring->column_count; index++)
        PyList_SetItem(offsets, index, PyLong_FromSize_t(ring->columns[index].flat_offset));
    return Py_BuildValue("nnN", (Py_ssize_t)ring->header_size, (Py_ssize_t)ring->flat_size, offsets);
}

/* Each part of a row's header: its numpy type and its offset. A tagged word is given as its lower half. */
static PyObject *ring_header_layout(RingObject *self, PyObject *Py_UNUSED(unused)) {
    const Ring *ring = &self->ring;
#define PART(name, type, offset) name, type, (int)(offset)
#define LINK(member, type) PART(#member, type, sizeof(Row) + offsetof(Links, member))
    PyObject *parts =
        Py_BuildValue(ring->episodic ? "{s(si)s(si)s(si)s(si)s(si)s(si)s(si)s(si)}" : "{s(si)s(si)s(si)s(si)}",
                      PART("id", "i8", offsetof(Row, stamp)), PART("hits", "u4", offsetof(Row, hits)),
                      PART("writer", "u4", offsetof(Row, writer)), PART("stream", "u4", offsetof(Row, stream)),
                      LINK(next, "u8"), LINK(previous, "i8"), LINK(episode, "i8"), LINK(step, "u8"));
    for (int word = 0; parts && word < ring->tree_count + ring->consumer_count; word++) {
        char name[32];
        bool is_mark = word >= ring->tree_count;
        snprintf(name, sizeof name, is_mark ? "mark_%d" : "priority_%d", is_mark ? word - ring->tree_count : word);
        PyObject *part =
            Py_BuildValue("(si)", is_mark ? "u4" : "f4", (int)(ring->priority_offset + (size_t)word * sizeof(Word)));
        if (!part || PyDict_SetItemString(parts, name, part) < 0) Py_CLEAR(parts);
        Py_XDECREF(part);
    }
    return parts;
}

static PyObject *ring_size(RingObject *self, void *Py_UNUSED(unused)) {
    return PyLong_FromSize_t(self->ring.areas[SEGMENT].size);
}

static PyObject *ring_file_sizes(RingObject *self, void *Py_UNUSED(unused)) {
    const Area *areas = self->ring.areas;
    return Py_BuildValue("nnn", areas[STATE_FILE].size, areas[ROWS_FILE].size, areas[VALUES_FILE].size);
}

static PyObject *ring_most_row_bytes(RingObject *self, void *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(self->ring.most_row_bytes);
}

static PyMethodDef methods[] = {
    {"map", METHOD(ring_map), METH_VARARGS, NULL},
    {"descriptors", METHOD(ring_descriptors), METH_NOARGS, NULL},
    {"format", METHOD(ring_format_method), METH_O, NULL},
    {"mark_closed", METHOD(ring_mark_closed), METH_VARARGS, NULL},
    {"listen", METHOD(ring_listen), METH_O, NULL},
    {"sleep", METHOD(ring_sleep), METH_VARARGS, NULL},
    {"is_closed", METHOD(ring_is_closed), METH_NOARGS, NULL},
    {"was_freed", METHOD(ring_was_freed), METH_NOARGS, NULL},
    {"leaves_rows", METHOD(ring_leaves_rows), METH_NOARGS, NULL},
    {"steps_removed", METHOD(ring_steps_removed), METH_NOARGS, NULL},
    {"budget_needed", METHOD(ring_budget_needed), METH_NOARGS, NULL},
    {"is_full", METHOD(ring_is_full), METH_NOARGS, NULL},
    {"has_manager", METHOD(ring_has_manager), METH_NOARGS, NULL},
    {"steps", METHOD(ring_steps), METH_NOARGS, NULL},
    {"newest", METHOD(ring_newest), METH_NOARGS, NULL},
    {"pin", METHOD(ring_pin), METH_VARARGS, NULL},
    {"lock_holder", METHOD(ring_lock_holder), METH_NOARGS, NULL},
    {"extent", METHOD(ring_extent), METH_NOARGS, NULL},
    {"settled", METHOD(ring_settled), METH_NOARGS, NULL},
    {"regions", METHOD(ring_regions), METH_NOARGS, NULL},
    {"header_layout", METHOD(ring_header_layout), METH_NOARGS, NULL},
    {"row_layout", METHOD(ring_row_layout), METH_NOARGS, NULL},
    {"evictions", METHOD(ring_evictions), METH_NOARGS, NULL},
    {"seats", METHOD(ring_seats), METH_NOARGS, NULL},
    {"gauges", METHOD(ring_gauges), METH_NOARGS, NULL},
    {"some_priorities", METHOD(ring_some_priorities), METH_VARARGS, NULL},
    {0},
};
static PyGetSetDef attributes[] = {{"size", (getter)ring_size, NULL, NULL, NULL},
                                   {"file_sizes", (getter)ring_file_sizes, NULL, NULL, NULL},
                                   {"most_row_bytes", (getter)ring_most_row_bytes, NULL, NULL, NULL},
                                   {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, ring_new}, {Py_tp_dealloc, ring_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, attributes}, {0},
};
PyType_Spec ring_spec = {"shm_replay._core.native.Ring", sizeof(RingObject), 0, Py_TPFLAGS_DEFAULT, slots};
