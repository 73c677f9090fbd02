/* Taking rows: each goes to one learner of each consumer, oldest first. A learner finds untaken windows and copies them
 * without the lock, and then marks them under it, all or none. The marks are in the rows, and not one shared cursor,
 * because a cursor could not tell a ticket whose writer is slow from one whose writer is dead.
 *
 * A window stands for its own steps: its anchor, and those of its steps that come before the next anchor. */
#pragma once

#include "read/filter.h"
#include "read/walk.h"
#include "ring/effort.h"
#include "ring/handle.h"

/* Private to a reader and one filter, so that a search costs only what is new. All zeros at first. */
typedef struct {
    u64 next;             /* the first ticket not looked at */
    LIST_OF(u64) pending; /* earlier tickets that have, or may yet have, a row to take; in order */
    size_t dropped;       /* so many of the list's first items are no longer in it */
    IdMap tips;           /* of the episodes whose steps are not among those, as they wait for its end */
    Outlines outlines;
    u64 returns; /* Control.returns when the search last began from the oldest row */
    u64 edits_heard, removals_heard;
} Taker;

/* One call's search for the oldest `wanted` untaken windows, or at least `least`. The rest is zeros at first. */
typedef struct {
    const Plan *plan;
    const Filter *filter; /* or null */
    u64 *ids;
    size_t wanted, least, found;
    u64 head, cursor; /* it looks at the tickets from the second up to the first */
} Finding;

void taker_close(Taker *taker);
/* ALL_TAKEN if there are too few. */
Status take_find(Handle *handle, Taker *taker, Finding *finding, Effort *effort);
/* Marks the windows, and says in `steps` how many each stood for, which is 0 if it was gone. Marks none, and sets
 * `*contested`, if another learner has taken one. */
Status take_mark(Handle *handle, const Window *window, const u64 *ids, size_t count, u64 *steps, bool *contested,
                 Effort *effort);
/* Makes the holds of a handle that acknowledges final. Returns how many of the windows it held. Needs no lock. */
size_t take_acknowledge(Handle *handle, const Window *window, const u64 *ids, size_t count);
/* Gives back windows that were marked and could not be delivered. */
void take_undo(Handle *handle, const Window *window, const u64 *ids, size_t count);
