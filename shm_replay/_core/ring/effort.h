/* Long work goes in pieces. A function that takes an Effort returns AGAIN once that is spent, holding no lock, and
 * goes on from there at the next call. Between the two, its caller can give up the GIL and answer Ctrl-C. */
#pragma once

#include "os/clock.h"
#include "ring/bell.h"

/* A unit of work is about a cache miss: a look at a row, or copying BYTES_A_UNIT. */
enum { BYTES_A_UNIT = 128, QUICK_WORK = 8192, PIECE_MILLISECONDS = 20 };

typedef struct {
    bool may_take_long; /* else it is spent after QUICK_WORK, and nobody may sleep */
    u64 work, ends_at;
    Lack lack; /* set by a try that has to wait */
} Effort;

/* Adds `work` to what was done. */
static inline bool is_spent(Effort *effort, u64 work) {
    if ((effort->work += work) < QUICK_WORK) return false;
    if (!effort->may_take_long) return true;
    if (!effort->ends_at) effort->ends_at = milliseconds() + PIECE_MILLISECONDS;
    if (milliseconds() >= effort->ends_at) return true;
    effort->work = 0;
    return false;
}

#define ENDLESS_EFFORT (&(Effort){.may_take_long = true, .ends_at = UINT64_MAX})
