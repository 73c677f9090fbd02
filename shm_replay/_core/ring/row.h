/* A row, as it lies in its slot. */
#pragma once

#include "ring/base.h"

/* A stamp is 0 (empty), the id of the row in the slot, BUSY with the number of the handle writing it, or REMOVED or
 * EMPTIED with the id of the row that was there. */
#define BUSY ((u64)1 << 63)
#define COUNTED ((u64)1 << 62) /* see slot.h */
#define ODD ((u64)1 << 62)     /* see removals.h */
#define EMPTIED ((u64)1 << 62) /* for its bytes; without either of the flags beside it */
#define REMOVED ((u64)1 << 61)
#define VALUE_BITS (((u64)1 << 61) - 1)

/* The head of every row. Links (if episodic), one priority word per tree, one mark per consumer and the fields
 * follow.
 * Words that change after publishing hold the row's tag in their upper half, and change by compare-and-swap. */
typedef struct {
    Word stamp;
    Word hits;
    _Atomic u32 writer, stream;
} Row;

#define TAKEN ((u64)1 << 31)     /* see marks.h */
#define INHERITED ((u64)1 << 31) /* in a priority word, in the place of the float's sign; see index/index.h */

/* Links.next holds these flags, and the successor's id, the writer's number (if OPEN) or 0 (the stream's end). */
#define OPEN ((u64)1 << 63)
#define LAST ((u64)1 << 62) /* the episode ends with this step */
#define CUT ((u64)1 << 61)  /* ... and it was not the environment that ended it */
/* Links.step holds these flags, and the step's index in its episode. */
#define TAIL ((u64)1 << 63) /* no step: it only holds an episode's last next_* values */
#define TERMINAL ((u64)1 << 62)

typedef struct {
    Word next, previous, episode, step;
} Links;

static inline u64 tagged(u32 tag, u32 value) { return (u64)tag << 32 | value; }
static inline bool is_id(u64 stamp) { return stamp - 1 < VALUE_BITS; }
static inline bool is_removed(u64 stamp) { return (stamp & (BUSY | REMOVED)) == REMOVED; }
/* The row that last came to a slot, whether or not it was removed since; 0 if the slot is empty or busy. */
static inline u64 last_id_in(u64 stamp) { return stamp & BUSY ? 0 : stamp & VALUE_BITS; }
static inline Links *links_of(Row *row) { return (Links *)(row + 1); }
static inline float priority_in(u64 word) { return float_of((u32)(word & (INHERITED - 1))); }

/* Begins a read. Pairs with the release store in slot_publish. */
static inline bool holds(Row *row, u64 id) { return is_id(id) && LOAD(row->stamp, acquire) == id; }

/* Ends a read: true if all that was read since `holds` is of that row. Pairs with the fence in slot_take. */
static inline bool still_holds(Row *row, u64 id) {
    FENCE(acquire);
    return LOAD(row->stamp, relaxed) == id;
}

#define FIRST_STEP_ONLY UINT64_MAX /* a stride of which only an episode's first index is a multiple */

static inline bool is_on_stride(u64 step, u64 stride) {
    return !(step & TAIL) &&
           (stride == 1 || (stride == FIRST_STEP_ONLY ? step & VALUE_BITS : (step & VALUE_BITS) % stride) == 0);
}

/* A row's links, as they were at one time. */
typedef struct {
    u64 next, previous, episode, step;
} LinkValues;

/* False if the row is not, or no longer, `id`. */
static inline bool read_links(Row *row, u64 id, LinkValues *values) {
    if (!holds(row, id)) return false;
    Links *links = links_of(row);
    values->next = LOAD(links->next, acquire); /* pairs with stream_link */
    values->previous = LOAD(links->previous, relaxed);
    values->episode = LOAD(links->episode, relaxed);
    values->step = LOAD(links->step, relaxed);
    return still_holds(row, id);
}

/* 0 if there is none, or none yet. */
static inline u64 successor_in(u64 link) { return link & OPEN ? 0 : link & VALUE_BITS; }
