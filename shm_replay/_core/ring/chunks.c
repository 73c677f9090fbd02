#include "ring/chunks.h"

static size_t before_the_end(const Ring *ring, Packed place) {
    return MIN(place.length, ring->arena_size - place.first);
}

u64 arena_write(const Ring *ring, Packed place, const char *from) {
    size_t part = before_the_end(ring, place);
    if (part) memcpy(ring->arena + place.first, from, part);
    if (part < place.length) memcpy(ring->arena, from + part, place.length - part);
    return place.first + part < ring->arena_size ? place.first + part : place.length - part;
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
    return still_holds(row, id) && ring->decompress(scratch, value, (int)place.length, size) == size;
}
