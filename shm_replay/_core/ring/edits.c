#include "ring/edits.h"

#include "ring/handle.h"

/* An entry is a slot, or this flag with any slot of an aligned stretch. */
#define WHOLE_STRETCH ((u32)1 << 31)
enum { STRETCH = 64 };

static u64 stretch_of(u32 entry) { return (entry & ~WHOLE_STRETCH) / STRETCH; }

/* Returns how many, which is above LOGGED_EDITS if they do not fit. */
static size_t make_entries(const Ring *ring, const u64 *ids, size_t count, u32 *entries) {
    size_t made = 0;
    for (const u64 *id = ids; id < ids + count && made <= LOGGED_EDITS; id++) {
        if (!is_id(*id)) continue;
        u32 slot = (u32)slot_of(ring, *id);
        if (made && stretch_of(entries[made - 1]) == stretch_of(slot))
            entries[made - 1] |= WHOLE_STRETCH;
        else
            entries[made++] = slot;
    }
    return made;
}

void edits_begin(Ring *ring, u32 kinds, const u64 *ids, size_t count) {
    EditLog *log = &ring->control->edits;
    u32 entries[LOGGED_EDITS + 1];
    size_t made = ids ? make_entries(ring, ids, count, entries) : LOGGED_EDITS + 1;
    u64 first = LOAD(log->begun, relaxed);    /* the lock orders editors */
    STORE(log->begun, first + made, release); /* pairs with edits_end_for_the_dead */
    FENCE(release); /* pairs with the fence in edits_since: who sees an entry overwritten sees that it was */
    for (size_t at = 0; made <= LOGGED_EDITS && at < made; at++)
        STORE(log->entries[(first + at) % LOGGED_EDITS], entries[at], relaxed);
    for (; kinds; kinds &= kinds - 1) /* pairs with has_news, and is itself released by the edits */
        STORE(log->latest[__builtin_ctz(kinds)], first + made, release);
    FAULT_POINT("edit");
}

void edits_end(Ring *ring) {
    EditLog *log = &ring->control->edits;
    STORE(log->done, LOAD(log->begun, relaxed), release); /* pairs with edits_since */
    rouse_learners(ring->control);
}

void edits_end_for_the_dead(Ring *ring) {
    EditLog *log = &ring->control->edits;
    u64 done = LOAD(log->done, relaxed), owner = atomic_load(&ring->control->lock_owner); /* pairs with take_from */
    if (done == LOAD(log->begun, relaxed) || !owner || is_alive(ring, owner)) return;
    u64 begun = LOAD(log->begun, acquire); /* pairs with edits_begin: if it is a later owner's, we see that owner */
    if (LOAD(ring->control->lock_owner, relaxed) == owner) SWAP_IF(log->done, done, begun);
}

static bool has_news(EditLog *log, u64 heard, u32 kinds) {
    for (; kinds; kinds &= kinds - 1)
        if (LOAD(log->latest[__builtin_ctz(kinds)], acquire) > heard) return true; /* pairs with edits_begin */
    return false;
}

u64 edits_unheard(const Ring *ring, u64 heard, u32 kinds) {
    EditLog *log = &ring->control->edits;
    if (!has_news(log, heard, kinds)) return 0;
    u64 entries = LOAD(log->begun, relaxed) - heard;
    return entries > LOGGED_EDITS ? ring->capacity : entries;
}

bool edits_since(const Ring *ring, u64 *heard, u32 kinds, void visit(void *context, u64 slot), void *context) {
    EditLog *log = &ring->control->edits;
    u64 first = *heard;
    *heard = LOAD(log->done, acquire); /* pairs with edits_end */
    if (!has_news(log, first, kinds)) return true;
    u64 end = LOAD(log->begun, relaxed);
    if (!visit || end - first > LOGGED_EDITS) return false;
    for (u64 at = first; at != end; at++) {
        u32 entry = LOAD(log->entries[at % LOGGED_EDITS], relaxed);
        u64 slot = entry & WHOLE_STRETCH ? stretch_of(entry) * STRETCH : entry;
        for (u64 stop = MIN(slot + (entry & WHOLE_STRETCH ? STRETCH : 1), ring->capacity); slot < stop; slot++)
            visit(context, slot);
    }
    FENCE(acquire); /* pairs with the fence in edits_begin */
    return LOAD(log->begun, relaxed) - first <= LOGGED_EDITS;
}
