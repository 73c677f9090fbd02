/* What a reader remembers of long episodes, so that it walks each once, and not once for every step that it draws.
 * An outline has the episode's end and a milestone every few steps: that step's id, and its returns to the end.
 * It is private, and stays true until one of its steps is rewritten or removed, of which the log of edits tells. */
#pragma once

#include "read/plan.h"
#include "ring/idmap.h"

enum { MILESTONE_STEPS = 16 };

typedef struct {
    u64 id;
    double returns[]; /* Plan.return_count of them */
} Milestone;

typedef struct {
    u64 tip, tip_link, tip_step; /* the newest step that is known, with its links' words */
    bool has_ended;              /* ... is the last, and its next values are stored */
    u64 gap;                     /* the latest of its rows that was found gone, which is never forgotten */
    size_t count, room;
    char *milestones; /* from the end back, as far as anybody has asked */
} Outline;

/* All zeros is an empty one, which keeps no returns. */
typedef struct {
    const Plan *plan; /* whose returns it keeps */
    IdMap by_episode;
    size_t kept;   /* by the last tidying, ... */
    u64 tidied_at; /* ... and the head then */
    u64 edits_heard;
    char *value; /* room for a reward that can be rewritten */
    u64 hops;
    bool has_failed; /* memory ran out */
} Outlines;

void outlines_close(Outlines *outlines);
/* Forgets those of episodes that were edited, and now and then drops those of episodes that are gone. Nothing else
 * frees or moves an Outline. */
void outlines_tidy(Outlines *outlines, const Ring *ring);

static inline Outline *outline_of(const Outlines *outlines, u64 episode) {
    return (Outline *)(uintptr_t)idmap_get(&outlines->by_episode, episode);
}

static inline void outline_forget(Outline *outline) { outline->tip = outline->count = outline->has_ended = 0; }

void outline_note_gap(Outlines *outlines, u64 episode, u64 id);

/* Follows an episode from its step `id`, or a later one that is known, to its end or to an open link.
 * Null if the way is broken, which a plain walk has to judge. */
Outline *outline_follow(Outlines *outlines, const Ring *ring, u64 episode, u64 id);
/* Of an episode that has ended: the milestone at or before this step. Null if a row between there and the end is gone,
 * or lacks an annotation that is needed. */
const Milestone *outline_trace(Outlines *outlines, const Ring *ring, Outline *outline, u64 step);
/* The same, if it is known already. */
const Milestone *milestone_before(const Outlines *outlines, const Outline *outline, u64 step);
