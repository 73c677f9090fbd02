/* A batch's values of any length: the memory that the pipeline copies them into, and what Python gets of it. */
#include "bind/common.h"

static size_t item_size_of(const BatchArrays *batch, int index) {
    return batch->plan->plan.outputs[index].column->item_size;
}

static PyObject *new_items(const BatchArrays *batch, int index, size_t bytes) {
    const OutputType *type = &batch->plan->types[index];
    Shape shape = {1 + type->item_shape.count, {(npy_intp)(bytes / item_size_of(batch, index))}};
    memcpy(shape.sizes + 1, type->item_shape.sizes, (size_t)type->item_shape.count * sizeof(npy_intp));
    return new_array(type->item_dtype, &shape);
}

static bool give_room(BatchArrays *batch, Heap *heap, int index, size_t bytes) {
    PyObject *array = new_items(batch, index, bytes);
    if (!array) return PyErr_Clear(), false; /* the pipeline reports it */
    char *to = PyArray_DATA((PyArrayObject *)array);
    heap->bytes = heap->size ? memcpy(to, heap->bytes, heap->size) : to;
    heap->room = (size_t)PyArray_NBYTES((PyArrayObject *)array);
    return PyList_SetItem(batch->heaps, index, array) == 0;
}

/* It may be called without the GIL, and runs no Python code. */
static bool grow_heap(Heaps *heaps, int index, size_t least, size_t likely) {
    PyGILState_STATE state = PyGILState_Ensure();
    Heap *heap = &heaps->each[index];
    bool has_grown = give_room(heaps->owner, heap, index, likely) || give_room(heaps->owner, heap, index, least);
    PyGILState_Release(state);
    return has_grown;
}

bool heaps_open(BatchArrays *batch, Filling *filling) {
    const PlanObject *plan = batch->plan;
    int count = plan->plan.output_count;
    filling->heaps = (Heaps){.each = calloc((size_t)count, sizeof(Heap)), .grow = grow_heap, .owner = batch};
    if (!(batch->heaps = PyList_New(count))) return false;
    /* Sizes that are alike from batch to batch can reuse memory. */
    bool is_alike = plan->last_size == filling->gather.size;
    for (int index = 0; filling->heaps.each && index < count; index++) {
        Heap *heap = &filling->heaps.each[index];
        if (plan->types[index].varying && !(is_alike && give_room(batch, heap, index, plan->types[index].last_room)) &&
            !give_room(batch, heap, index, 0))
            return PyErr_NoMemory();
    }
    return filling->heaps.each || PyErr_NoMemory();
}

void heaps_close(BatchArrays *batch, Filling *filling) {
    free(filling->heaps.each);
    Py_XDECREF(batch->heaps);
}

static PyObject *strings_of(Varying varying, const Heap *heap, PyArrayObject *places) {
    PyObject *array = PyArray_SimpleNew(PyArray_NDIM(places) - 1, PyArray_DIMS(places), NPY_OBJECT);
    const Packed *place = PyArray_DATA(places);
    for (npy_intp at = 0; array && at < PyArray_SIZE(places) / 2; at++, place++) {
        const char *from = heap->bytes + place->first;
        Py_ssize_t length = (Py_ssize_t)place->length;
        PyObject *string =
            varying == TEXT ? PyUnicode_DecodeUTF8(from, length, "replace") : PyBytes_FromStringAndSize(from, length);
        if (!(((PyObject **)PyArray_DATA((PyArrayObject *)array))[at] = string)) Py_CLEAR(array);
    }
    return array;
}

/* The heap has them row by row, which is not the order of a time-major batch. */
static PyObject *values_in_order(const BatchArrays *batch, int index, const Heap *heap, PyArrayObject *places) {
    PyObject *values = new_items(batch, index, heap->size);
    char *to = values ? PyArray_DATA((PyArrayObject *)values) : NULL;
    for (const Packed *place = PyArray_DATA(places), *end = place + PyArray_SIZE(places) / 2; to && place < end;
         place++)
        to = mempcpy(to, heap->bytes + place->first, place->length);
    return values;
}

static PyObject *values_and_lengths(const BatchArrays *batch, int index, const Heap *heap, PyArrayObject *places) {
    PyObject *lengths = PyArray_SimpleNew(PyArray_NDIM(places) - 1, PyArray_DIMS(places), NPY_INT64);
    if (!lengths) return NULL;
    const Packed *place = PyArray_DATA(places);
    size_t item_size = item_size_of(batch, index), end = 0;
    bool is_in_order = true;
    for (npy_intp at = 0; at < PyArray_SIZE(places) / 2; at++, end += place++->length) {
        ((u64 *)PyArray_DATA((PyArrayObject *)lengths))[at] = place->length / item_size;
        is_in_order &= place->first == end;
    }
    PyObject *values = is_in_order ? shortened(PyList_GetItem(batch->heaps, index), 0, heap->size / item_size)
                                   : values_in_order(batch, index, heap, places);
    PyObject *pair = values ? PyTuple_Pack(2, values, lengths) : NULL;
    Py_XDECREF(values);
    Py_DECREF(lengths);
    return pair;
}

bool heaps_deliver(BatchArrays *batch, Filling *filling) {
    PlanObject *plan = batch->plan;
    plan->last_heaped = 0;
    for (int index = 0; index < plan->plan.output_count; index++) {
        OutputType *type = &plan->types[index];
        if (!type->varying) continue;
        const Heap *heap = &filling->heaps.each[index];
        PyArrayObject *places = (PyArrayObject *)PyList_GetItem(batch->list, index);
        PyObject *value = type->varying == ARRAYS ? values_and_lengths(batch, index, heap, places)
                                                  : strings_of(type->varying, heap, places);
        if (!value || PyList_SetItem(batch->list, index, value) < 0) return false;
        if (heap->size > type->last_room || heap->size < type->last_room / 2)
            type->last_room = heap->size + heap->size / 4;
        plan->last_heaped += heap->size;
    }
    return true;
}
