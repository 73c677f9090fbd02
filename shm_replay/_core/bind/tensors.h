/* Looking into PyTorch's tensors, without importing PyTorch or linking to it. None of these leaves an exception set. */
#pragma once

#include "bind/common.h"

/* Numbers in the memory of an array or a tensor. */
typedef struct {
    int type;
    const char *data;
    Shape shape;
    npy_intp strides[MAX_DIMS]; /* in bytes */
} Strided;

/* A Tensor or a Parameter. Another subclass may mean anything by its memory. */
bool is_tensor(PyObject *value);
/* False unless it has real numbers in the CPU's memory. May run Python code; what it gives holds until more is run. */
bool view_tensor(PyObject *tensor, Strided *view);
/* The tensor as an array, or null. That takes ten times as long, but it lasts, and serves any device and version. */
PyObject *tensor_as_array(PyObject *tensor);
