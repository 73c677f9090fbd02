#include "ring/checksum.h"

#include "ring/chunks.h"

static const u64 PRIME[] = {0x9e3779b185ebca87, 0xc2b2ae3d27d4eb4f, 0x165667b19e3779f9, 0x85ebca77c2b2ae63,
                            0x27d4eb2f165667c5};

static inline u64 rotated(u64 word, int bits) { return word << bits | word >> (64 - bits); }

static inline u64 number_at(const char *place, size_t size) {
    u64 number = 0;
    return memcpy(&number, place, size), number;
}

static inline u64 stirred(u64 lane, u64 word) { return rotated(lane + word * PRIME[1], 31) * PRIME[0]; }

static u64 sum_stripes(const char *from, size_t stripes, u64 seed) {
    u64 lanes[] = {seed + PRIME[0] + PRIME[1], seed + PRIME[1], seed, seed - PRIME[0]};
    for (; stripes--; from += sizeof lanes)
        for (int lane = 0; lane < 4; lane++) {
            lanes[lane] = stirred(lanes[lane], number_at(from + 8 * lane, 8));
            __asm__("" : "+r"(lanes[lane])); /* vectors multiply so wide more slowly */
        }
    u64 sum = rotated(lanes[0], 1) + rotated(lanes[1], 7) + rotated(lanes[2], 12) + rotated(lanes[3], 18);
    for (int lane = 0; lane < 4; lane++) sum = (sum ^ stirred(0, lanes[lane])) * PRIME[0] + PRIME[3];
    return sum;
}

u64 checksum_of(const void *bytes, size_t size, u64 seed) {
    const char *from = bytes;
    size_t at = size - size % 32;
    u64 sum = (at ? sum_stripes(from, size / 32, seed) : seed + PRIME[4]) + size;
    for (; at + 8 <= size; at += 8) sum = rotated(sum ^ stirred(0, number_at(from + at, 8)), 27) * PRIME[0] + PRIME[3];
    if (at + 4 <= size) sum = rotated(sum ^ number_at(from + at, 4) * PRIME[0], 23) * PRIME[1] + PRIME[2], at += 4;
    for (; at < size; at++) sum = rotated(sum ^ number_at(from + at, 1) * PRIME[4], 11) * PRIME[0];
    sum = (sum ^ sum >> 33) * PRIME[1];
    sum = (sum ^ sum >> 29) * PRIME[2];
    return sum ^ sum >> 32;
}

/* One that wraps around is summed in its two parts. */
static u64 sum_place(const Ring *ring, Packed place, u64 sum) {
    if (!place.length || place.first >= ring->arena_size) return sum;
    size_t part = before_the_end(ring, place), rest = MIN(place.length - part, ring->arena_size);
    sum = checksum_of(ring->arena + place.first, part, sum);
    return rest ? checksum_of(ring->arena, rest, sum) : sum;
}

u64 row_checksum(const Ring *ring, Row *row, u64 id) {
    /* Relaxed: the caller has the slot, or checks its stamp afterwards. */
    u64 header[4] = {LOAD(row->writer, relaxed) | (u64)LOAD(row->stream, relaxed) << 32};
    if (ring->episodic) {
        header[1] = LOAD(links_of(row)->previous, relaxed);
        header[2] = LOAD(links_of(row)->episode, relaxed);
        header[3] = LOAD(links_of(row)->step, relaxed);
    }
    u64 sum = checksum_of(header, sizeof header, id);
    sum = checksum_of((char *)row + ring->header_size, ring->checksum_offset - ring->header_size, sum);
    for (int index = 0; index < ring->column_count; index++) {
        const Column *column = &ring->columns[index];
        if (column->apart) sum = checksum_of(value_in(row, column), column->size, sum);
        if (is_in_arena(column)) sum = sum_place(ring, place_in(row, column), sum);
    }
    return sum;
}
