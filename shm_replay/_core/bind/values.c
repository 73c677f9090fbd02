#include "bind/values.h"

#include "bind/casts.h"
#include "bind/tensors.h"

/* Up to here, copying a tensor's numbers is faster than asking for an array on them. */
enum { MOST_COPIED_BYTES = 64 * 1024 };

/* One value on its way into consecutive numbers of an input's type. */
typedef struct {
    const Input *input;
    const Shape *leading;
    int axes;  /* that it must have; for an input without any of its own, more of size 1 may follow */
    int rank;  /* how many it has, or -1 until its first number */
    char *to;  /* where the next number goes */
    u32 types; /* a bit for each that it holds */
    /* numpy gives a list one type first. That may round large integers, and change a NaN's bits. */
    bool suffers_promotion;
} Conversion;

static inline npy_intp size_along(const Conversion *conversion, int axis) {
    const Shape *leading = conversion->leading;
    if (axis < leading->count) return leading->sizes[axis];
    return axis < conversion->axes ? conversion->input->shape.sizes[axis - leading->count] : 1;
}

static inline bool has_rank(Conversion *conversion, int rank) {
    if (conversion->rank < 0 && (conversion->input->shape.count ? rank == conversion->axes : rank >= conversion->axes))
        conversion->rank = rank;
    return rank == conversion->rank;
}

static inline int plain_type(int type) {
    return type == NPY_LONGLONG ? NPY_INT64 : type == NPY_ULONGLONG ? NPY_UINT64 : type;
}

/* The type of a numpy scalar, or NPY_NOTYPE. */
static inline int scalar_type(PyObject *value) {
    static PyObject *classes[NPY_HALF + 1];
    static const uint8_t commonest_first[] = {
        NPY_FLOAT32, NPY_INT64,  NPY_BOOL,   NPY_FLOAT64, NPY_INT32,    NPY_UINT8,     NPY_INT8,      NPY_INT16,
        NPY_HALF,    NPY_UINT16, NPY_UINT32, NPY_UINT64,  NPY_LONGLONG, NPY_ULONGLONG, NPY_COMPLEX64, NPY_COMPLEX128};
    for (size_t at = 0; at < sizeof commonest_first; at++) {
        int type = commonest_first[at];
        if (!classes[type]) classes[type] = PyArray_TypeObjectFromType(type);
        if ((PyObject *)Py_TYPE(value) == classes[type]) return plain_type(type);
    }
    return NPY_NOTYPE;
}

/* Where a Python or numpy number has its bytes, which may be in `spare`, or null for anything else. */
static ALWAYS_INLINE const char *find_number(PyObject *value, int *type, char *spare) {
    if (PyFloat_CheckExact(value)) return *type = NPY_FLOAT64, PUT(double, spare, PyFloat_AsDouble(value));
    if (PyBool_Check(value)) return *type = NPY_BOOL, PUT(bool, spare, value == Py_True);
    if (PyLong_CheckExact(value)) {
        int overflow;
        *type = NPY_INT64, PUT(int64_t, spare, PyLong_AsLongLongAndOverflow(value, &overflow));
        return overflow ? NULL : spare;
    }
    if (PyComplex_CheckExact(value)) {
        PUT(double, spare + sizeof(double), PyComplex_ImagAsDouble(value));
        return *type = NPY_COMPLEX128, PUT(double, spare, PyComplex_RealAsDouble(value));
    }
    /* As in numpy/arrayscalars.h, a scalar's number follows its head. */
    return (*type = scalar_type(value)) == NPY_NOTYPE ? NULL : (const char *)value + sizeof(PyObject);
}

static __attribute__((noinline)) bool put_any_number(const Input *input, char *to, int type, const char *from) {
    return !store_number(input->type, to, load_number(type, from)) ||
           cast_numbers(input->type, to, type, from, 1, input->finite);
}

/* Python's numbers, in the fields that they usually go to, are spared two switches. */
static ALWAYS_INLINE bool put_number(const Input *input, char *to, int type, const char *from) {
#define PUTS(to_type, from_type) \
    (type == from_type && input->type == to_type && !store_number(to_type, to, load_number(from_type, from)))
    return PUTS(NPY_FLOAT32, NPY_FLOAT64) || PUTS(NPY_INT64, NPY_INT64) || PUTS(NPY_BOOL, NPY_BOOL) ||
           put_any_number(input, to, type, from);
}

static bool view_array(PyArrayObject *array, Strided *view) {
    view->type = plain_type(PyArray_TYPE(array));
    view->data = PyArray_DATA(array);
    view->shape.count = PyArray_NDIM(array);
    if (view->type > NPY_HALF || !size_of_type(view->type) || PyArray_ISBYTESWAPPED(array) ||
        view->shape.count > MAX_DIMS)
        return false;
    for (int axis = 0; axis < view->shape.count; axis++) {
        view->shape.sizes[axis] = PyArray_DIM(array, axis);
        view->strides[axis] = PyArray_STRIDE(array, axis);
    }
    return true;
}

