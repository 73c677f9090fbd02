/* What the Python bindings share. They convert the usual inputs themselves, and leave unusual ones, error
 * messages and waiting to methods of their Python subclasses. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_25_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL shm_replay_numpy
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <errno.h>

#include "os/mapping.h"
#include "read/draw.h"
#include "read/take.h"
#include "ring/handle.h"

enum { PRIORITY_OPTION = -1, ACTIVE_OPTION = -2 }; /* among the places of a writer's inputs */
enum { MAX_DIMS = 16, MAX_COLUMNS = 1 << 17, FEW_COLUMNS = 64 };
/* Copying less than this takes microseconds, and getting the GIL back can take milliseconds. */
enum { BYTES_WORTH_THE_GIL = 256 * 1024 };

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define WITHOUT_GIL_IF(condition, statement)                             \
    do {                                                                 \
        PyThreadState *saved = (condition) ? PyEval_SaveThread() : NULL; \
        statement;                                                       \
        int error = errno;                                               \
        if (saved) PyEval_RestoreThread(saved);                          \
        errno = error;                                                   \
    } while (0)

typedef struct {
    int count;
    npy_intp sizes[MAX_DIMS + 3];
} Shape;

typedef struct {
    PyObject_HEAD
    Ring ring;
    Mapping mappings[AREA_COUNT];
    bool writable;
    PyObject *codecs; /* a list of what its columns' codecs live in */
} RingObject;

typedef enum { FIXED, ARRAYS, TEXT, BYTES } Varying; /* what a value of any length is to Python */

typedef struct {
    PyArray_Descr *dtype;
    Shape shape; /* after the batch and time axes */
    char pad[16];
    Varying varying; /* then those are of its places, and these of one item */
    PyArray_Descr *item_dtype;
    Shape item_shape;
    size_t last_room; /* what its heap needed for the last batch */
} OutputType;

typedef struct {
    PyObject_HEAD
    RingObject *ring;
    Plan plan;
    OutputType *types;
    int threads;
    Workshop workshop;
    bool is_workshop_lent; /* guarded by the GIL */
    unsigned fork_count;
    size_t last_size, last_steps; /* of its last batch; the second is along the axis of the outputs AT_REST */
    size_t last_heaped;           /* its bytes in values of any length */
} PlanObject;

static inline bool is_long_batch(const PlanObject *plan, size_t rows) {
    return is_long_work(&plan->plan, rows) || plan->last_heaped > 4 * BYTES_WORTH_THE_GIL;
}

/* What a reader remembers of the rows through one filter, or through none. Guarded by that reader's mutex. */
typedef struct {
    Experience experience;
    Taker taker;
} Memory;

static inline void memory_close(Memory *memory) {
    sieve_close(&memory->experience.sieve);
    taker_close(&memory->taker);
}

typedef struct {
    PyObject_HEAD
    RingObject *ring;
    Filter filter;
    PyObject *text; /* for messages */
    Memory memory;  /* of the one reader that uses it */
    unsigned fork_count;
} FilterObject;

/* The start of a writer and of a reader. */
typedef struct HandleObject {
    PyObject_HEAD
    RingObject *ring;      /* null once closed */
    pthread_mutex_t mutex; /* serialises calls; no Python code runs and nobody waits long while it is held */
    unsigned fork_count;
    u64 next_look;  /* for the manager, in milliseconds */
    bool seated;    /* in this process */
    Handle *handle; /* the writer's or the reader's */
    Status (*open_seat)(struct HandleObject *self, bool forked);
    void (*close_seat)(struct HandleObject *self);
} HandleObject;

extern PyType_Spec ring_spec, plan_spec, filter_spec, form_spec, prepared_spec, writer_spec, reader_spec, presence_spec;
extern PyMethodDef snapshot_functions[], audit_functions[], removal_functions[], codec_functions[], folder_functions[];
extern PyTypeObject *ring_type, *plan_type, *filter_type, *form_type, *prepared_type;

/* module.c */
void free_object(PyObject *self);
bool check_mapped(const RingObject *ring, bool writable);

/* table.c */
bool add_table(PyObject *module);

/* ring.c */
/* Columns are numbered with the annotations after the fields. Null if there is none. */
const Column *column_at(const Ring *ring, unsigned index);

/* mapped.c */
PyObject *ring_map(RingObject *self, PyObject *args);
PyObject *ring_descriptors(RingObject *self, PyObject *unused);
PyObject *ring_regions(RingObject *self, PyObject *unused);

/* codec.c */
extern const Codec LZ4_CODEC;

/* images.c */
/* From (encode, decode, (height, width, channels)). It lives as long as `owners`, a list. Null with an exception set.
 */
