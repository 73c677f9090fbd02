/* How writers tell the index which slots changed, without its lock: a bit per slot, and above those a bit
 * per word, so that finding the changes costs no more than there are of them.
 *
 * Every access is sequentially consistent. A marker goes up and a drainer comes down, so a marker that finds
 * an upper bit already set knows that the drainer who clears it will then see the lower one. */
#pragma once

#include "ring/ring.h"

/* Marks slots `first` to `first + count - 1`. Does nothing in a buffer without trees. */
void dirty_mark(Ring *ring, u64 first, u64 count);

typedef void DirtyVisitor(void *context, u64 first_slot, u64 bits);
/* Clears the marks and reports them, up to 64 slots a call. Needs the index lock. */
void dirty_drain(Ring *ring, DirtyVisitor *visit, void *context);
