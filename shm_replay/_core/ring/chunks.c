#include "ring/chunks.h"

#include "os/disk.h"

static bool put_bytes(const Ring *ring, size_t first, const char *from, size_t size) {
    if (!size) return true;
    if (!ring->on_disk) return memcpy(ring->arena + first, from, size);
    size_t offset = (size_t)(ring->arena - ring->areas[VALUES_FILE].base) + first;
    return write_parts(ring->values_fd, &(struct iovec){(void *)from, size}, 1, offset);
}

bool arena_write(const Ring *ring, Packed place, const char *from) {
    size_t part = before_the_end(ring, place);
    return put_bytes(ring, place.first, from, part) && put_bytes(ring, 0, from + part, place.length - part);
}

void arena_copy(const Ring *ring, Packed place, char *to) {
    size_t part = before_the_end(ring, place);
    if (part) memcpy(to, ring->arena + place.first, part);
    if (part < place.length) memcpy(to + part, ring->arena, place.length - part);
}

bool arena_unpack(const Ring *ring, const Column *column, Row *row, u64 id, char *scratch, char *value) {
    Packed place = place_in(row, column);
    if (!is_place_of(ring, column, place)) return false;
    arena_copy(ring, place, scratch);
    int size = (int)column->size;
    return still_holds(row, id) &&
           column->codec->unpack(column->codec, scratch, value, (int)place.length, size) == size;
}
