/* A plan is a window and a list of outputs, each of which is one array of a batch. */
#pragma once

#include "ring/annotation.h"

/* Every window is some steps before an anchor and some from it on. */
typedef struct {
    u64 before, after;       /* steps before the anchor, and from it on (at least 1) */
    u64 frames;              /* the deepest frame stack, at least 1 */
    u64 stride;              /* an anchor's index in its episode is a multiple of this */
    bool needs_next;         /* every step's next_* values must be stored */
    bool needs_following;    /* the step after the last must be stored, unless the last ends its episode, ... */
    bool skips_truncated;    /* ... and then it must be terminal */
    bool crosses;            /* go on into the stream's other episodes */
    bool full;               /* no padding */
    bool from_start, to_end; /* also walk to the episode's first, or last, step */
    bool skips_cut;          /* with to_end: the environment must have ended the episode */
    bool is_outlined;        /* the steps on the way to those are not needed: see outline.h */
    size_t bytes_in_passing; /* how much is read of the rows after the anchor, but for the last: only a hint */
    int needed_count;
    const Column **needed; /* annotations that each of its steps must have, up to the episode's end if it goes there */
} Window;

/* Once true of a row, it stays true. */
static inline bool has_needed(const Ring *ring, const Window *window, u64 id) {
    for (int index = 0; index < window->needed_count; index++)
        if (annotation_read(ring, window->needed[index], id, NULL) != PRESENT) return false;
    return true;
}

typedef enum {
    FIELD,      /* a column's value */
    HEADER,     /* the row's header, for batch.info */
    TRUNCATED,  /* that column, or a cut */
    REWARD_SUM, /* a column, discounted and summed from the anchor to the window's last step */
    TO_GO,      /* a column, discounted and summed to the episode's end */
    DISCOUNT,
    IS_REAL, /* true, so that its padding makes a mask */
    IS_FIRST,
    IS_CHOSEN,     /* true for a random share of the batch's rows */
    HAS_FOLLOWING, /* false where an episode was truncated, and so nobody knows the step after */
    ID,
    EPISODE,
    STEP,
    LENGTH, /* steps from the anchor to the episode's end */
    ANNOTATION,
    HAS_ANNOTATION,
    WHAT_COUNT,
} What;

typedef enum {
    AT_ANCHOR,
    AT_FIRST, /* the first position that is not padding */
    AT_LAST,
    AT_GOAL,
    AT_EACH,   /* every position: a time axis */
    AT_OTHERS, /* every position but the anchor's */
    AT_REST,   /* from the anchor to the episode's end. The rows of the batch follow one another on one axis. */
    WHERE_COUNT,
} Where;

typedef enum { NO_GOAL, FUTURE_GOAL, FINAL_GOAL, EPISODE_GOAL } Goal;

typedef struct {
    What what;
    Where where;
    const Column *column;
    bool next;        /* read the row after: the next_* value */
    bool following;   /* read the episode's step after, or zeros if there is none */
    u64 frames;       /* at least 1 */
    bool zero_frames; /* before the episode's start, zeros and not the first frame again */
    char kind;        /* of the column that is summed, as numpy names it: f, i, u or b, ... */
    size_t item_size; /* ... and the size of its elements */
    size_t size;      /* of one frame of the output */
    const char *pad;  /* one element of padding, ... */
    size_t pad_size;  /* ... and its size, which is also that of a sum's elements */

    /* Set by plan_finish. */
    bool pads_with_zeros;
    size_t first_return; /* of TO_GO: its place among a milestone's returns */
} Output;

typedef struct {
    const Ring *ring;
    Window window;
    double gamma, share;
    Goal goal;
    bool time_major;
    int output_count;
    Output *outputs;

    /* Set by plan_finish. */
    bool is_plain;  /* every output is a plain copy from the anchor, so nothing is walked */
    bool is_ragged; /* some are AT_REST */
    bool has_annotations;
    bool has_varying;       /* see unfold.h */
    bool reads_values_file; /* see asking.h */
    Window whole_episode;   /* for drawing an episode first */
    size_t largest_packed, scratch_size;
    size_t return_count;          /* the elements of all outputs that are TO_GO */
    u32 return_kinds;             /* of the edits that change those; see ring/edits.h */
    size_t row_bytes, step_bytes; /* the second is of the outputs AT_REST */
} Plan;

void plan_finish(Plan *plan);

static inline bool varies(const Output *output) { return output->what == FIELD && output->column->item_size; }

static inline bool is_in_values_file(const Plan *plan, const Output *output) {
    bool reads_column = output->what == FIELD || output->what == REWARD_SUM || output->what == TO_GO;
    return plan->ring->on_disk && reads_column && (output->column->apart || is_in_arena(output->column));
}

static inline u64 positions_of(const Plan *plan, const Output *output) {
    u64 all = plan->window.before + plan->window.after;
    return output->where == AT_EACH ? all : output->where == AT_OTHERS ? all - 1 : 1;
}
