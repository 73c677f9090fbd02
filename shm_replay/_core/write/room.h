/* Back-pressure: a writer waits rather than evict what no learner has taken. It finds room for a whole call
 * before it stores anything, by looking at the slots ahead and then moving the head past them with a swap. */
#pragma once

#include "ring/handle.h"

/* Whether back-pressure protects this row, which was seen to be published. */
bool is_awaited(const Ring *ring, Row *row);

/* Takes the tickets from `*first` to `*end`, among whose slots `rows` are free, if `spare` more are free beyond.
 * Otherwise NO_ROOM, which is worth waiting out, or NEVER_FITS, which is not. If it `insists`, it searches the whole
 * ring. */
Status reserve_room(Handle *handle, u64 rows, u64 spare, bool insists, u64 *first, u64 *end);
