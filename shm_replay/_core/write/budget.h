/* Dealing out a ring's arena. A writer moves the head of the chunks past those that it needs, with one swap however
 * many they are, and evicts the rows that own them before it writes a byte.
 *
 * From before that swap until its rows are published, it shows the chunks in its seat. Whoever comes round to them
 * meanwhile goes past them, unless their holder is dead. So no two writers ever have the same bytes in hand. */
#pragma once

#include "ring/chunks.h"
#include "ring/effort.h"
#include "ring/handle.h"

/* Private to a writer. Chunks are counted as tickets are, without ever starting again. */
typedef struct {
    u64 next, end;    /* the chunks in hand */
    u64 head, start;  /* what a search saw, and found */
    u64 clear_until;  /* no other writer can have the bytes of a chunk below this */
    bool found_short; /* it was the first to see the budget evict before the capacity */
} Lease;

/* Evicts whatever is in the way. False if other writers have so much in hand that there is no such stretch.
 * `ticket` is about that of the row to come, or 0 if the ring is being loaded. */
bool budget_take(Handle *handle, Lease *lease, u64 chunks, u64 ticket);

/* Under back-pressure, as reserve_room but in two steps: the first only looks. The second fails if anything changed. */
Status budget_find(Handle *handle, Lease *lease, u64 chunks, bool insists, Effort *effort);
bool budget_take_found(Handle *handle, Lease *lease, u64 chunks);

/* Lets another writer finish what is in our way. False once this has been tried for a tenth of a second. */
bool make_way(int tries);

static inline u64 next_byte_of(const Ring *ring, const Lease *lease) {
    return lease->next % ring->chunk_count * CHUNK_PAYLOAD;
}

/* Gives the next chunks in hand to a row, before it is published. */
void budget_give(const Ring *ring, Lease *lease, u64 chunks, u64 id);

/* After the rows are published. Pairs with past_other_writers: who sees this sees them, and who owns their chunks. */
static inline void budget_drop(Handle *handle) { STORE(handle->seat->chunks_from, 0, release); }
