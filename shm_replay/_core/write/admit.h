/* Whether a call's rows may be stored, which is settled before any of them is. */
#pragma once

#include "write/write.h"

/* What a call needs under back-pressure, in rows. */
typedef struct {
    u64 rows;   /* its steps and tails */
    u64 spare;  /* to cut the episodes that it leaves open */
    u64 pinned; /* the newest steps of open episodes, which cannot be taken before it */
} Need;

/* OK, GAP, NEVER_FITS, or the verdict of the rate limit. Under back-pressure it fills in `need`. */
Status admit(const Writer *writer, const Rows *rows, Gap *gap, Need *need);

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
