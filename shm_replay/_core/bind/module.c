/* The module: its types, and Presence for the locks that Python takes. */
#define IMPORTS_NUMPY
#include "bind/common.h"

#include "index/kernels.h"

PyTypeObject *ring_type, *plan_type, *filter_type, *form_type, *prepared_type;

void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

bool check_mapped(const RingObject *ring, bool writable) {
    if (ring->mappings[SEGMENT].memory && (ring->writable || !writable)) return true;
    return PyErr_SetString(PyExc_ValueError, "the ring is not mapped for this"), false;
}

typedef struct {
    PyObject_HEAD
    Presence presence;
} PresenceObject;

static PyObject *presence_hold_method(PresenceObject *self, PyObject *args) {
    int fd;
    unsigned long long byte;
    if (!PyArg_ParseTuple(args, "iK", &fd, &byte)) return NULL;
    int held = presence_hold(&self->presence, fd, byte);
    return held < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyBool_FromLong(held);
}

static PyObject *presence_close_method(PresenceObject *self, PyObject *Py_UNUSED(unused)) {
    presence_close(&self->presence);
    Py_RETURN_NONE;
}

static void presence_dealloc(PresenceObject *self) {
    presence_close(&self->presence);
    free_object((PyObject *)self);
}

static PyMethodDef presence_methods[] = {
    {"hold", METHOD(presence_hold_method), METH_VARARGS, NULL},
    {"close", METHOD(presence_close_method), METH_NOARGS, NULL},
    {0},
};
static PyType_Slot presence_slots[] = {
    {Py_tp_new, PyType_GenericNew},
    {Py_tp_dealloc, presence_dealloc},
    {Py_tp_methods, presence_methods},
    {0},
};
PyType_Spec presence_spec = {"shm_replay._core.native.Presence", sizeof(PresenceObject), 0, Py_TPFLAGS_DEFAULT,
                             presence_slots};

static PyObject *is_present_function(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    unsigned long long byte;
    return PyArg_ParseTuple(args, "iK", &fd, &byte) ? PyBool_FromLong(is_present(fd, byte)) : NULL;
}

static PyObject *huge_pages_function(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    Py_ssize_t offset, size;
    if (!PyArg_ParseTuple(args, "inn", &fd, &offset, &size)) return NULL;
    WITHOUT_GIL_IF(true, ask_for_huge_pages(fd, (size_t)offset, (size_t)size));
    Py_RETURN_NONE;
}

static PyObject *nameless_file_function(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *label;
    if (!PyArg_ParseTuple(args, "s", &label)) return NULL;
    int fd = create_nameless_file(label);
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

/* For tests: makes the nth available variant the one in use, and returns its name, or None if there is none. */
static PyObject *use_kernels(PyObject *Py_UNUSED(module), PyObject *argument) {
    const Kernels *chosen = kernels_available((int)PyLong_AsLong(argument));
    if (PyErr_Occurred()) return NULL;
    return chosen ? PyUnicode_FromString((kernels = chosen)->name) : Py_NewRef(Py_None);
}

static PyObject *empty(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *sizes, *dtype;
    Shape shape;
    if (!PyArg_ParseTuple(args, "OO!", &sizes, &PyArrayDescr_Type, &dtype) || !parse_shape(sizes, &shape)) return NULL;
    return new_array((PyArray_Descr *)dtype, &shape);
}

/* dict(zip(names, values)), in a third of the time. */
static PyObject *named(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Py_ssize_t size = count == 2 ? PyList_Size(args[0]) : -1;
    PyObject *dict = size < 0 ? PyErr_Format(PyExc_TypeError, "expected two lists") : PyDict_New();
    for (Py_ssize_t at = 0; dict && at < size; at++) {
        PyObject *name = PyList_GetItem(args[0], at), *value = PyList_GetItem(args[1], at);
        if (!name || !value || PyDict_SetItem(dict, name, value) < 0) Py_CLEAR(dict);
    }
    return dict;
}

static PyMethodDef functions[] = {
    {"named", METHOD(named), METH_FASTCALL, NULL},
    {"is_present", is_present_function, METH_VARARGS, NULL},
    {"ask_for_huge_pages", huge_pages_function, METH_VARARGS, NULL},
    {"create_nameless_file", nameless_file_function, METH_VARARGS, NULL},
    {"use_kernels", use_kernels, METH_O, NULL},
    {"join", join_arrays, METH_O, NULL},
    {"copier", new_copier, METH_O, NULL},
    {"empty", empty, METH_VARARGS, NULL},
    {0},
};

/* The module keeps the type alive, and is itself never unloaded. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    int added = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return added < 0 ? NULL : (PyTypeObject *)type;
}

PyMODINIT_FUNC PyInit_native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shm_replay._core.native", .m_size = -1,
                                     .m_methods = functions};
    import_array();
    PyObject *module = PyModule_Create(&definition);
    bool ready =
        module && PyModule_AddFunctions(module, snapshot_functions) == 0 &&
        PyModule_AddFunctions(module, audit_functions) == 0 && PyModule_AddFunctions(module, removal_functions) == 0 &&
        PyModule_AddFunctions(module, folder_functions) == 0 && PyModule_AddFunctions(module, codec_functions) == 0 &&
        (ring_type = add_type(module, &ring_spec)) && (plan_type = add_type(module, &plan_spec)) &&
        (filter_type = add_type(module, &filter_spec)) && (form_type = add_type(module, &form_spec)) &&
        (prepared_type = add_type(module, &prepared_spec)) && add_type(module, &writer_spec) &&
        add_type(module, &reader_spec) && add_type(module, &presence_spec) && add_table(module);
    if (!ready) Py_CLEAR(module);
    return module;
}
