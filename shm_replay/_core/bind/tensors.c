#include "bind/tensors.h"

#include "bind/casts.h"

/* What we use of DLPack 1's DLTensor and DLPackExchangeAPI: https://dmlc.github.io/dlpack/latest/c_api.html */
enum { DL_CPU = 1 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };
typedef struct {
    char *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;
typedef struct {
    uint32_t major, minor;
    void *unused[4];
    int (*describe)(void *tensor, DLTensor *description);
} DLExchange;

/* Set once the program has imported PyTorch and given us a tensor. Guarded by the GIL. */
static PyObject *tensor_type, *parameter_type, *is_negated;
static const DLExchange *exchange;

static void find_torch(void) {
    PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch.nn.parameter");
    PyObject *parameter = module ? PyObject_GetAttrString(module, "Parameter") : NULL;
    PyObject *tensor = parameter ? PyObject_GetAttrString(parameter, "__base__") : NULL;
    if (tensor && (is_negated = PyObject_GetAttrString(tensor, "is_neg"))) {
        PyObject *capsule = PyObject_GetAttrString(tensor, "__dlpack_c_exchange_api__");
        const DLExchange *found = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
        if (found && found->major == 1 && found->describe) exchange = found;
        tensor_type = Py_NewRef(tensor), parameter_type = Py_NewRef(parameter);
        Py_XDECREF(capsule);
    }
    PyErr_Clear();
    Py_XDECREF(tensor);
    Py_XDECREF(parameter);
}

bool is_tensor(PyObject *value) {
    if (!tensor_type) find_torch();
    return (PyObject *)Py_TYPE(value) == tensor_type || (PyObject *)Py_TYPE(value) == parameter_type;
}

static int type_of(const DLTensor *tensor) {
    static const struct {
        uint8_t code, type;
    } known[] = {{DL_FLOAT, NPY_FLOAT32}, {DL_INT, NPY_INT64},  {DL_BOOL, NPY_BOOL},   {DL_UINT, NPY_UINT8},
                 {DL_FLOAT, NPY_FLOAT64}, {DL_FLOAT, NPY_HALF}, {DL_BFLOAT, BFLOAT16}, {DL_INT, NPY_INT32},
                 {DL_INT, NPY_INT16},     {DL_INT, NPY_INT8},   {DL_UINT, NPY_UINT16}, {DL_UINT, NPY_UINT32},
                 {DL_UINT, NPY_UINT64}};
    for (size_t at = 0; tensor->lanes == 1 && at < sizeof known / sizeof *known; at++)
        if (tensor->code == known[at].code && tensor->bits == 8 * size_of_type(known[at].type)) return known[at].type;
    return NPY_NOTYPE;
}

bool view_tensor(PyObject *value, Strided *view) {
    if (!exchange) return false;
    /* DLPack does not tell of a negation that is still to be applied. */
    PyObject *negated = PyObject_CallFunctionObjArgs(is_negated, value, NULL);
    bool is_plain = negated == Py_False;
    Py_XDECREF(negated);
    DLTensor tensor;
    if (!is_plain || exchange->describe(value, &tensor)) return PyErr_Clear(), false;
    view->type = type_of(&tensor);
    if (tensor.device_type != DL_CPU || !tensor.data || !size_of_type(view->type) || tensor.ndim > MAX_DIMS ||
        (tensor.ndim && !tensor.strides))
        return false;
    view->data = tensor.data + tensor.byte_offset;
    view->shape.count = tensor.ndim;
    for (int axis = 0; axis < tensor.ndim; axis++) {
        view->shape.sizes[axis] = tensor.shape[axis];
        view->strides[axis] = tensor.strides[axis] * (tensor.bits / 8);
    }
    return true;
}

PyObject *tensor_as_array(PyObject *tensor) {
    PyObject *detached = PyObject_CallMethod(tensor, "detach", NULL);
    PyObject *here = detached ? PyObject_CallMethod(detached, "cpu", NULL) : NULL;
    PyObject *array = here ? PyObject_CallMethod(here, "numpy", NULL) : NULL;
    if (!array) PyErr_Clear();
    Py_XDECREF(here);
    Py_XDECREF(detached);
    if (array && !PyArray_CheckExact(array)) Py_CLEAR(array);
    return array;
}
