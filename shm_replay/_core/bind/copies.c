/* copier: keeping a value whose giver may reuse its arrays. In Python this cost more than storing the value. */
#include "bind/common.h"

static PyObject *copy_of(PyObject *copy_other, PyObject *value);

static PyObject *copy_array(PyArrayObject *array) {
    if (!PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISNUMBER(array) || PyArray_NBYTES(array) > BYTES_WORTH_THE_GIL)
        return PyArray_NewCopy(array, NPY_CORDER);
    Py_INCREF((PyObject *)PyArray_DESCR(array));
    PyObject *copy = PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(array), PyArray_NDIM(array), PyArray_DIMS(array),
                                          NULL, NULL, 0, NULL);
    if (copy) memcpy(PyArray_DATA((PyArrayObject *)copy), PyArray_DATA(array), (size_t)PyArray_NBYTES(array));
    return copy;
}

/* These two change a shallow copy, which no other code can reach. */
static PyObject *copy_dict(PyObject *copy_other, PyObject *dict) {
    PyObject *copy = PyDict_Copy(dict), *key, *part;
    for (Py_ssize_t position = 0; copy && PyDict_Next(copy, &position, &key, &part);) {
        PyObject *own = copy_of(copy_other, part);
        if (!own || (own != part && PyDict_SetItem(copy, key, own) < 0)) Py_CLEAR(copy);
        Py_XDECREF(own);
    }
    return copy;
}

static PyObject *copy_sequence(PyObject *copy_other, PyObject *sequence) {
    PyObject *list = PySequence_List(sequence);
    for (Py_ssize_t at = 0; list && at < Py_SIZE(list); at++) {
        PyObject *own = copy_of(copy_other, PyList_GetItem(list, at));
        if (!own || PyList_SetItem(list, at, own) < 0) Py_CLEAR(list);
    }
    if (!list || PyList_CheckExact(sequence)) return list;
    PyObject *tuple = PyList_AsTuple(list);
    Py_DECREF(list);
    return tuple;
}

static PyObject *copy_of(PyObject *copy_other, PyObject *value) {
    if (PyArray_CheckExact(value)) return copy_array((PyArrayObject *)value);
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value)) return Py_NewRef(value);
    bool is_dict = PyDict_CheckExact(value);
    if (is_dict || PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
        if (Py_EnterRecursiveCall(" while copying a value")) return NULL;
        PyObject *copy = (is_dict ? copy_dict : copy_sequence)(copy_other, value);
        Py_LeaveRecursiveCall();
        return copy;
    }
    if (PyArray_IsScalar(value, Number) || PyArray_IsScalar(value, Bool)) return Py_NewRef(value);
    return PyObject_CallFunctionObjArgs(copy_other, value, NULL);
}

PyObject *new_copier(PyObject *Py_UNUSED(module), PyObject *copy_other) {
    static PyMethodDef copy = {"copy", copy_of, METH_O, NULL};
    return PyCFunction_NewEx(&copy, copy_other, NULL);
}
