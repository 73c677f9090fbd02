/* Removing rows. To readers a removed row is an evicted one, and to writers its slot is free when its turn comes. */
#pragma once

#include "read/filter.h"
#include "ring/effort.h"
#include "ring/handle.h"

/* One call, and how far it has got. All that it is not given starts as zeros. */
typedef struct {
    const u64 *ids;
    size_t count, done;
    const Filter *filter; /* if not null, only the rows that pass it go */
    u64 removed;          /* steps */
} Removal;

Status remove_steps(Handle *handle, Removal *removal, Effort *effort);

/* All zeros at first. */
typedef struct {
    u64 head, settled; /* when it began */
    u64 ticket;
} Clearing;

/* Removes every row that was stored when it began, and has the ring start afresh from there. */
Status clear_ring(Handle *handle, Clearing *clearing, Effort *effort);
