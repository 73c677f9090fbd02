/* The one walk along a stream's links. A group of windows goes one hop at a time, so that their cache misses overlap.
 */
#pragma once

#include "read/outline.h"

enum { GROUP = 32, FEW_STOPS = 8 };

/* A row met on the walk, and what its header said. */
typedef struct {
    Row *row;
    u64 id, link, step;
} Stop;

typedef enum {
    COMPLETE,
    NEVER,     /* it lacks rows that are gone, or that its episode does not have */
    EARLY,     /* it lacks only rows that are still to be written */
    UNWRITTEN, /* it lacks only an annotation, first at the stop `sought` */
    LOST,      /* something changed under us, which says nothing of the next try */
} Verdict;

typedef struct {
    Verdict verdict;
    Stop *stops; /* consecutive rows of the stream, tails included, so a step's next_* are in the stop after it */
    size_t count, room;
    size_t end, sought; /* the stops from the first of these on were added by walk_to_steps, which sets the second */
    Outline *outline;   /* if it knows of the episode's end from there, ... */
    u64 rest;           /* ... and so these steps from the anchor on */
    size_t first, anchor, last; /* the stops of the window's first step, its anchor and its last step */
    u64 padding, length;        /* the positions before the first step, and the steps from the anchor on */
    /* The stream's rows from the one to the other share a verdict of NEVER or EARLY. If it is EARLY, the second is the
     * stream's tip, and may have ended its episode already. */
    u64 alike_from, alike_to;
    u64 alike_before; /* so do this many steps before the first, as far as its episode has them */
    bool tip_is_last;
    bool is_broken; /* it met a row that is gone */
    bool may_skip;
    u64 version; /* of its anchor, when that passed a filter */

    enum { GOING_BACK, STACKING, STEPPING, AT_TAIL, AT_NEXT_EPISODE, GOING_TO_END, DONE } stage;
    u64 anchor_id, previous, episode; /* the last two are of the row last visited */
    Row *next_row;
    u64 next_id;
    Stop few[FEW_STOPS];
} Walk;

typedef struct {
    const Ring *ring;
    Outlines *outlines;
    IdMap tips; /* of episodes that were found unfinished, so that each is walked once, and not once a step */
    u64 hops;
    bool has_failed; /* memory ran out */
    size_t prepared;
    Walk walks[GROUP];
} Walker;

void walker_open(Walker *walker, const Ring *ring, Outlines *outlines);
void walker_close(Walker *walker);
/* Walks the windows of up to GROUP anchors, into the first so many of `walker->walks`. */
void walk_together(Walker *walker, const Window *window, Row *const *rows, const u64 *ids, size_t count);
/* For complete walks that go to their episode's end: finds its step with each of these indices, and the row after. */
void walk_to_steps(Walker *walker, Walk *const *walks, const u64 *steps, size_t count);
/* True if every row of the walk is still stored, and so all that was copied from them is right. */
bool walk_still_holds(const Walk *walk);

static inline Walk *walk_alone(Walker *walker, const Window *window, u64 id) {
    walk_together(walker, window, &(Row *){row_of(walker->ring, id)}, &id, 1);
    return walker->walks;
}

static inline bool has_walker_failed(const Walker *walker) {
    return walker->has_failed || walker->tips.has_failed || walker->outlines->has_failed;
}
static inline u64 step_index(const Stop *stop) { return stop->step & VALUE_BITS; }

/* Of a complete window that goes to its episode's end: the steps from the anchor to there. */
static inline size_t rest_of(const Ring *ring, const Walk *walk) {
    return walk->outline ? walk->rest : walk->end - ring->has_next - walk->anchor;
}
