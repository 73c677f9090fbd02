/* Drawing a batch: pick rows, fill in their windows, and pick again for those that were incomplete or went.
 * Rejecting keeps the draw exact, as each row that is kept is a draw from the rows that can be kept. */
#pragma once

#include "index/index.h"
#include "read/fill.h"
#include "read/sieve.h"

typedef struct {
    Handle handle; /* without a seat it only looks: it takes no lock, and leaves no trace */
    u64 random;
    int tree;      /* -1 draws uniformly */
    bool distinct; /* without replacement */
    bool includes_newest;
    bool episode_first;   /* a finished episode, and then one of its steps */
    bool weighs_by_batch; /* the batch's largest weight is 1 */

    u64 newest; /* it draws among so many of the last tickets, or among all if 0 */

    u64 had_enough_since; /* Control.cleared_at when min_size was last seen to be met */
} Reader;

/* What a reader has learnt of the rows through one filter, or through none. All zeros at first. */
typedef struct {
    bool is_starved; /* its last try found nothing to draw */
    u64 waste;       /* the work lost on rejected picks, less an allowance for each that was kept */
    Sieve sieve;
} Experience;

/* One call of sample. It keeps its progress when it has to stop and wait. */
typedef struct {
    Experience *experience;
    float *weights; /* masses, until the batch is finished */
    Pick *picks;
    size_t pick_room;
    struct {
        bool has_begun, is_probe;
        u64 first_random, first_waste, last_random; /* the reader's, when we began and when we last stopped */
        size_t pick_count, judged, prefetched;
        u64 rounds, picks_made;
        u64 floor; /* the oldest ticket that these picks may have, or 0 */
        bool uses_sieve, is_sieve_idle;
        size_t filled_before_pass;
        float least;
        IdMap chosen; /* stays empty unless the draw is without replacement */
        Folding folding;
        struct {
            u64 id, head, searched;
            float mass;
            IdMap incomplete;
        } newest;
    } progress;
    Filling filling;
} Draw;

/* As filling_open, which the caller has called. */
bool draw_open(Draw *draw, Experience *experience, float *weights);
void draw_close(Draw *draw);
/* Goes on until the batch is whole (OK), the effort is spent, or it has to wait. */
Status draw_batch(Reader *reader, Draw *draw, double beta, Effort *effort);
/* Adds a batch to its rows' hits and to the reader's counts. */
void draw_count(Reader *reader, const u64 *ids, size_t size);
