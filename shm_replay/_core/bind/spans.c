/* Reading values of any length: arrays and lists of numbers, str and bytes, and lists of those for several rows. */
#include "bind/rows.h"
#include "bind/tensors.h"

typedef struct {
    Call *call;
    const Input *input;
    Span *spans;
    size_t count, item_size, bytes;
    PyObject *keepers; /* null, or a list of what has the bytes */
} Spanning;

static bool keep(Spanning *spanning, PyObject *keeper) {
    return (spanning->keepers || (spanning->keepers = PyList_New(0))) && PyList_Append(spanning->keepers, keeper) == 0;
}

/* Its keeper is `value` itself unless it says otherwise, with a new reference. */
static bool span_numbers(const Spanning *spanning, PyObject *value, Span *span, PyObject **keeper) {
    bool is_list = PyList_CheckExact(value) || PyTuple_CheckExact(value);
    Py_ssize_t length = is_list || PyArray_CheckExact(value) || is_tensor(value) ? length_of(value) : -1;
    if (length < 0) return false;
    if (!length && is_list) return true;
    span->length = (u64)length * spanning->item_size;
    if (span->length > MAX_VALUE_BYTES) return false;
    /* As the value of a field that has just this length. */
    const Input *input = spanning->input;
    Input fixed = {.type = input->type, .finite = input->finite, .shape = {1 + input->shape.count, {length}}};
    memcpy(fixed.shape.sizes + 1, input->shape.sizes, (size_t)input->shape.count * sizeof(npy_intp));
    Held held = {.given = Py_NewRef(value)};
    span->data = read_value(&fixed, &(Shape){0}, &held);
    if (span->data == held.small)
        span->data = (*keeper = PyBytes_FromStringAndSize(held.small, (Py_ssize_t)span->length))
                         ? PyBytes_AsString(*keeper)
                         : NULL;
    else if (span->data && (held.owner || held.given != value))
        *keeper = Py_NewRef(held.owner ?: held.given);
    held_clear(&held);
    return span->data;
}

static bool span_one(Spanning *spanning, PyObject *value) {
    const bool *active = spanning->call->rows.active;
    Span *span = &spanning->spans[spanning->count];
    *span = (Span){0};
    if (active && !active[spanning->count]) return ++spanning->count;
    PyObject *keeper = NULL;
    Py_ssize_t length;
    if (spanning->input->varying == ARRAYS) {
        if (!span_numbers(spanning, value, span, &keeper)) return false;
    } else {
        if (spanning->input->varying == TEXT
                ? !PyUnicode_Check(value) || !(span->data = PyUnicode_AsUTF8AndSize(value, &length))
                : !PyBytes_Check(value) || PyBytes_AsStringAndSize(value, (char **)&span->data, &length) < 0)
            return false;
        span->length = (u64)length;
    }
    spanning->count++, spanning->bytes += span->length;
    /* Another thread could take an item out of the caller's list while we copy it. */
    bool is_kept = (!keeper && !spanning->call->leading.count) || keep(spanning, keeper ?: value);
    Py_XDECREF(keeper);
    return is_kept;
}

static bool span_along(Spanning *spanning, PyObject *value, int axis) {
    const Shape *leading = &spanning->call->leading;
    if (axis == leading->count) return span_one(spanning, value);
    bool is_list = PyList_CheckExact(value), is_read = is_list || PyTuple_CheckExact(value);
    if (!is_read || Py_SIZE(value) != leading->sizes[axis]) return false;
    for (npy_intp at = 0; is_read && at < leading->sizes[axis]; at++) {
        PyObject *item = Py_XNewRef(is_list ? PyList_GetItem(value, at) : PyTuple_GetItem(value, at));
        is_read = item && span_along(spanning, item, axis + 1);
        Py_XDECREF(item);
    }
    return is_read;
}

static size_t item_size_in(const Call *call, const Input *input) {
    return call->form->layout.columns[input->column].item_size;
}

static void hand_over(Held *held, PyObject *keeper) {
    PyObject *given = held->given;
    held->given = keeper;
    Py_DECREF(given);
}

const char *read_spans(Call *call, const Input *input, Held *held) {
    Spanning spanning = {call, input, (Span *)find_room(held, call->rows.count * sizeof(Span)),
                         .item_size = item_size_in(call, input)};
    if (!spanning.spans || !span_along(&spanning, held->given, 0))
        return Py_DecRef(spanning.keepers), PyErr_Clear(), NULL;
    if (spanning.keepers) hand_over(held, spanning.keepers);
    call->varying_bytes += spanning.bytes;
    return (const char *)spanning.spans;
}

const char *spans_of_pair(Call *call, const Input *input, Held *held, PyObject *pair) {
    PyArrayObject *values;
    PyObject *given;
    size_t count, item_size = item_size_in(call, input), used = 0;
    hand_over(held, pair);
    if (!PyArg_ParseTuple(pair, "O!O", &PyArray_Type, &values, &given)) return NULL;
    const u64 *lengths = exact_ids(given, &count);
    if (!lengths || count != call->rows.count || !PyArray_IS_C_CONTIGUOUS(values)) return conversion_failed(), NULL;
    Span *spans = (Span *)find_room(held, count * sizeof(Span));
    for (size_t at = 0; spans && at < count; used += spans[at++].length) {
        u64 length = lengths[at];
        if (length > ((size_t)PyArray_NBYTES(values) - used) / item_size) return conversion_failed(), NULL;
        spans[at] = (Span){PyArray_BYTES(values) + used, length * item_size};
    }
    call->varying_bytes += used;
    return (const char *)spans;
}

PyObject *pair_of_spans(const Span *spans, size_t count, size_t item_size) {
    size_t size = 0;
    for (size_t at = 0; at < count; at++) size += spans[at].length;
    PyObject *pair = Py_BuildValue("NN", PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size),
                                   PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(u64))));
    if (!pair) return NULL;
    char *to = PyBytes_AsString(PyTuple_GetItem(pair, 0)), *lengths = PyBytes_AsString(PyTuple_GetItem(pair, 1));
    for (size_t at = 0; at < count; at++) {
        if (spans[at].length) to = mempcpy(to, spans[at].data, spans[at].length);
        memcpy(lengths + at * sizeof(u64), &(u64){spans[at].length / item_size}, sizeof(u64));
    }
    return pair;
}
