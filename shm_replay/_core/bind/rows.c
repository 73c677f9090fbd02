#include "bind/rows.h"

/* Has the subclass find the values, or say what is wrong with the row. */
static bool flatten(Call *call, PyObject *row, PyObject *const *values, PyObject *names) {
    PyObject *fields = PyDict_New();
    for (Py_ssize_t at = 0; fields && names && at < Py_SIZE(names); at++)
        if (PyDict_SetItem(fields, PyTuple_GetItem(names, at), values[at]) < 0) Py_CLEAR(fields);
    for (int index = 0; index < call->form->input_count; index++) held_clear(&call->held[index]);
    if (!fields) return false;
    PyObject *list =
        PyObject_CallMethod((PyObject *)call->form, "flatten", "OsON", call->subject, call->verb, row, fields);
    for (int index = 0; list && index < call->form->input_count; index++)
        if (!(call->held[index].given = Py_XNewRef(PyList_GetItem(list, index)))) Py_CLEAR(list);
    Py_XDECREF(list);
    return list;
}

bool find_values(Call *call, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    const FormObject *form = call->form;
    /* Several values by position are no mapping, and flatten says so of the ellipsis that stands for them. */
    PyObject *row = count > 1 ? Py_Ellipsis : count ? args[0] : Py_None;
    int found = row == Py_None ? 0 : take_parts(&form->row, row, call->held);
    for (Py_ssize_t at = 0; names && at < Py_SIZE(names); at++) {
        PyObject *name = PyTuple_GetItem(names, at), *value = args[count + at], *entry;
        long place = nest_place(&form->row, name, at);
        if (place < 0) place = (entry = PyDict_GetItem(form->keywords, name)) ? PyLong_AsLong(entry) : LONG_MAX;
        if (place == PRIORITY_OPTION) {
            call->priority = value;
        } else if (place == ACTIVE_OPTION) {
            call->active = value;
        } else if (found >= 0) {
            bool is_field = place >= 0 && place < form->row.part_count;
            int taken = is_field ? take_values(&form->row.parts[place], value, call->held) : -1;
            found = taken < 0 ? -1 : found + taken;
        }
    }
    return found == form->input_count || flatten(call, row, args + count, names);
}

PyObject *active_array(const Call *call) {
    if (!call->rows.active) Py_RETURN_NONE;
    PyObject *array = PyArray_SimpleNew(call->leading.count, call->leading.sizes, NPY_BOOL);
    if (array) memcpy(PyArray_DATA((PyArrayObject *)array), call->rows.active, call->rows.count);
    return array;
}

/* Has the subclass convert a value (or refuse it). `index` is that of an input, or ACTIVE_OPTION. */
static PyObject *convert(const Call *call, int index, PyObject *value) {
    return PyObject_CallMethod((PyObject *)call->form, "convert", "OsiONN", call->subject, call->verb, index, value,
                               shape_tuple(&call->leading), active_array(call));
}

bool conversion_failed(void) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_SystemError, "a converted value does not fit");
    return false;
}

bool find_time_axis(Call *call) {
    Py_ssize_t length = length_of(call->held[0].given);
    call_add_axis(call, length);
    if (length >= 0) return true;
    PyErr_Clear();
    Py_XDECREF(convert(call, 0, call->held[0].given)); /* no value has -1 rows, so this raises, and says why */
    return conversion_failed();
}

/* The bytes of a value, or null with an exception set. */
static inline const char *read_input(Call *call, const Input *input, int index, Held *held) {
    const char *data = read_value(input, &call->leading, held);
    if (data) return data;
    Py_CLEAR(held->owner);
    if ((held->owner = convert(call, index, held->given)))
        data = exact_array(held->owner, input->type, &call->leading, &input->shape);
    return data ? data : (conversion_failed(), NULL);
}

static const char *read_varying(Call *call, const Input *input, int index, Held *held) {
    const char *spans = read_spans(call, input, held);
    if (spans) return spans;
    Py_CLEAR(held->owner);
    PyObject *pair = convert(call, index, held->given);
    return pair ? spans_of_pair(call, input, held, pair) : NULL;
}

bool read_values(Call *call) {
    if (is_given(call->active)) {
        static const Input flags = {.type = NPY_BOOL};
        call->held_active.given = Py_NewRef(call->active);
        if (!(call->rows.active = (const bool *)read_input(call, &flags, ACTIVE_OPTION, &call->held_active)))
            return false;
    }
    for (int index = 0; index < call->form->input_count; index++) {
        const Input *input = &call->form->inputs[index];
        Held *held = &call->held[index];
        const char *data =
            input->varying ? read_varying(call, input, index, held) : read_input(call, input, index, held);
        if (!data) return false;
        (input->is_next ? call->next_values : call->values)[input->column] = data;
    }
    return true;
}

