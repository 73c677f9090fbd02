/* Copying a walked window into a batch. A plan is a window and a list of outputs, each one array of the batch. */
#pragma once

#include "read/walk.h"

typedef enum {
    FIELD,      /* a column's value */
    HEADER,     /* the row's header, for batch.info */
    TRUNCATED,  /* that column, or a cut */
    REWARD_SUM, /* a column, discounted and summed from the anchor to the window's last step */
    TO_GO,      /* a column, discounted and summed to the episode's end */
    DISCOUNT,
    IS_REAL, /* true, so that its padding makes a mask */
    IS_FIRST,
    EPISODE,
    STEP,
    LENGTH, /* steps from the anchor on */
    ANNOTATION,
    HAS_ANNOTATION,
    WHAT_COUNT,
} What;

typedef enum {
    AT_ANCHOR,
    AT_FIRST, /* the first position that is not padding */
    AT_LAST,
    AT_FOLLOWING, /* the step after the last; padding if there is none */
    AT_GOAL,
    AT_EACH,   /* every position: a time axis */
    AT_OTHERS, /* every position but the anchor's */
    WHERE_COUNT,
} Where;

typedef enum { NO_GOAL, FUTURE_GOAL, FINAL_GOAL, EPISODE_GOAL } Goal;

typedef struct {
    What what;
    Where where;
    const Column *column;
    bool next;        /* read the row after: the next_* value */
    u64 frames;       /* at least 1 */
    bool zero_frames; /* before the episode's start, zeros and not the first frame again */
    char kind;        /* of the column that is summed, as numpy names it: f, i, u or b, ... */
    size_t item_size; /* ... and the size of its elements */
    size_t size;      /* of one frame of the output */
    const char *pad;  /* one element of padding, ... */
    size_t pad_size;  /* ... and its size, which is also that of a sum's elements */
} Output;

typedef struct {
    const Ring *ring;
    Window window;
    double gamma;
    Goal goal;
    bool time_major;
    bool ragged;                      /* time axes hold only real steps, and the rows of the batch follow one another */
    bool plain;                       /* set by plan_finish: every output is a plain copy from the anchor */
    size_t largest_packed, row_bytes; /* set by plan_finish */
    int output_count;
    Output *outputs;
} Plan;

/* One batch in the making. */
typedef struct {
    const Plan *plan;
    char **arrays;                 /* per output */
    size_t size;                   /* rows */
    size_t steps_done, steps_room; /* along the time axis, if ragged */
    Walk walk;
    bool in_bulk;  /* see bulk.h */
    Row *upcoming; /* the next window's anchor, if known: only a hint */
    char *scratch; /* for compressed values */
} Gather;

void plan_finish(Plan *plan);
static inline u64 positions_of(const Plan *plan, const Output *output) {
    u64 all = plan->window.before + plan->window.after;
    return output->where == AT_EACH ? all : output->where == AT_OTHERS ? all - 1 : 1;
}

bool gather_open(Gather *gather, const Plan *plan, char **arrays, size_t size);
void gather_close(Gather *gather);
/* Fills row `at` of the batch with the window of step `id`. False if it is incomplete, or went meanwhile. */
bool gather_window(Gather *gather, u64 id, size_t at, u64 *random);
/* For a plain plan: fills rows from `at` on, from `rows` that were seen to hold `ids`. Returns how many of the
 * first of them held still. */
size_t gather_plain(Gather *gather, Row *const *rows, const u64 *ids, size_t count, size_t at);
