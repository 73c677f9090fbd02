/* Ring's methods that map its segment and its folder's files, and that say what lies where. */
#include "bind/common.h"

static bool map_area(RingObject *self, AreaName name, int fd, size_t offset, Access access) {
    Area *area = &self->ring.areas[name];
    if (!area->size) return true;
    if (!mapping_open(&self->mappings[name], fd, offset + area->size, access)) return false;
    area->base = self->mappings[name].memory + offset;
    return true;
}

typedef struct {
    int state, rows, values;
    Py_ssize_t state_offset;
    int keeps_changes_private; /* to the rows */
} Files;

static bool map_files(RingObject *self, const Files *files, Access access) {
    if (!map_area(self, STATE_FILE, files->state, (size_t)files->state_offset, access) ||
        !map_area(self, ROWS_FILE, files->rows, 0, files->keeps_changes_private ? TO_TRY : access) ||
        !map_area(self, VALUES_FILE, files->values, 0, TO_READ)) /* see write_parts */
        return false;
    if (self->ring.areas[VALUES_FILE].size) mapping_expect_random(&self->mappings[VALUES_FILE]); /* see asking.h */
    self->ring.values_fd = self->mappings[VALUES_FILE].fd;
    return true;
}

PyObject *ring_map(RingObject *self, PyObject *args) {
    Ring *ring = &self->ring;
    int fd, writable;
    Py_ssize_t offset;
    const char *semaphore;
    Files files = {.state = -1};
    if (!PyArg_ParseTuple(args, "inpz|(iiinp)", &fd, &offset, &writable, &semaphore, &files.state, &files.rows,
                          &files.values, &files.state_offset, &files.keeps_changes_private))
        return NULL;
    if (self->mappings[SEGMENT].memory || (offset | files.state_offset) < 0 || (offset | files.state_offset) % 128 ||
        ring->on_disk != (files.state >= 0))
        return PyErr_Format(PyExc_ValueError, "the ring cannot be mapped like this");
    if (semaphore && !ring->semaphore && !(ring->semaphore = semaphore_open(semaphore)))
        return PyErr_SetFromErrnoWithFilename(PyExc_OSError, semaphore);
    Access access = writable ? TO_WRITE : TO_READ;
    if (!map_area(self, SEGMENT, fd, (size_t)offset, access) || (ring->on_disk && !map_files(self, &files, access))) {
        PyErr_SetFromErrno(PyExc_OSError);
        for (int area = 0; area < AREA_COUNT; area++) mapping_close(&self->mappings[area]);
        return NULL;
    }
    ring->fd = self->mappings[ring->on_disk ? STATE_FILE : SEGMENT].fd; /* seats and their locks go together */
    self->writable = writable;
    ring_lay_out(ring);
    Py_RETURN_NONE;
}

PyObject *ring_descriptors(RingObject *self, PyObject *Py_UNUSED(unused)) {
    if (!check_mapped(self, false)) return NULL;
    const Mapping *files = self->mappings + STATE_FILE;
    const char *format = files[2].memory ? "(iii)" : files[0].memory ? "(ii)" : "()";
    return Py_BuildValue(format, files[0].fd, files[1].fd, files[2].fd);
}

/* Where each part of the ring begins and ends in its file. */
PyObject *ring_regions(RingObject *self, PyObject *Py_UNUSED(unused)) {
    if (!check_mapped(self, false)) return NULL;
    const Ring *ring = &self->ring;
    const char *index_end = ring->on_disk ? ring->areas[SEGMENT].base + ring->areas[SEGMENT].size : ring->rows;
#define OFFSET(area, place) (const char *)(place) - self->mappings[ring->on_disk ? area : SEGMENT].memory
#define REGION(name, area, start, end) name, OFFSET(area, start), OFFSET(area, end)
    return Py_BuildValue("{s(nn)s(nn)s(nn)s(nn)s(nn)s(nn)s(nn)s(nn)}",
                         REGION("control", STATE_FILE, ring->control, ring->control + 1),
                         REGION("seats", STATE_FILE, ring->seats, ring->seats + MAX_SEATS),
                         REGION("evictions", SEGMENT, ring->evictions, ring->evictions + EVICTION_LOG),
                         REGION("index", SEGMENT, ring->evictions + EVICTION_LOG, index_end),
                         REGION("rows", ROWS_FILE, ring->rows, row_at(ring, ring->capacity)),
                         REGION("annotations", ROWS_FILE, ring->annotation_records, ring->owners),
                         REGION("owners", ROWS_FILE, ring->owners, ring->owners + ring->chunk_count),
                         REGION("arena", VALUES_FILE, ring->arena, ring->arena + ring->arena_size));
}
