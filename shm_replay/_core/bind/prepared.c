/* Prepared: checked rows, exactly as they will be stored. Python can look at them, but not change them. */
#include "bind/rows.h"

#include <math.h>

#include "write/admit.h"

static const char **data_of(const Call *call, int index) {
    const Input *input = &call->form->inputs[index];
    return &(input->is_next ? call->next_values : call->values)[input->column];
}

static size_t size_of(const Call *call, int index) {
    return call->form->layout.columns[call->form->inputs[index].column].size;
}

PreparedObject *new_prepared(FormObject *form) {
    PreparedObject *self = PyObject_NewVar(PreparedObject, prepared_type, form->input_count);
    if (!self) return NULL;
    Py_INCREF((PyObject *)form);
    call_init(&self->call, form, self->held, (const char **)(self->held + form->input_count));
    return self;
}

static void prepared_dealloc(PreparedObject *self) {
    call_free(&self->call);
    Py_DECREF((PyObject *)self->call.form);
    free_object((PyObject *)self);
}

static PyObject *pair_of(const Call *call, int index) {
    const Column *column = &call->form->layout.columns[call->form->inputs[index].column];
    return pair_of_spans((const Span *)*data_of(call, index), call->rows.count, column->item_size);
}

static bool copy_spanned(Call *call, int index) {
    PyObject *pair = pair_of(call, index);
    if (!pair) return false;
    const char *from = PyBytes_AsString(PyTuple_GetItem(pair, 0));
    for (Span *span = (Span *)*data_of(call, index), *end = span + call->rows.count; span < end; from += span++->length)
        span->data = from;
    Py_DECREF(call->held[index].given);
    return call->held[index].given = pair, true;
}

bool keep_values(PreparedObject *self, bool copies) {
    for (int index = 0; index < self->call.form->input_count; index++) {
        Held *held = &self->held[index];
        const char **data = data_of(&self->call, index);
        if (self->call.form->inputs[index].varying) {
            if (copies && !copy_spanned(&self->call, index)) return false;
            continue;
        }
        if (!held->owner && *data != held->small) {
            if (!copies) continue;
            size_t size = size_of(&self->call, index) * self->call.rows.count;
            char *room = find_room(held, size);
            if (!room) return false;
            *data = memcpy(room, *data, size);
        }
        Py_CLEAR(held->given);
    }
    return true;
}

/* Its base has no buffer, so numpy will not make it writable. */
static PyObject *view(PreparedObject *self, int index) {
    const Input *input = &self->call.form->inputs[index];
    if (input->varying)
        return PyObject_CallMethod((PyObject *)self->call.form, "varying_value", "iNN", index,
                                   pair_of(&self->call, index), shape_tuple(&self->call.leading));
    Shape shape = self->call.leading;
    for (int axis = 0; axis < input->shape.count; axis++) shape.sizes[shape.count++] = input->shape.sizes[axis];
    Py_INCREF((PyObject *)input->dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, input->dtype, shape.count, shape.sizes, NULL,
                                           (char *)*data_of(&self->call, index), NPY_ARRAY_CARRAY_RO, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef((PyObject *)self)) < 0) Py_CLEAR(array);
    return array;
}

