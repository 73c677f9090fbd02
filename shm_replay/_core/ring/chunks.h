/* Compressed values live in a second ring, each in a run of consecutive chunks that are claimed, published
 * and verified as rows are. A chunk names its row, and whoever reuses the chunk evicts that row. */
#pragma once

#include "ring/handle.h"

/* LZ4's worst case for `size` bytes. */
static inline size_t packed_room(size_t size) { return size + size / 255 + 16; }

/* Stores `place->length` bytes for the row that will be `id`, and sets `place->first`. False if it met a
 * chunk that it could not take. */
bool chunks_write(Handle *handle, u64 id, const char *bytes, Packed *place);
/* Call after publishing the row: false if a chunk was reused too early for its taker to evict the row. */
bool chunks_intact(const Ring *ring, Packed place);
/* Copies the bytes as they are stored. False if any was overwritten. */
bool chunks_copy(const Ring *ring, Packed place, char *to);
/* Copies and verifies the bytes into `scratch`, which has packed_room(size), and only then unpacks them. */
bool chunks_read(const Ring *ring, Packed place, char *scratch, char *value, size_t size);