/* Copies the pieces of `size` bytes that the axes from `axis` to before `end` lead to. Returns where it stopped. */
static char *gather(char *to, const char *from, const Strided *view, int axis, int end, size_t size) {
    const npy_intp count = view->shape.sizes[axis], stride = view->strides[axis];
#define COPY_PIECES(size) \
    for (npy_intp at = 0; at < count; at++) to = mempcpy(to, from + at * stride, size)
    switch (axis + 1 < end ? 0 : size) {
    case 0:
        for (npy_intp at = 0; at < count; at++) to = gather(to, from + at * stride, view, axis + 1, end, size);
        break;
    case 1: COPY_PIECES(1); break;
    case 2: COPY_PIECES(2); break;
    case 4: COPY_PIECES(4); break;
    case 8: COPY_PIECES(8); break;
    default: COPY_PIECES(size);
    }
    return to;
}

static bool cast_view(const Input *input, char *to, const Strided *view, size_t count) {
    size_t size = size_of_type(view->type), piece = size;
    int end = view->shape.count;
    for (; end && (view->strides[end - 1] == (npy_intp)piece || view->shape.sizes[end - 1] == 1); end--)
        piece *= (size_t)view->shape.sizes[end - 1];
    if (!end) return cast_numbers(input->type, to, view->type, view->data, count, input->finite);
    if (view->type == input->type)
        return gather(to, view->data, view, 0, end, piece), !input->finite || all_finite(input->type, to, count);
    char *gathered = malloc(count * size);
    if (gathered) gather(gathered, view->data, view, 0, end, piece);
    bool is_cast = gathered && cast_numbers(input->type, to, view->type, gathered, count, input->finite);
    free(gathered);
    return is_cast;
}

/* `lasts`: the view stays true while other threads run. */
static bool put_view(Conversion *conversion, const Strided *view, int axis, bool lasts) {
    size_t count = 1;
    for (int own = 0; own < view->shape.count; own++) {
        if (view->shape.sizes[own] != size_along(conversion, axis + own)) return false;
        count *= (size_t)view->shape.sizes[own];
    }
    if (!has_rank(conversion, axis + view->shape.count)) return false;
    size_t size = count * size_of_type(conversion->input->type);
    bool is_cast;
    if (lasts && size > BYTES_WORTH_THE_GIL)
        WITHOUT_GIL_IF(true, is_cast = cast_view(conversion->input, conversion->to, view, count));
    else
        is_cast = cast_view(conversion->input, conversion->to, view, count);
    conversion->to += size;
    conversion->types |= 1u << view->type;
    conversion->suffers_promotion = true;
    return is_cast;
}

static bool put_array(Conversion *conversion, PyObject *array, int axis) {
    Strided view;
    return view_array((PyArrayObject *)array, &view) && put_view(conversion, &view, axis, true);
}

static bool put_tensor(Conversion *conversion, PyObject *tensor, int axis) {
    Strided view;
    if (view_tensor(tensor, &view)) return put_view(conversion, &view, axis, false);
    PyObject *array = tensor_as_array(tensor);
    bool is_put = array && put_array(conversion, array, axis);
    Py_XDECREF(array);
    return is_put;
}

static ALWAYS_INLINE bool put_scalar(Conversion *conversion, int type, const char *from, int axis) {
    const Input *input = conversion->input;
    if (!has_rank(conversion, axis) || !put_number(input, conversion->to, type, from)) return false;
    Number number = load_number(type, from);
    conversion->to += size_of_type(input->type);
    conversion->types |= 1u << type;
    conversion->suffers_promotion |= !(fabs(ROUNDED(double, number)) + fabs(number.imaginary) < 0x1p53);
    return true;
}

static inline bool is_sequence(PyObject *value) { return PyList_CheckExact(value) || PyTuple_CheckExact(value); }

static bool put_sequence(Conversion *conversion, PyObject *sequence, int axis) {
    const bool is_list = PyList_CheckExact(sequence);
    const npy_intp count = size_along(conversion, axis);
    bool has_tensors = false;
    for (npy_intp at = 0; at < count; at++) {
        /* Each time, as other threads may have run during the last item. */
        if (Py_SIZE(sequence) != count || axis >= MAX_DIMS) return false;
        PyObject *item = is_list ? PyList_GetItem(sequence, at) : PyTuple_GetItem(sequence, at);
        int type;
        char spare[16];
        const char *number = has_tensors ? NULL : find_number(item, &type, spare);
        if (number) {
            if (!put_scalar(conversion, type, number, axis + 1)) return false;
            continue;
        }
        Py_INCREF(item);
        /* as_array detaches tensors only in a list that starts with one. */
        if (!axis && !at) has_tensors = !PyArray_CheckExact(item) && !is_sequence(item) && is_tensor(item);
        bool is_put = has_tensors                ? is_tensor(item) && put_tensor(conversion, item, axis + 1)
                      : PyArray_CheckExact(item) ? put_array(conversion, item, axis + 1)
                                                 : is_sequence(item) && put_sequence(conversion, item, axis + 1);
        Py_DECREF(item);
        if (!is_put) return false;
    }
    /* For integers, conform reads a list of floats again, and then does not detach. */
    const u32 floats = 1u << NPY_HALF | 1u << BFLOAT16 | 1u << NPY_FLOAT32 | 1u << NPY_FLOAT64;
    return !(has_tensors && conversion->types & floats && PyTypeNum_ISINTEGER(conversion->input->type));
}

