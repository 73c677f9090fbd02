/* The words that a whole buffer shares. Those that different processes write often lie on lines of their own. */
#pragma once

#include "index/nodes.h"
#include "ring/bell.h"

/* See edits.h. */
enum { LOGGED_EDITS = 512, EDIT_KINDS = 14 };
typedef struct {
    alignas(128) Word begun; /* entries, ... */
    Word done;               /* ... and those of them whose edits are made */
    Word latest[EDIT_KINDS]; /* `begun`, as of the last edit of each kind */
    _Atomic u32 entries[LOGGED_EDITS];
} EditLog;

enum { MAX_CONSUMERS = 16 };

#define AFTER_CLEAR ((u64)1 << 63) /* in Control.offers, which then counts from there */

typedef struct {
    alignas(128) Word head;       /* the next ticket */
    Word offers, last_winner;     /* see write/reservoir.c */
    Word paced_added;             /* see pace.h */
    alignas(128) Word chunk_head; /* see write/budget.h */
    alignas(128) Word lock_owner;
    _Atomic u32 lock_wanted;
    u64 rebuilds;                                /* guarded by the lock; see index/index.c */
    Word changes[MAX_TREES];                     /* see Tree */
    alignas(128) _Atomic u32 highest[MAX_TREES]; /* float bits: the priority of a row that is given none */
    alignas(128) Word highest_since[MAX_TREES];  /* the head when that was last given, or lowered */
    alignas(128) Word origin;                    /* the ticket of the first slot that was used */
    Word first_ticket;                           /* the first that a writer got: above the origin if rows were loaded */
    Word seed;
    _Atomic u32 closed, seats_used;
    Word cleared_at;                          /* the head when the ring was last cleared, or 1 */
    Word evicted_id;                          /* the ring has wrapped if this is not below that */
    Word removed_before;                      /* what `removed` was then, ... */
    Word held_from;                           /* ... and the least `held_in` since */
    Word budget_needed;                       /* an estimate, once the budget has evicted before the capacity did */
    Word highest_loaded, strays, most_strays; /* see count_strays in recover/snapshot.c */
    alignas(128) Word serials;
    _Atomic u32 writers, streams;
    Word pinned;                                 /* of weights: a row that is being copied, and is not to be evicted */
    alignas(128) Word paced_used, asked_for;     /* see pace.h */
    Word takes, returns;                         /* how often rows were marked as taken, and how often given back */
    Word held_in;                                /* see write/room.h */
    _Atomic u32 leaves_rows;                     /* a taker's filter has passed a row by; only for messages */
    alignas(128) Word starved_at[MAX_CONSUMERS]; /* the head when each last found too little to take */
    alignas(128) Word removed;                   /* see removals.h */
    Word removing;
    Word most_steps; /* that a remover has found stored since the last clear; see has_enough */
    Bell bells[BELL_COUNT];
    EditLog edits;
} Control;

/* For a change that any waiting learner may care about. */
static inline void rouse_learners(Control *control) {
    bell_ring(&control->bells[ARRIVALS]);
    bell_ring(&control->bells[ENDINGS]);
}
