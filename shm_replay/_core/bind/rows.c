#include "bind/rows.h"

/* A nested row, or one with a field too many or too few, goes to the subclass's flatten. */
bool find_values(Call *call, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    const FormObject *form = call->form;
    Held *held = call->held;
    Py_ssize_t keywords = names ? PyTuple_Size(names) : 0, found = 0, unknown = 0;
    for (Py_ssize_t at = 0; at < keywords; at++) {
        PyObject *name = PyTuple_GetItem(names, at), *value = args[count + at], *entry;
        long place = at; /* keywords mostly come in the schema's order */
        if (at >= form->input_count || form->inputs[at].key != name)
            place = (entry = PyDict_GetItem(form->places, name)) ? PyLong_AsLong(entry) : form->input_count;
        if (place == PRIORITY_OPTION)
            call->priority = value;
        else if (place == ACTIVE_OPTION)
            call->active = value;
        else if (place >= 0 && place < form->input_count)
            held[place].given = value, found++;
        else
            unknown++;
    }
    /* Several values by position are no mapping, and flatten says so of the ellipsis that stands for them. */
    PyObject *row = count > 1 ? Py_Ellipsis : count ? args[0] : Py_None;
    if (row == Py_None && !unknown && found == form->input_count) return true;

    if (form->flat && !found && !unknown && PyDict_CheckExact(row) && PyDict_Size(row) == form->input_count) {
        /* A copy, as another thread may change the dict while we are without the GIL. */
        if (!(call->kept = PyDict_Copy(row))) return false;
        while (found < form->input_count && (held[found].given = PyDict_GetItem(call->kept, form->inputs[found].key)))
            found++;
        if (found == form->input_count) return true;
        Py_CLEAR(call->kept);
    }
    PyObject *fields = PyDict_New();
    for (Py_ssize_t at = 0; fields && at < keywords; at++)
        if (PyDict_SetItem(fields, PyTuple_GetItem(names, at), args[count + at]) < 0) Py_CLEAR(fields);
    if (!fields) return false;
    call->kept = PyObject_CallMethod((PyObject *)form, "flatten", "OsON", call->subject, call->verb, row, fields);
    for (int index = 0; call->kept && index < form->input_count; index++)
        if (!(held[index].given = PyList_GetItem(call->kept, index))) return false;
    return call->kept;
}

/* Has the subclass convert a value (or refuse it). `index` is that of an input, or ACTIVE_OPTION. */
static PyObject *convert(const Call *call, int index, PyObject *value) {
    return PyObject_CallMethod((PyObject *)call->form, "convert", "OsiONO", call->subject, call->verb, index, value,
                               shape_tuple(&call->leading), call->kept_active ? call->kept_active : Py_None);
}

bool conversion_failed(void) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_SystemError, "a converted value does not fit");
    return false;
}

bool find_time_axis(Call *call) {
    Py_ssize_t length = PyObject_Length(call->held[0].given);
    call_add_axis(call, length);
    if (length >= 0) return true;
    PyErr_Clear();
    Py_XDECREF(convert(call, 0, call->held[0].given)); /* no value has -1 rows, so this raises, and says why */
    return conversion_failed();
}

static bool read_active(Call *call) {
    PyObject *active = exact_array(call->active, NPY_BOOL, &call->leading, NULL)
                           ? Py_NewRef(call->active)
                           : convert(call, ACTIVE_OPTION, call->active);
    call->kept_active = active;
    return (active && (call->rows.active = (const bool *)exact_array(active, NPY_BOOL, &call->leading, NULL))) ||
           conversion_failed();
}

bool read_values(Call *call) {
    if (is_given(call->active) && !read_active(call)) return false;
    for (int index = 0; index < call->form->input_count; index++) {
        const Input *input = &call->form->inputs[index];
        Held *held = &call->held[index];
        const char *data = read_value(input, &call->leading, held);
        if (!data) {
            Py_XDECREF(held->owner);
            held->owner = convert(call, index, held->given);
            if (!held->owner ||
                !(data = exact_array(held->owner, input->dtype->type_num, &call->leading, &input->shape)))
                return conversion_failed();
        }
        (input->is_next ? call->next_values : call->values)[input->column] = data;
    }
    return true;
}

bool same_columns(const Ring *first, const Ring *second) {
    bool same = first->column_count == second->column_count;
    for (int index = 0; same && index < first->column_count; index++)
        same = first->columns[index].size == second->columns[index].size &&
               first->columns[index].has_next == second->columns[index].has_next;
    return same;
}

/* The columns come first and in order, and then their next values. */
static bool parse_input(PyObject *tuple, FormObject *form) {
    Input *input = &form->inputs[form->input_count];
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
    form->input_count++;
    form->flat &= key != Py_None;

    Ring *layout = &form->layout;
    npy_intp size = PyDataType_ELSIZE(input->dtype) * PyArray_MultiplyList(input->shape.sizes, input->shape.count);
    if (!is_next) layout->columns[layout->column_count++].size = (size_t)size;
    if (input->column < (is_next ? 0 : form->input_count - 1) || input->column >= layout->column_count ||
        (size_t)size != layout->columns[input->column].size)
        return PyErr_SetString(PyExc_ValueError, "an input does not fit its column"), false;
    if (is_next) layout->has_next = layout->columns[input->column].has_next = true;
    return true;
}

static int form_init(FormObject *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *inputs, *places;
    if (self->inputs) return PyErr_SetString(PyExc_ValueError, "a form is made once"), -1;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &inputs, &PyDict_Type, &places)) return -1;
    self->places = Py_NewRef(places);
    self->inputs = calloc((size_t)PyList_Size(inputs) + 1, sizeof(Input));
    self->layout.columns = calloc((size_t)PyList_Size(inputs) + 1, sizeof(Column));
    if (!self->inputs || !self->layout.columns) return PyErr_NoMemory(), -1;
    self->flat = true;
    while (self->input_count < PyList_Size(inputs))
        if (!parse_input(PyList_GetItem(inputs, self->input_count), self)) return -1;
    for (int ending = 0; ending < 2; ending++) {
        PyObject *place = PyDict_GetItemString(places, ending ? "truncated" : "terminated");
        self->endings[ending] = place ? (int)PyLong_AsLong(place) : -1;
    }
    return 0;
}

static void form_dealloc(FormObject *self) {
    for (int index = 0; index < self->input_count; index++) {
        Py_DECREF(self->inputs[index].key);
        Py_DECREF((PyObject *)self->inputs[index].dtype);
    }
    free(self->inputs);
    free(self->layout.columns);
    Py_XDECREF(self->places);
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