static PyObject *arrays(PreparedObject *self, PyObject *Py_UNUSED(unused)) {
    PyObject *list = PyList_New(self->call.form->input_count);
    for (int index = 0; list && index < self->call.form->input_count; index++) {
        PyObject *array = view(self, index);
        if (!array || PyList_SetItem(list, index, array) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *to_bytes(PreparedObject *self, PyObject *Py_UNUSED(unused)) {
    const Call *call = &self->call;
    int inputs = call->form->input_count, last = inputs + call->tree_count;
    PyObject *parts = PyTuple_New(last + 1);
    for (int index = 0; parts && index <= last; index++) {
        if (index < inputs && call->form->inputs[index].varying) {
            PyObject *pair = pair_of(call, index);
            if (!pair) return Py_DecRef(parts), NULL;
            PyTuple_SetItem(parts, index, pair);
            continue;
        }
        size_t size = index < inputs ? size_of(call, index) : index < last ? sizeof(float) : sizeof(bool);
        const void *from = call->rows.active;
        if (index < last) from = index < inputs ? *data_of(call, index) : (char *)call->priorities[index - inputs];
        PyObject *part = PyBytes_FromStringAndSize(from, (Py_ssize_t)(size * call->rows.count));
        if (!part) return Py_DecRef(parts), NULL;
        char *to = from ? NULL : PyBytes_AsString(part);
        for (size_t at = 0; to && at < call->rows.count; at++)
            memcpy(to + at * size, index < last ? (const void *)&(float){NAN} : &(bool){true}, size);
        PyTuple_SetItem(parts, index, part);
    }
    return parts;
}

static PyObject *step(PreparedObject *self, PyObject *argument) {
    size_t at = PyLong_AsSize_t(argument);
    if (at >= self->call.rows.count) return PyErr_Format(PyExc_IndexError, "there is no such row");
    PreparedObject *one = new_prepared(self->call.form);
    if (!one) return NULL;
    one->call.kept = Py_NewRef((PyObject *)self);
    for (int index = 0; index < self->call.form->input_count; index++)
        *data_of(&one->call, index) = *data_of(&self->call, index) + at * size_of(&self->call, index);
    return (PyObject *)one;
}

static PyObject *gaps(PreparedObject *self, PyObject *earlier) {
    const Ring *layout = &self->call.form->layout;
    const Call *first = Py_IS_TYPE(earlier, prepared_type) ? &((PreparedObject *)earlier)->call : NULL;
    bool follows = first && first->rows.count && same_columns(layout, &first->form->layout);
    Rows rows = self->call.rows;
    PyObject *found = PyList_New(0);
    for (size_t at = !follows; found && layout->has_next && at < rows.count; at++) {
        const Rows *announcing = at ? &self->call.rows : &first->rows;
        size_t before = (at ? at : announcing->count) - 1;
        rows.next_values = announcing->next_values;
        int column = ends_episode(layout, announcing, before) ? -1 : differing_column(layout, &rows, at, before, "");
        if (column < 0) continue;
        PyObject *gap = Py_BuildValue("ni", (Py_ssize_t)at, column);
        if (!gap || PyList_Append(found, gap) < 0) Py_CLEAR(found);
        Py_XDECREF(gap);
    }
    return found;
}

/* Without episodes, a field of such a name may have any type and shape. Its very last element counts. */
static PyObject *ends(PreparedObject *self, void *Py_UNUSED(unused)) {
    const Call *call = &self->call;
    int is_set = false;
    for (int ending = 0; !is_set && call->rows.count && ending < 2; ending++) {
        int index = call->form->endings[ending];
        if (index < 0) continue;
        PyArray_Descr *dtype = call->form->inputs[index].dtype;
        const char *last = *data_of(call, index) + call->rows.count * size_of(call, index) - PyDataType_ELSIZE(dtype);
        PyObject *flag = PyArray_Scalar((char *)last, dtype, NULL);
        is_set = flag ? PyObject_IsTrue(flag) : -1;
        Py_XDECREF(flag);
    }
    return is_set < 0 ? NULL : PyBool_FromLong(is_set);
}

static PyObject *form(PreparedObject *self, void *Py_UNUSED(unused)) { return Py_NewRef((PyObject *)self->call.form); }

static PyMethodDef methods[] = {
    {"arrays", METHOD(arrays), METH_NOARGS, NULL},
    {"to_bytes", METHOD(to_bytes), METH_NOARGS, NULL},
    {"step", METHOD(step), METH_O, NULL},
    {"gaps", METHOD(gaps), METH_O, NULL},
    {0},
};
static PyGetSetDef attributes[] = {
    {"ends_episode", (getter)ends, NULL, NULL, NULL},
    {"form", (getter)form, NULL, NULL, NULL},
    {0},
};
static PyType_Slot slots[] = {
    {Py_tp_dealloc, prepared_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, attributes}, {0}};
PyType_Spec prepared_spec = {"shm_replay._core.native.Prepared", sizeof(PreparedObject),
                             sizeof(Held) + 2 * sizeof(char *), Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             slots};