bool same_columns(const Ring *first, const Ring *second) {
    bool same = first->column_count == second->column_count;
    for (int index = 0; same && index < first->column_count; index++)
        same = first->columns[index].size == second->columns[index].size &&
               first->columns[index].item_size == second->columns[index].item_size &&
               first->columns[index].has_next == second->columns[index].has_next;
    return same;
}

/* The columns come first and in order, and then their next values. */
static bool parse_input(PyObject *tuple, FormObject *form) {
    Input *input = &form->inputs[form->input_count];
    PyObject *dtype, *shape;
    int is_next, finite;
    if (!PyArg_ParseTuple(tuple, "ippiO!O", &input->column, &is_next, &finite, &input->varying, &PyArrayDescr_Type,
                          &dtype, &shape) ||
        !parse_shape(shape, &input->shape))
        return false;
    input->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    input->type = input->dtype->type_num;
    input->is_next = is_next;
    input->finite = finite;
    form->input_count++;

    Ring *layout = &form->layout;
    npy_intp size = PyDataType_ELSIZE(input->dtype) * PyArray_MultiplyList(input->shape.sizes, input->shape.count);
    size_t item_size = input->varying ? (size_t)size : 0;
    if (input->varying) size = sizeof(Span);
    if (!is_next) layout->columns[layout->column_count++] = (Column){.size = (size_t)size, .item_size = item_size};
    if (input->column < (is_next ? 0 : form->input_count - 1) || input->column >= layout->column_count ||
        (size_t)size != layout->columns[input->column].size || item_size != layout->columns[input->column].item_size ||
        (input->varying && !item_size))
        return PyErr_SetString(PyExc_ValueError, "an input does not fit its column"), false;
    if (is_next) layout->has_next = layout->columns[input->column].has_next = true;
    return true;
}

static int form_init(FormObject *self, PyObject *args, PyObject *Py_UNUSED(unused)) {
    PyObject *inputs, *places, *keywords;
    if (self->inputs) return PyErr_SetString(PyExc_ValueError, "a form is made once"), -1;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyList_Type, &inputs, &PyDict_Type, &places, &PyDict_Type, &keywords))
        return -1;
    self->keywords = Py_NewRef(keywords);
    self->inputs = calloc((size_t)PyList_Size(inputs) + 1, sizeof(Input));
    self->layout.columns = calloc((size_t)PyList_Size(inputs) + 1, sizeof(Column));
    if (!self->inputs || !self->layout.columns) return PyErr_NoMemory(), -1;
    while (self->input_count < PyList_Size(inputs))
        if (!parse_input(PyList_GetItem(inputs, self->input_count), self)) return -1;
    if (!nest_init(&self->row, places, self->input_count)) return -1;
    /* A keyword that names an option must not find a field. */
    for (Nest *part = self->row.parts; part < self->row.parts + self->row.part_count; part++) {
        PyObject *place = PyDict_GetItem(keywords, part->key);
        if (!place || PyLong_AsLong(place) < 0) Py_CLEAR(part->key);
    }
    for (int ending = 0; ending < 2; ending++) {
        PyObject *place = PyDict_GetItemString(places, ending ? "truncated" : "terminated");
        int index = place && PyLong_Check(place) ? (int)PyLong_AsLong(place) : -1;
        self->endings[ending] = index >= 0 && self->inputs[index].varying ? -1 : index;
    }
    return 0;
}

static void form_dealloc(FormObject *self) {
    for (int index = 0; index < self->input_count; index++) Py_DECREF((PyObject *)self->inputs[index].dtype);
    free(self->inputs);
    free(self->layout.columns);
    nest_free(&self->row);
    Py_XDECREF(self->keywords);
    free_object((PyObject *)self);
}

static PyObject *prepare(FormObject *self, PyObject *args) {
    PyObject *row, *subject, *sizes;
    const char *verb;
    int copies = false;
    Shape leading;
    if (!PyArg_ParseTuple(args, "OUsO|p", &row, &subject, &verb, &sizes, &copies) || !parse_shape(sizes, &leading))
        return NULL;
    if (leading.count > 1) return PyErr_Format(PyExc_ValueError, "only a writer has streams");
    PreparedObject *prepared = new_prepared(self);
    if (!prepared) return NULL;
    Call *call = &prepared->call;
    call->subject = subject;
    call->verb = verb;
    if (leading.count) call_add_axis(call, leading.sizes[0]);
    if (!(find_values(call, &row, 1, NULL) && read_values(call) && keep_values(prepared, copies))) Py_CLEAR(prepared);
    return (PyObject *)prepared;
}

static PyMethodDef methods[] = {{"prepare", METHOD(prepare), METH_VARARGS, NULL}, {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew},
    {Py_tp_init, form_init},
    {Py_tp_dealloc, form_dealloc},
    {Py_tp_methods, methods},
    {0},
};
PyType_Spec form_spec = {"shm_replay._core.native.Form", sizeof(FormObject), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
