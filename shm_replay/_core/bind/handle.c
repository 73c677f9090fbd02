/* What writers and readers have in common: one call at a time, forks, closing, errors and waiting. */
#include "bind/common.h"

enum { LOOK_EVERY_MILLISECONDS = 250 };

PyObject *handle_fail(HandleObject *self, Status status, size_t row, int column) {
    if (status == NO_MEMORY) return PyErr_NoMemory();
    Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_fail", "inii", status, (Py_ssize_t)row, column, errno));
    if (!PyErr_Occurred()) PyErr_Format(PyExc_SystemError, "status %d", status);
    return NULL;
}

/* Called without the mutex. The GIL keeps a close out; after a fork the seat is the parent's. */
static bool has_seat(const HandleObject *self) { return self->ring && self->seated && self->fork_count == fork_count; }

void handle_end_wait(HandleObject *self, PyObject *waiter) {
    if (has_seat(self)) {
        show(self->handle, WAITS_FOR, 0);
        show(self->handle, WAITING_SINCE, 0);
    }
    Py_DECREF(waiter);
}

bool handle_wait(HandleObject *self, Status status, Lack lack, PyObject *timeout, PyObject *filter, PyObject **waiter) {
    if (status == AGAIN) return PyErr_CheckSignals() == 0;
    if (!is_wait(status)) return handle_fail(self, status, 0, 0);
    if (!*waiter &&
        !(*waiter = PyObject_CallMethod((PyObject *)self, "_waiter", filter ? "(OO)" : "(O)", timeout, filter)))
        return false;
    if (has_seat(self)) {
        show(self->handle, WAITS_FOR, status);
        if (!gauge_of(self->handle->seat, WAITING_SINCE)) show(self->handle, WAITING_SINCE, milliseconds());
    }
    PyObject *result = PyObject_CallFunction(*waiter, "iiK", status, lack.counted, (unsigned long long)lack.amount);
    Py_XDECREF(result);
    return result;
}

/* In a forked child the seat is the parent's, and the mutex may be held by a thread that is not here. */
static inline void notice_fork(HandleObject *self) {
    if (self->fork_count == fork_count) return;
    pthread_mutex_init(&self->mutex, NULL);
    self->fork_count = fork_count;
    self->seated = false;
}

static inline bool take_mutex(HandleObject *self) {
    notice_fork(self);
    for (int busy = pthread_mutex_trylock(&self->mutex); busy;) {
        WITHOUT_GIL_IF(true, busy = !mutex_lock_within(&self->mutex, 20000));
        if (busy && PyErr_CheckSignals() < 0) return false;
    }
    return true;
}

static bool enter(HandleObject *self, bool forked) {
    if (!take_mutex(self)) return false;
    /* Relaxed: the flag orders nothing. */
    Status status = !self->ring || LOAD(self->ring->ring.control->closed, relaxed) ? CLOSED : OK;
    if (status == OK && !self->seated) {
        WITHOUT_GIL_IF(true, status = self->open_seat(self, forked));
        self->seated = status == OK;
    }
    if (status == OK && !call_begin(self->handle)) status = CLOSED;
    if (status == OK) return true;
    handle_exit(self);
    return handle_fail(self, status, 0, 0);
}

/* False if Python has raised. It will then be asked again at the next call. The GIL guards all this. */
static bool look_for_manager(HandleObject *self, u64 now) {
    if (self->ring && !is_present(self->ring->ring.fd, MANAGER_BYTE)) {
        PyObject *result = PyObject_CallMethod((PyObject *)self, "_miss_manager", NULL);
        if (!result) return false;
        Py_DECREF(result);
    }
    return self->next_look = now + LOOK_EVERY_MILLISECONDS, true;
}

bool handle_enter(HandleObject *self) {
    u64 now = milliseconds();
    return (now < self->next_look || look_for_manager(self, now)) && enter(self, true);
}

int handle_init(HandleObject *self, RingObject *ring) {
    if (!check_mapped(ring, true)) return -1;
    self->ring = (RingObject *)Py_NewRef((PyObject *)ring);
    self->fork_count = fork_count;
    pthread_mutex_init(&self->mutex, NULL);
    if (!enter(self, false)) return -1;
    handle_exit(self);
    return 0;
}

void handle_discard(HandleObject *self) {
    if (!self->ring) return;
    notice_fork(self);
    self->close_seat(self);
    self->seated = false;
    Py_CLEAR(self->ring);
}

PyObject *handle_close_method(HandleObject *self, PyObject *Py_UNUSED(unused)) {
    if (!take_mutex(self)) return NULL;
    handle_discard(self);
    handle_exit(self);
    Py_RETURN_NONE;
}

PyObject *handle_is_closed(HandleObject *self, void *Py_UNUSED(unused)) { return PyBool_FromLong(!self->ring); }