/* Of all of the value's numbers once converted. 0 if there are none, or too many. */
static inline size_t size_of_value(const Input *input, const Shape *leading) {
    size_t size = size_of_type(input->type);
    for (int axis = 0; axis < input->shape.count; axis++) size *= (size_t)input->shape.sizes[axis];
    for (int axis = 0; axis < leading->count; axis++)
        if (__builtin_mul_overflow(size, leading->sizes[axis], &size) || size > PY_SSIZE_T_MAX) return 0;
    return size;
}

/* Returns how many axes the value has, or -1 if it is left to Python. */
static int convert_value(const Input *input, const Shape *leading, PyObject *value, char *to) {
    Conversion conversion = {input, leading, leading->count + input->shape.count, .rank = -1, .to = to};
    int type;
    char spare[16];
    const char *number;
    bool is_put;
    if (PyArray_CheckExact(value))
        is_put = put_array(&conversion, value, 0);
    else if (is_sequence(value))
        is_put = put_sequence(&conversion, value, 0) &&
                 !(conversion.suffers_promotion && conversion.types & (conversion.types - 1));
    else if ((number = find_number(value, &type, spare)))
        is_put = put_scalar(&conversion, type, number, 0);
    else
        is_put = is_tensor(value) && put_tensor(&conversion, value, 0);
    return is_put ? conversion.rank : -1;
}

char *find_room(Held *held, size_t size) {
    if (size <= sizeof held->small) return held->small;
    if (size <= MOST_COPIED_BYTES)
        return (held->owner = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size)) ? PyBytes_AsString(held->owner) : NULL;
    PyArray_Descr *bytes = PyArray_DescrFromType(NPY_UINT8); /* an array, as its memory is recycled */
    held->owner = new_array(bytes, &(Shape){1, {(npy_intp)size}});
    Py_DECREF((PyObject *)bytes);
    return held->owner ? PyArray_DATA((PyArrayObject *)held->owner) : NULL;
}

static __attribute__((noinline)) const char *read_converted(const Input *input, const Shape *leading, Held *held) {
    size_t size = size_of_value(input, leading);
    PyObject *value = held->given, *array;
    if (size > MOST_COPIED_BYTES && !PyArray_CheckExact(value) && is_tensor(value) &&
        (array = tensor_as_array(value))) {
        held->given = array;
        Py_DECREF(value);
        return read_value(input, leading, held);
    }
    char *to = size ? find_room(held, size) : NULL;
    if (!to) return PyErr_Clear(), NULL;
    return convert_value(input, leading, value, to) >= 0 ? to : NULL;
}

const char *read_value(const Input *input, const Shape *leading, Held *held) {
    PyObject *value = held->given;
    int type;
    char spare[16];
    const char *data;
    if (input->type >= NPY_USERDEF)
        return input->finite ? NULL : exact_array(value, input->type, leading, &input->shape);
    if (PyArray_CheckExact(value)) {
        PyArrayObject *array = (PyArrayObject *)value;
        if (plain_type(PyArray_TYPE(array)) == input->type &&
            (data = exact_array(value, input->type, leading, &input->shape)))
            return !input->finite || all_finite(input->type, data, (size_t)PyArray_SIZE(array)) ? data : NULL;
    } else if (!leading->count && !input->shape.count && (data = find_number(value, &type, spare))) {
        return put_number(input, held->small, type, data) ? held->small : NULL;
    }
    return read_converted(input, leading, held);
}

PyObject *read_reals(PyObject *value, const Shape *leading) {
    static const Input reals = {.type = NPY_FLOAT64, .finite = true};
    static const Shape no_axes;
    double one;
    int rank = convert_value(&reals, &no_axes, value, (char *)&one);
    if (rank == 0 || (rank > 0 && !leading->count)) return PyFloat_FromDouble(one) ?: (PyErr_Clear(), NULL);
    PyObject *array =
        size_of_value(&reals, leading) ? PyArray_SimpleNew(leading->count, leading->sizes, reals.type) : NULL;
    if (!array) return PyErr_Clear(), NULL;
    if (convert_value(&reals, leading, value, PyArray_DATA((PyArrayObject *)array)) < 0) Py_CLEAR(array);
    return array;
}

Py_ssize_t length_of(PyObject *value) {
    Strided view; /* a tensor's own __len__ is in Python */
    bool is_viewed = !PyArray_CheckExact(value) && !is_sequence(value) && is_tensor(value) && view_tensor(value, &view);
    return is_viewed && view.shape.count ? view.shape.sizes[0] : PyObject_Length(value);
}
