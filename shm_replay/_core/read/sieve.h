/* Rows that a window cannot draw get no updates, so they keep the default priority while the others are learnt down,
 * and come to hold nearly all the mass. A reader that finds itself rejecting most picks then draws through a sieve: a
 * bit for each slot, which hides it, and a tree of its own over what each leaf of the shared tree has left.
 *
 * A slot is hidden only while its row is sure to be rejected, so the odds stay exact. The sieve is private, so no other
 * reader is affected and a kill leaves nothing behind. It learns of new rows from the head, of new priorities from the
 * shared tree's log of changes, and of rows that may now pass its filter from the log of edits. */
#pragma once

#include "index/tree.h"
#include "read/filter.h"
#include "read/walk.h"
#include "ring/effort.h"
#include "ring/tickets.h"

/* Rows of one stream that are hidden until it has gone further. */
typedef struct {
    u64 first, tip;
    bool tip_is_last;
} EarlyRows;

/* Which rows a reader may draw. */
typedef struct {
    const Window *window;
    const Filter *filter; /* or null */
    u64 newest;           /* only so many of the last tickets, unless 0 */
} Eligible;

/* How many of the tickets before `head` that leaves. */
static inline u64 reach_of(const Ring *ring, u64 newest, u64 head) {
    return newest ? MIN(newest, ring_span(ring, head)) : ring_span(ring, head);
}

/* All zeros is a closed one. */
typedef struct {
    const Ring *ring;
    const Window *window;
    const Filter *filter;
    u64 newest, floor; /* the second is the oldest ticket that the first allowed when the pass began, or 0 */
    int tree;          /* -1: every row has a mass of 1 */
    bool reads_rows;   /* for their priorities, as it may not take the lock */
    float least;       /* of the masses that it read there */
    void *memory;
    uint16_t *shown; /* per leaf of the shared tree */
    Tree leaves;
    u64 unsettled, changes_seen, edits_heard; /* how far it has followed the tickets, and the logs */
    LIST_OF(u32) stale;                       /* leaves to weigh again */
    LIST_OF(u32) aside;                       /* slots that are hidden for this pass only */
    LIST_OF(EarlyRows) early;
    bool has_new_early, has_failed;
} Sieve;

bool sieve_open(Sieve *sieve, const Ring *ring, Eligible eligible, int tree, bool reads_rows);
void sieve_close(Sieve *sieve);
static inline bool is_open(const Sieve *sieve) { return sieve->memory; }
static inline bool is_shown(const Sieve *sieve, u32 slot) { return sieve->shown[slot / FAN] >> slot % FAN & 1; }

/* About what it would cost to bring it up to date, or to make it, in the units of Effort. */
u64 sieve_backlog(const Sieve *sieve, const Ring *ring, Eligible eligible, int tree);
/* Shows every slot that may have become drawable. Within a pass slots are only hidden, so a pass comes to an end. */
void sieve_begin_pass(Sieve *sieve);

/* With a tree, these three need the index lock, unless the sieve reads the rows. */
/* False if the effort was spent before the masses were up to date. */
bool sieve_weigh(Sieve *sieve, Effort *effort);
float sieve_mass(const Sieve *sieve);
void sieve_pick(Sieve *sieve, u64 *random, Pick *picks, size_t count);

/* For a pick that was rejected, with its walk if it came to one. Returns the work that this took. */
u64 sieve_reject(Sieve *sieve, u32 slot, const Walk *walk);
