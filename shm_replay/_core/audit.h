/* Checking a buffer's structure while it is in use: read-only, and without the lock. */
#pragma once

#include "ring.h"

/* debug/structure.py names these, in this order. */
typedef enum {
    BAD_STAMP,
    BAD_HEADER,
    BAD_LINK,
    BAD_PACKED,
    BAD_LEAF,
    BAD_SUM,
    BAD_MARK,
    UNJUDGED, /* looked wrong, but a write or the lock was never seen to end */
    FLAWS,
} Flaw;

typedef struct {
    u64 count[FLAWS], slot[FLAWS]; /* how many, and the first slot concerned */
} Audit;

/* Checks these slots, and the nodes and dirty words that begin among them. False if out of memory. */
bool audit_slots(const Ring *ring, u64 first, u64 end, Audit *audit);
/* Whether a live writer is in the middle of a call. */
bool is_being_written(const Ring *ring);
