/* The arena, which holds compressed values and those of any length. A row's lie end to end, and may wrap around.
 *
 * Nobody overwrites them while the row is stored, so a reader checks them by the row's stamp, as it does the row.
 * In a ring, the arena is dealt out in chunks, each of which names its row: see write/budget.h. In a reservoir, each
 * slot owns an equal share, which is written while the slot is busy. */
#pragma once

#include "ring/ring.h"

enum { CHUNK_PAYLOAD = 120, CHUNK_BYTES = CHUNK_PAYLOAD + sizeof(Word), MAX_VALUE_BYTES = 1 << 30 };

static inline bool has_arena(const Ring *ring) { return ring->has_packed || ring->has_varying; }
static inline u64 chunks_for(u64 bytes) { return (bytes + CHUNK_PAYLOAD - 1) / CHUNK_PAYLOAD; }
/* LZ4's worst case for `size` bytes. */
static inline size_t packed_room(size_t size) { return size + size / 255 + 16; }

/* Whether a column could have so long a value. */
static inline bool is_length_of(const Ring *ring, const Column *column, u64 length) {
    if (length > ring->most_row_bytes) return false;
    return column->packed ? length <= packed_room(column->size)
                          : length <= MAX_VALUE_BYTES && length % column->item_size == 0;
}

/* Only a damaged row says anything else. */
static inline bool is_place_of(const Ring *ring, const Column *column, Packed place) {
    return place.first < ring->arena_size && is_length_of(ring, column, place.length);
}

static inline Packed place_in(const void *row, const Column *column) {
    Packed place;
    memcpy(&place, (const char *)row + column->offset, sizeof place);
    return place;
}

static inline size_t before_the_end(const Ring *ring, Packed place) {
    return MIN(place.length, ring->arena_size - place.first);
}

/* Where the next value goes. */
static inline u64 place_after(const Ring *ring, Packed place) {
    u64 end = place.first + place.length;
    return end < ring->arena_size ? end : end - ring->arena_size;
}

static inline size_t pack_value(const Column *column, const char *from, char *to) {
    return (size_t)column->codec->pack(column->codec, from, to, (int)column->size, (int)packed_room(column->size));
}

/* False with errno if the disk refuses. */
bool arena_write(const Ring *ring, Packed place, const char *from);
/* For a place that is_place_of allows. The copy is only right if the row still holds afterwards. */
void arena_copy(const Ring *ring, Packed place, char *to);
/* Copies a compressed value into `scratch`, which has packed_room of its size, and unpacks it if the row still holds.
 */
bool arena_unpack(const Ring *ring, const Column *column, Row *row, u64 id, char *scratch, char *value);
