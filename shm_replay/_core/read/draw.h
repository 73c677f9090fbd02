/* Drawing a batch: pick rows, copy their windows, and pick again for those that were incomplete or went.
 * Rejecting keeps the draw exact, as each row that is kept is a draw from the rows that can be kept. */
#pragma once

#include "read/gather.h"
#include "ring/handle.h"
#include "index/tree.h"

typedef struct {
    Handle handle;
    u64 random;
    int tree;      /* -1 draws uniformly */
    bool distinct; /* without replacement */
    bool includes_newest;
    bool episode_first;   /* a finished episode, and then one of its steps */
    bool weighs_by_batch; /* the batch's largest weight is 1 */
    bool has_enough;      /* min_size was met once */
} Reader;

/* One call of sample. It keeps its progress when it has to stop and wait. */
typedef struct {
    Gather gather;
    u64 *ids;
    float *weights; /* masses, until the batch is finished */
    size_t filled;
    bool has_newest;
    u64 rounds, rejected;
    float least;
    Pick *picks;
    size_t pick_count, pick_room;
    IdSet chosen; /* stays empty unless the draw is without replacement */
} Draw;

bool draw_open(Draw *draw, const Plan *plan, char **arrays, u64 *ids, float *weights, size_t size);
void draw_close(Draw *draw);
/* Goes on until the batch is whole (OK) or it has to wait. Unless `patient`, it returns AGAIN rather than do
 * anything that may take long. */
Status draw_batch(Reader *reader, Draw *draw, double beta, bool patient);
/* Adds a batch to its rows' hits and to the reader's counts. */
void draw_count(Reader *reader, const u64 *ids, size_t size);
