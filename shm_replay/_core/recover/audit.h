/* Checking a buffer's structure while it is in use: read-only, and without the lock. */
#pragma once

#include "ring/ring.h"

#define FLAWS(X)                \
    X(BAD_STAMP, "stamp")       \
    X(BAD_HEADER, "header")     \
    X(BAD_LINK, "link")         \
    X(BAD_PACKED, "compressed") \
    X(BAD_CHECKSUM, "checksum") \
    X(BAD_LEAF, "tree_leaf")    \
    X(BAD_SUM, "tree_sum")      \
    X(BAD_MARK, "tree_mark")    \
    X(UNJUDGED, "unjudged") /* looked wrong, but a write or the lock was never seen to end */
typedef enum { FLAWS(AS_ENUMERATOR) FLAW_COUNT } Flaw;

typedef struct {
    u64 count[FLAW_COUNT], slot[FLAW_COUNT]; /* how many, and the first slot concerned */
} Audit;

/* Of a row that was seen to hold `id`. Only right if it still does. */
bool has_bad_header(const Ring *ring, Row *row, u64 id);
/* Checks these slots, and the nodes and dirty words that begin among them. False if out of memory. */
bool audit_slots(const Ring *ring, u64 first, u64 end, Audit *audit);
/* Whether a live writer is in the middle of a call. */
bool is_being_written(const Ring *ring);
