/* Filter: which rows to draw, take, list or remove. */
#include "bind/common.h"

static bool fits(const Ring *ring, const Term *term, size_t size) {
    const Column *column = term->column;
    if (!column || is_in_arena(column) || (size != 1 && size != 2 && size != 4 && size != 8)) return false;
    bool is_annotation = column->annotation == column;
    switch (term->what) {
    case FIELD: return !is_annotation && size == column->size;
    case ANNOTATION: return is_annotation && size == column->size;
    case HAS_ANNOTATION: return is_annotation && size == 1;
    default: return term->what == TRUNCATED && ring->episodic && !is_annotation && size == 1;
    }
}

/* The bounds are values of the column's type. */
static bool parse_term(PyObject *tuple, const Ring *ring, Term *term) {
    unsigned what, column;
    int kind;
    const char *low, *high;
    Py_ssize_t size, high_size;
    if (!PyArg_ParseTuple(tuple, "IICy#y#", &what, &column, &kind, &low, &size, &high, &high_size)) return false;
    *term = (Term){.what = (What)what, .column = column_at(ring, column), .kind = (char)kind};
    if (size != high_size || !fits(ring, term, (size_t)size))
        return PyErr_SetString(PyExc_ValueError, "a term does not fit its ring"), false;
    term->low = rank_of(term->kind, low, (size_t)size);
    term->width = rank_of(term->kind, high, (size_t)size) - term->low;
    return true;
}

static PyObject *filter_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    RingObject *ring;
    PyObject *terms, *text;
    if (!PyArg_ParseTuple(args, "O!O!U", ring_type, &ring, &PyTuple_Type, &terms, &text) || !check_mapped(ring, false))
        return NULL;
    FilterObject *self = (FilterObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->ring = (RingObject *)Py_NewRef((PyObject *)ring);
    self->text = Py_NewRef(text);
    self->fork_count = fork_count;
    int count = (int)PyTuple_Size(terms);
    self->filter = (Filter){.ring = &ring->ring, .term_count = count, .terms = calloc((size_t)count + 1, sizeof(Term))};
    bool parsed =
        count ? self->filter.terms || PyErr_NoMemory() : PyErr_Format(PyExc_ValueError, "expected a term") != NULL;
    for (int index = 0; parsed && index < count; index++)
        parsed = parse_term(PyTuple_GetItem(terms, index), &ring->ring, &self->filter.terms[index]);
    if (!parsed) return Py_DecRef((PyObject *)self), NULL;
    filter_finish(&self->filter);
    return (PyObject *)self;
}

/* In a forked child, another thread may have been in the middle of changing it. */
Memory *memory_in(FilterObject *filter) {
    if (filter->fork_count != fork_count) filter->memory = (Memory){0}, filter->fork_count = fork_count;
    return &filter->memory;
}

static void filter_dealloc(FilterObject *self) {
    memory_close(memory_in(self));
    free(self->filter.terms);
    Py_XDECREF(self->text);
    Py_XDECREF((PyObject *)self->ring);
    free_object((PyObject *)self);
}

bool parse_filter(PyObject *given, const RingObject *ring, FilterObject **filter) {
    *filter = given == Py_None ? NULL : (FilterObject *)given;
    if (!*filter || (Py_IS_TYPE(given, filter_type) && (*filter)->ring == ring)) return true;
    return PyErr_SetString(PyExc_TypeError, "expected None, or a filter for this ring"), false;
}

static PyObject *filter_text(FilterObject *self, void *Py_UNUSED(unused)) { return Py_NewRef(self->text); }

static PyGetSetDef attributes[] = {{"text", (getter)filter_text, NULL, NULL, NULL}, {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, filter_new}, {Py_tp_dealloc, filter_dealloc}, {Py_tp_getset, attributes}, {0}};
PyType_Spec filter_spec = {"shm_replay._core.native.Filter", sizeof(FilterObject), 0, Py_TPFLAGS_DEFAULT, slots};
