/* The pipeline under every read. Somebody picks a group of anchors. This walks their windows together, gathers the
 * complete ones into the batch's next rows, and verifies them. One that fails is left out, and nothing starts over. */
#pragma once

#include "os/crew.h"
#include "read/asking.h"
#include "read/filter.h"
#include "read/unfold.h"
#include "ring/effort.h"

/* What lasts from one batch of a plan to the next, and serves one at a time. All zeros is one without threads. */
typedef struct {
    Outlines outlines;
    Crew crew;
    Asker asker;
} Workshop;

static inline void workshop_close(Workshop *workshop) {
    outlines_close(&workshop->outlines);
    crew_close(&workshop->crew);
}

/* A batch in the making. */
typedef struct Filling {
    Gather gather;
    Crew *crew;
    Asker *asker;
    const Filter *filter; /* null, unless its owner sets it */
    u64 *ids;
    u64 seed;                 /* of the goals, each of which depends only on this and its row's place */
    size_t filled;            /* rows */
    size_t steps, steps_room; /* along the axis of the outputs AT_REST */
    /* Gives those outputs more room, and keeps what they hold. False if memory ran out. */
    bool (*grow)(struct Filling *filling, size_t least, size_t likely);
    void *owner;
    Heaps heaps;         /* its owner's to set, if the plan has values of any length */
    size_t group;        /* how many anchors to bring at once, for their rows to stay in the cache */
    u64 copying, useful; /* in the units of Effort: all copying, and all work on the windows that were kept */
    u64 losses;          /* windows that went while they were copied, since one was last kept */
    Memo *memos;
    size_t memo_room;
    Walker walker;
} Filling;

/* The arrays are the caller's. It must be closed even if this fails, which it only does for want of memory. */
bool filling_open(Filling *filling, const Plan *plan, Workshop *workshop, char **arrays, u64 *ids, size_t size);
void filling_close(Filling *filling);
/* The anchors were seen in their rows and to pass the filter, and are no more than `group`, nor than the batch has room
 * for. Returns a bit for each that was kept. Unless the plan is plain, the walker's walks say why the others were not.
 */
u32 fill(Filling *filling, Row *const *rows, const u64 *ids, size_t count);
/* Goes on with the ids from `*done` to `count`. */
Status fill_given(Filling *filling, const u64 *ids, size_t count, size_t *done, Effort *effort);
/* Once all rows are there. */
void filling_finish(Filling *filling);

/* Whether it is sure to take longer than the GIL is worth. */
static inline bool is_long_work(const Plan *plan, size_t rows) {
    return plan->window.to_end || plan->largest_packed || plan->reads_values_file ||
           rows * plan->row_bytes > QUICK_WORK * BYTES_A_UNIT / 4;
}

static inline u64 work_of(const Filling *filling) { return filling->walker.hops + filling->copying; }
/* Work on outlines, since this was last asked.  */
static inline u64 outlining_of(const Filling *filling) {
    u64 hops = filling->walker.outlines->hops;
    return filling->walker.outlines->hops = 0, hops;
}
static inline bool has_filling_failed(const Filling *filling) {
    return has_walker_failed(&filling->walker) || filling->heaps.has_failed;
}
