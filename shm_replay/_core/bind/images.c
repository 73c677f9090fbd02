/* A codec for images that calls a library through Python. Any thread may use it, with or without the GIL.
 *
 * An image that does not get smaller, or that the library refuses, is stored as it is. Its length tells. */
#include "bind/common.h"

typedef struct {
    Codec codec;
    PyObject *encode, *decode; /* kept alive by the list that has this */
    npy_intp shape[3];
    PyInterpreterState *interpreter;
} ImageCodec;

/* The caller may be on its way out with an exception, as when a writer is closed by unwinding. */
typedef struct {
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback;
} Visit;

/* Making a thread state takes a lock of Python's without the GIL. A child that is forked just then would hang. */
static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;
static void begin_making(void) { pthread_mutex_lock(&making); }
static void end_making(void) { pthread_mutex_unlock(&making); }
__attribute__((constructor)) static void keep_forks_out(void) { pthread_atfork(begin_making, end_making, end_making); }

/* As PyGILState_Ensure, so that PyGILState_Release also deletes a state that was made here. */
static PyGILState_STATE take_gil(PyInterpreterState *interpreter) {
    if (PyGILState_GetThisThreadState()) return PyGILState_Ensure();
    begin_making();
    PyThreadState *state = PyThreadState_New(interpreter);
    end_making();
    return PyEval_RestoreThread(state), PyGILState_UNLOCKED;
}

static Visit enter_python(const ImageCodec *codec) {
    Visit visit = {.gil = take_gil(codec->interpreter)};
    PyErr_Fetch(&visit.type, &visit.value, &visit.traceback);
    return visit;
}

static void leave_python(Visit visit) {
    PyErr_Restore(visit.type, visit.value, visit.traceback);
    PyGILState_Release(visit.gil);
}

static int pack_image(const Codec *codec, const char *from, char *to, int size, int Py_UNUSED(room)) {
    const ImageCodec *self = (const ImageCodec *)codec;
    Visit visit = enter_python(self);
    PyObject *image = PyArray_SimpleNewFromData(3, self->shape, NPY_UINT8, (void *)from);
    PyObject *packed = image ? PyObject_CallFunctionObjArgs(self->encode, image, NULL) : NULL;
    Py_ssize_t length = packed ? PyBytes_Size(packed) : -1;
    bool is_smaller = length > 0 && length < size;
    memcpy(to, is_smaller ? PyBytes_AsString(packed) : from, (size_t)(is_smaller ? length : size));
    Py_XDECREF(packed);
    Py_XDECREF(image);
    leave_python(visit);
    return is_smaller ? (int)length : size;
}

static int unpack_image(const Codec *codec, const char *from, char *to, int length, int size) {
    if (length >= size) return memcpy(to, from, (size_t)size), length;
    const ImageCodec *self = (const ImageCodec *)codec;
    Visit visit = enter_python(self);
    PyObject *arguments = Py_BuildValue("(N)", PyMemoryView_FromMemory((char *)from, length, PyBUF_READ));
    PyObject *keywords =
        arguments ? Py_BuildValue("{sN}", "buffer", PyMemoryView_FromMemory(to, size, PyBUF_WRITE)) : NULL;
    PyObject *image = keywords ? PyObject_Call(self->decode, arguments, keywords) : NULL;
    int made = image && PyArray_Check(image) ? (int)PyArray_NBYTES((PyArrayObject *)image) : -1;
    Py_XDECREF(image);
    Py_XDECREF(keywords);
    Py_XDECREF(arguments);
    leave_python(visit);
    return made;
}

const Codec *new_image_codec(PyObject *description, size_t size, PyObject *owners) {
    ImageCodec made = {.codec = {pack_image, unpack_image}, .interpreter = PyInterpreterState_Get()};
    npy_intp *shape = made.shape;
    if (!PyArg_ParseTuple(description, "OO(nnn)", &made.encode, &made.decode, shape, shape + 1, shape + 2)) return NULL;
    if (PyArray_OverflowMultiplyList(shape, 3) != (npy_intp)size)
        return PyErr_SetString(PyExc_ValueError, "the image is not of its column's size"), NULL;
    PyObject *home = PyByteArray_FromStringAndSize((const char *)&made, sizeof made);
    bool is_kept = home && !PyList_Append(owners, home) && !PyList_Append(owners, description);
    Py_XDECREF(home);
    return is_kept ? (const Codec *)PyByteArray_AsString(home) : NULL;
}
