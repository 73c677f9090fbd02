/* LZ4, for rings and for Python: the blocks are the same. */
#include "bind/common.h"

#include "lz4/lz4.h"
#include "ring/chunks.h"

static int pack_block(const Codec *Py_UNUSED(codec), const char *from, char *to, int size, int room) {
    return LZ4_compress_default(from, to, size, room);
}

static int unpack_block(const Codec *Py_UNUSED(codec), const char *from, char *to, int length, int size) {
    return LZ4_decompress_safe(from, to, length, size);
}

const Codec LZ4_CODEC = {pack_block, unpack_block};

static PyObject *compress(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer given;
    if (!PyArg_ParseTuple(args, "y*", &given)) return NULL;
    int size = (int)MIN(given.len, INT_MAX), room = LZ4_compressBound(size), length = 0; /* 0 if it is too large */
    char *block = room ? malloc((size_t)room) : NULL;
    if (block) WITHOUT_GIL_IF(size > BYTES_WORTH_THE_GIL, length = LZ4_compress_default(given.buf, block, size, room));
    PyBuffer_Release(&given);
    PyObject *result = block ? PyBytes_FromStringAndSize(block, length) : PyErr_NoMemory();
    free(block);
    return result;
}

static PyObject *decompress(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *block;
    Py_ssize_t length;
    int size, found;
    if (!PyArg_ParseTuple(args, "y#i", &block, &length, &size)) return NULL;
    PyObject *result = PyBytes_FromStringAndSize(NULL, size);
    if (!result) return NULL;
    char *to = PyBytes_AsString(result);
    WITHOUT_GIL_IF(size > BYTES_WORTH_THE_GIL, found = LZ4_decompress_safe(block, to, (int)MIN(length, INT_MAX), size));
    if (found == size) return result;
    Py_DECREF(result);
    return PyErr_Format(PyExc_ValueError, "this is no LZ4 block of %d bytes", size);
}

static PyObject *most_packed(PyObject *Py_UNUSED(module), PyObject *argument) {
    size_t size = PyLong_AsSize_t(argument);
    return PyErr_Occurred() ? NULL : PyLong_FromSize_t(packed_room(size));
}

PyMethodDef codec_functions[] = {
    {"packed_room", most_packed, METH_O, NULL},
    {"compress", compress, METH_VARARGS, NULL},
    {"decompress", decompress, METH_VARARGS, NULL},
    {0},
};