const Codec *new_image_codec(PyObject *description, size_t size, PyObject *owners);

/* snapshot.c */
int parse_past(PyObject *tuple, void *past);
/* The ring is ours alone, so every call gets the first seat, to which the open links and the counts belong. */
bool open_first_seat(Handle *handle, RingObject *object);

/* filter.c */
/* Takes a Filter of this ring, or None for null. */
bool parse_filter(PyObject *given, const RingObject *ring, FilterObject **filter);
static inline const Filter *terms_of(const FilterObject *filter) { return filter ? &filter->filter : NULL; }
Memory *memory_in(FilterObject *filter);

/* handle.c */
int handle_init(HandleObject *self, RingObject *ring);
/* Takes the mutex, and after a fork a new seat. False with an exception set if the handle cannot be used. */
bool handle_enter(HandleObject *self);
static inline void handle_exit(HandleObject *self) {
    if (self->seated) call_end(self->handle);
    pthread_mutex_unlock(&self->mutex);
}
/* Has the subclass raise the error for `status`. Returns null. */
PyObject *handle_fail(HandleObject *self, Status status, size_t row, int column);
static inline bool is_wait(Status status) {
    return status == TOO_FEW || status == NO_WINDOW || status == LOCKED || status == TOO_EARLY || status == NO_ROOM ||
           status == ALL_TAKEN;
}
/* Sleeps until a try is worth it, or raises if the wait is over. `*waiter` starts as null and if set goes to
 * handle_end_wait. `filter` is the call's, or null. */
bool handle_wait(HandleObject *self, Status status, Lack lack, PyObject *timeout, PyObject *filter, PyObject **waiter);
void handle_end_wait(HandleObject *self, PyObject *waiter);
PyObject *handle_close_method(HandleObject *self, PyObject *unused);
PyObject *handle_is_closed(HandleObject *self, void *unused);
void handle_discard(HandleObject *self);

/* arrays.c */
bool parse_shape(PyObject *tuple, Shape *shape);
PyObject *shape_tuple(const Shape *shape);
/* An uninitialised array. Large ones reuse the memory of arrays that nobody refers to any more. */
PyObject *new_array(PyArray_Descr *dtype, const Shape *shape);
PyObject *new_vector(int type, size_t count);
void forget_spare_memory(void);
/* numpy.concatenate for a list of arrays fresh from a reader, in a fifth of the time and in recycled memory. */
PyObject *join_arrays(PyObject *module, PyObject *list);
bool has_shape(PyObject *array, const Shape *leading, const Shape *trailing);
/* The data of a C-contiguous array of exactly this type and of shape leading + trailing, or null. */
const char *exact_array(PyObject *value, int type, const Shape *leading, const Shape *trailing);
/* The data of a one-dimensional int64 array, or null. */
const u64 *exact_ids(PyObject *value, size_t *count);
/* Fills `to` from a float, or a float array of this shape. False for anything else, or a value out of range. */
bool read_priorities(PyObject *value, const Shape *shape, size_t count, double most, float *to);

/* copies.c */
PyObject *new_copier(PyObject *module, PyObject *copy_other);

/* batch.c */
typedef struct {
    PlanObject *plan;
    PyObject *list; /* an array for each output, then the ids and the weights */
    float *weights;
    char **data, *few[FEW_COLUMNS]; /* of each array; in the second if they fit */
    Workshop *workshop;             /* the plan's, or one of its own if another thread has that */
    PyObject *heaps;                /* null, or for each output the array that holds its heap */
} BatchArrays;
/* Makes the arrays and opens the filling. `out` is null, or a list of arrays for
 * the first outputs; if one does not fit, this returns false with no exception. */
bool batch_open(BatchArrays *batch, Filling *filling, PlanObject *plan, size_t rows, PyObject *out);
/* In a forked child, lets go of a workshop whose threads are not there, and which one of them may have been using. */
void plan_notice_fork(PlanObject *plan);
/* Closes the filling, and if it is done returns the list, with arrays that are no longer than what they hold. */
PyObject *batch_close(BatchArrays *batch, Filling *filling, bool is_done);
/* Contiguous, and a copy if a view would keep much memory for nothing. */
PyObject *shortened(PyObject *array, int axis, size_t length);

/* heaps.c: for a plan that has values of any length. Each returns false with an exception set. */
bool heaps_open(BatchArrays *batch, Filling *filling);
/* Puts in the place of each array of places an array of str or bytes, or a pair of values and lengths. */
bool heaps_deliver(BatchArrays *batch, Filling *filling);
void heaps_close(BatchArrays *batch, Filling *filling);
