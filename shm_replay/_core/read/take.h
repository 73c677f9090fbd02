/* Taking rows: each goes to one learner, oldest first. A learner finds untaken windows and copies them without
 * the lock, and then marks them under it, all or none. The marks are in the rows, and not one shared cursor,
 * because a cursor could not tell a ticket whose writer is slow from one whose writer is dead. */
#pragma once

#include "ring/handle.h"
#include "read/walk.h"

/* Private to a reader, so that a search costs only what is new. All zeros at first. */
typedef struct {
    u64 next;     /* the first ticket not looked at */
    u64 *pending; /* earlier tickets that have, or may yet have, a row to take; in order */
    size_t count, room;
    u64 returns; /* Control.returns when the search last began from the oldest row */
} Taker;

/* Finds the oldest `*count` untaken windows, or fewer, and says how many. NO_WINDOW if not `least`.
 * It passes over `head_start` tickets at the edge of eviction, for a reader that keeps losing rows there. */
Status take_find(Handle *handle, Taker *taker, const Window *window, u64 *ids, size_t *count, size_t least,
                 u64 head_start);
/* Marks the windows, and says in `won` which were still stored. Marks none, and sets `*contested`, if another
 * learner has taken one. */
Status take_mark(Handle *handle, const Window *window, const u64 *ids, size_t count, bool patient, bool *won,
                 bool *contested);
/* Gives back windows that were marked and could not be delivered. */
void take_undo(Handle *handle, const Window *window, const u64 *ids, size_t count);
