/* Checksums, for a ring in a folder. Pages reach the disk in any order, so after a power cut a good stamp can cover a
 * value that is not its own. */
#pragma once

#include "ring/ring.h"

/* XXH64. */
u64 checksum_of(const void *bytes, size_t size, u64 seed);

/* Of all that never changes in a row, as it is stored: the arrays that it was written from may have changed since. */
u64 row_checksum(const Ring *ring, Row *row, u64 id);

static inline Word *checksum_in(const Ring *ring, Row *row) { return (Word *)((char *)row + ring->checksum_offset); }

/* Relaxed: the caller has seen the stamp. A no is only right if the row still holds afterwards. */
static inline bool agrees_with_checksum(const Ring *ring, Row *row, u64 id) {
    return row_checksum(ring, row, id) == LOAD(*checksum_in(ring, row), relaxed);
}
