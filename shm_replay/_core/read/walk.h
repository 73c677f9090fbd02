/* The one walk along a stream's links. Every window is some steps before an anchor and some from it on. */
#pragma once

#include "read/idset.h"

typedef struct {
    u64 before, after;       /* steps before the anchor, and from it on (at least 1) */
    u64 frames;              /* the deepest frame stack, at least 1 */
    u64 stride;              /* an anchor's index in its episode is a multiple of this */
    bool needs_next;         /* every step's next_* values must be stored */
    bool needs_following;    /* the step after the last must be stored, unless the last is terminal */
    bool crosses;            /* go on into the stream's other episodes */
    bool full;               /* no padding */
    bool from_start, to_end; /* also walk to the episode's first, or last, step */
    bool skips_cut;          /* with to_end: the environment must have ended the episode */
} Window;

/* A row met on the walk, and what its header said. */
typedef struct {
    Row *row;
    u64 id, link, step, previous, episode;
    const char *unpacked;     /* where one of its compressed values already is in the batch, ... */
    size_t unpacked_from;     /* ... and that value's offset in the row */
    const Column *annotation; /* the annotation last read, ... */
    bool has_annotation;      /* ... and whether it was there: a second look might disagree with the value copied */
} Stop;

typedef struct {
    const Ring *ring;
    Stop *stops; /* consecutive rows of the stream, tails included, so a step's next_* are in the stop after it */
    size_t count, room, anchor;
    size_t *steps;     /* by position, before + after of them: an index into `stops` */
    size_t first, end; /* the positions that are not padding */
    size_t steps_room;
    IdSet open_episodes; /* found unfinished, so that each is walked once, not once a step */
    bool is_early;       /* the last walk failed only for want of rows that are still to be written */
    bool tracks_open, out_of_memory;
} Walk;

/* True if the step `id` has the whole window now. */
bool walk_window(Walk *walk, const Window *window, u64 id);
/* True if every row of the walk is still stored, and so all that was copied from them is right. */
bool walk_still_holds(const Walk *walk);
/* Asks the cache for the rows that the walk from this row will probably need. */
void walk_prefetch(const Ring *ring, const Window *window, Row *row);
void walk_free(Walk *walk);

static inline u64 step_index(const Stop *stop) { return stop->step & VALUE_BITS; }
