/* Values of any length. A gather copies their places as it would any field's values, and pads with empty ones. This
 * then copies the bytes, end to end, and changes each place to say where in that heap they are. */
#pragma once

#include "read/gather.h"

/* The bytes of one output. */
typedef struct {
    char *bytes;
    size_t size, room;
    size_t kept; /* its size after the last window that was verified */
} Heap;

typedef struct Heaps {
    Heap *each; /* per output */
    /* Gives a heap more room, and keeps what it holds. False if memory ran out. */
    bool (*grow)(struct Heaps *heaps, int output, size_t least, size_t likely);
    void *owner;
    bool has_failed;
} Heaps;

/* The places need not have been verified. */
void prefetch_values(const Gather *gather, const Place *place);
/* For a window that was verified after its gather, and must be again. Returns false if a place is damaged, or memory
 * ran out. Adds the bytes to `*copied`. */
bool unfold_window(const Gather *gather, Heaps *heaps, const Place *place, u64 *copied);
/* After that second look: keeps the window's bytes, or drops them. */
void heaps_settle(const Plan *plan, Heaps *heaps, bool keeps);
/* For a batch that starts again. */
void heaps_empty(const Plan *plan, Heaps *heaps);
