/* From what a caller gives to rows as they will be stored. Every way of writing converts here, and only once. */
#pragma once

#include "bind/nesting.h"
#include "write/write.h"

/* What a row holds. It needs no ring. Its Python subclass converts unusual values, and refuses bad ones. */
typedef struct {
    PyObject_HEAD
    int input_count;
    Input *inputs;
    Nest row;
    PyObject *keywords; /* -> index of a part of the row, or one of the options */
    int endings[2];     /* the inputs called terminated and truncated, or -1 */
    Ring layout;        /* only the columns, for the core's rule on gaps */
} FormObject;

/* One call of add or extend. */
typedef struct {
    FormObject *form;
    PyObject *subject; /* this and the verb are for errors */
    const char *verb;
    PyObject *priority, *active; /* borrowed; null if not given */
    Shape leading;
    Rows rows;
    Held *held;                         /* per input */
    const char **values, **next_values; /* per column */
    Held held_active;
    PyObject *kept; /* the rows that this is one of */
    size_t varying_bytes;
    int tree_count;
    float one_priority[MAX_TREES], *many_priorities;
    const float *priorities[MAX_TREES];
} Call;

/* A call that has been read, and keeps its values alive. */
typedef struct {
    PyObject_VAR_HEAD Call call;
    Held held[]; /* and after them the call's pointers */
} PreparedObject;

static inline bool is_given(PyObject *value) { return value && value != Py_None; }

/* `pointers` has room for two per input. */
static inline void call_init(Call *call, FormObject *form, Held *held, const char **pointers) {
    call->form = form;
    call->held = held;
    for (int index = 0; index < form->input_count; index++) held[index].given = held[index].owner = NULL;
    call->held_active.given = call->held_active.owner = NULL;
    call->values = pointers;
    call->next_values = pointers + form->input_count;
    call->priority = call->active = call->kept = NULL;
    call->many_priorities = NULL;
    call->varying_bytes = 0;
    call->leading.count = call->tree_count = 0;
    call->rows = (Rows){1, call->values, call->next_values, call->priorities, NULL};
}

static inline void call_free(Call *call) {
    for (int index = 0; index < call->form->input_count; index++) held_clear(&call->held[index]);
    Py_XDECREF(call->kept);
    held_clear(&call->held_active);
    if (call->many_priorities) free(call->many_priorities);
}

static inline void call_add_axis(Call *call, npy_intp size) {
    call->rows.count *= (size_t)(call->leading.sizes[call->leading.count++] = size);
}

/* The steps of reading a call, in this order. Each returns false with an exception set. */
bool find_values(Call *call, PyObject *const *args, Py_ssize_t count, PyObject *names);
bool find_time_axis(Call *call);
bool read_values(Call *call);
bool conversion_failed(void);
/* For Python's conversions: a new array of which rows are active, or None. */
PyObject *active_array(const Call *call);

/* spans.c. Both return a Span for each row, whose bytes held->given then keeps alive. */
/* Null if Python has to convert the value, or say what is wrong with it. Never sets an exception. */
const char *read_spans(Call *call, const Input *input, Held *held);
/* From what it converted that to: a pair of all the items and of each value's length. Null with an exception set. */
const char *spans_of_pair(Call *call, const Input *input, Held *held, PyObject *pair);
/* Such a pair, of two bytes objects. The lengths are int64. */
PyObject *pair_of_spans(const Span *spans, size_t count, size_t item_size);

bool same_columns(const Ring *first, const Ring *second);
PreparedObject *new_prepared(FormObject *form);
/* Ends the reading: from now on the caller's arrays are kept alive or, with `copies`, not looked at again. */
bool keep_values(PreparedObject *prepared, bool copies);
