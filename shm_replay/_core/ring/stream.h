/* A stream is a list of rows, linked both ways by id. Only the forward link changes after publishing: while
 * it is OPEN it names the writer, who alone (or the heir of its seat) replaces it. */
#pragma once

#include "ring/handle.h"

/* If row `id` is stored and its link is still open under this seat, adds `flags` to it and points it at
 * `target`: the successor, OPEN with our number, or 0 for the stream's end. */
void stream_link(Handle *handle, u64 id, u64 flags, u64 target);

/* For the heir of a seat: links the row in `slot` to its predecessor, if the dead writer did not get to. */
void stream_finish_link(Handle *heir, u64 slot);
/* For the heirs of some seats: ends those of their open streams that end in the slots of these tickets. Each is cut
 * at the last step whose next values are stored. */
void stream_end_abandoned(Handle *heirs, size_t heir_count, u64 from, u64 to);
