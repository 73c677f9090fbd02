/* Whether a call's rows may be stored, which is settled before any of them is. */
#pragma once

#include "write/write.h"

/* What a call needs under back-pressure. */
typedef struct {
    u64 rows;         /* its steps and tails */
    u64 spare;        /* to cut the episodes that it leaves open */
    u64 pinned;       /* the newest steps of open episodes, which cannot be taken before it */
    u64 chunks;       /* of the arena, for those steps and tails, ... */
    u64 spare_chunks; /* ... and for those cuts */
} Need;

/* OK, GAP, TOO_LONG, NEVER_FITS, NO_MEMORY, or the verdict of the rate limit. Under back-pressure it fills in `need`.
 */
Status admit(Writer *writer, const Rows *rows, Gap *gap, Need *need);
/* Counts a tail that holds what point_at_tail would point at. */
void need_tail(Writer *writer, Need *need, const Rows *rows, size_t at, const char *expected);

/* The first column in which row `at` is not what row `before` (or, if that is -1, `expected`) announced. */
int differing_column(const Ring *ring, const Rows *rows, size_t at, size_t before, const char *expected);

static inline bool ends_episode(const Ring *ring, const Rows *rows, size_t at) {
    return rows->values[ring->column_count - 2][at] || rows->values[ring->column_count - 1][at];
}

static inline u64 steps_in(const Rows *rows) {
    u64 steps = rows->count;
    for (size_t at = 0; rows->active && at < rows->count; at++) steps -= !rows->active[at];
    return steps;
}
