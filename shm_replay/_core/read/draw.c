#include "read/draw.h"

#include "index/lock.h"
#include "read/episode_first.h"
#include "ring/pace.h"
#include "ring/random.h"
#include "ring/slot.h"
#include "write/room.h"

enum {
    LEAST_PICK_ROOM = 1024,
    CACHED_ROWS = 256,
    PREFETCHED_BYTES = 128 << 10,
    HITS_AHEAD = 32,
    ALLOWANCE = 3,        /* a draw may do so many times the work that is of use before any counts as waste */
    THINNED_A_UNIT = 4,   /* so many uniform picks are thinned out for the extra cost of one through the sieve */
    SMALL_BACKLOG = 2048, /* see is_sieve_due */
    MOST_LOSSES = 32,     /* of different windows while they are copied, before the caller gets to look at the clock */
};

bool draw_open(Draw *draw, Experience *experience, float *weights) {
    draw->experience = experience;
    draw->weights = weights;
    draw->pick_room = MAX(draw->filling.gather.size, (size_t)LEAST_PICK_ROOM);
    draw->progress = (typeof(draw->progress)){0};
    return (draw->picks = malloc(draw->pick_room * sizeof(Pick)));
}

static void forget_progress(Draw *draw) {
    idmap_clear(&draw->progress.chosen);
    idmap_clear(&draw->progress.newest.incomplete);
    draw->progress = (typeof(draw->progress)){0};
}

void draw_close(Draw *draw) {
    free(draw->picks);
    forget_progress(draw);
}

static bool only_looks(const Reader *reader) { return !reader->handle.seat; }

/* The window whose anchors are picked. */
static const Window *picked_window(const Reader *reader, const Draw *draw) {
    const Plan *plan = draw->filling.gather.plan;
    return reader->episode_first ? &plan->whole_episode : &plan->window;
}

/* The filter that picks must pass. An episode that is picked first needs only one step that does. */
static const Filter *picked_filter(const Reader *reader, const Draw *draw) {
    return reader->episode_first ? NULL : draw->filling.filter;
}

static Eligible eligible_for(const Reader *reader, const Draw *draw) {
    return (Eligible){picked_window(reader, draw), picked_filter(reader, draw), reader->newest};
}

static bool ends_with_newest(const Reader *reader, const Draw *draw) {
    return reader->includes_newest && !draw->progress.is_probe;
}

static size_t picks_missing(const Reader *reader, const Draw *draw) {
    return draw->filling.gather.size - ends_with_newest(reader, draw) - draw->filling.filled;
}

/* Another thread may have closed it since our last piece. */
static Sieve *sieve_in_use(const Draw *draw) {
    return draw->progress.uses_sieve && is_open(&draw->experience->sieve) ? &draw->experience->sieve : NULL;
}

/* Picking. */

/* Once rejecting has cost about as much as the sieve will, so neither can be far worse than the other. */
static bool is_sieve_due(const Reader *reader, const Draw *draw, u64 *backlog) {
    if (only_looks(reader) && reader->tree >= 0) return true;
    if (!draw->experience->waste && !is_open(&draw->experience->sieve)) return false;
    *backlog = sieve_backlog(&draw->experience->sieve, reader->handle.ring, eligible_for(reader, draw), reader->tree);
    return 2 * draw->experience->waste > *backlog + SMALL_BACKLOG ||
           (is_open(&draw->experience->sieve) && *backlog < SMALL_BACKLOG + 4 * draw->filling.gather.size);
}

static Status begin_pass(Reader *reader, Draw *draw) {
    Sieve *sieve = &draw->experience->sieve;
    bool reads_rows = only_looks(reader) && reader->tree >= 0;
    if (!is_open(sieve) &&
        !sieve_open(sieve, reader->handle.ring, eligible_for(reader, draw), reader->tree, reads_rows))
        return NO_MEMORY;
    idmap_clear(&draw->filling.walker.tips);
    sieve_begin_pass(sieve);
    draw->experience->waste = draw->progress.rounds = draw->progress.picks_made = 0;
    draw->progress.uses_sieve = true;
    draw->progress.filled_before_pass = draw->filling.filled;
    return OK;
}

static void pick_uniformly(Reader *reader, Pick *picks, size_t count, u64 head, u64 span) {
    const Ring *ring = reader->handle.ring;
    u64 oldest = slot_of(ring, head - span), random = reader->random, capacity = ring->capacity;
    for (Pick *pick = picks; pick < picks + count; pick++) {
        u64 slot = oldest + random_below(&random, span);
        *pick = (Pick){.slot = (u32)(slot < capacity ? slot : slot - capacity), .mass = 1};
    }
    reader->random = random;
}

static Status pick_through(Sieve *sieve, Reader *reader, Draw *draw, size_t count, float total, Effort *effort) {
    if (!sieve_weigh(sieve, effort)) return AGAIN;
    if (!(sieve_mass(sieve) > 0)) return NO_WINDOW;
    sieve_pick(sieve, &reader->random, draw->picks, count);
    draw->progress.is_sieve_idle = sieve_mass(sieve) > 0.75f * total;
    return OK;
}

static void pick_and_prefetch(const Tree *tree, Reader *reader, Draw *draw, size_t count) {
    const Ring *ring = reader->handle.ring;
    if (draw->filling.filter) {
        Drawn first_look = filter_first_look(draw->filling.filter, MIN(count, PREFETCHED_BYTES / 64));
        return tree_draw(tree, &reader->random, draw->picks, count, first_look);
    }
    draw->progress.prefetched = MIN(picks_missing(reader, draw), PREFETCHED_BYTES / prefetched_size(ring));
    tree_draw(tree, &reader->random, draw->picks, count,
              (Drawn){ring->rows, ring->row_size, prefetched_size(ring), draw->progress.prefetched});
}

static Status pick_from_tree(Sieve *sieve, Reader *reader, Draw *draw, size_t count, Effort *effort) {
    Tree *tree = &reader->handle.ring->trees[reader->tree];
    Status status = index_enter(&reader->handle, &draw->progress.folding, effort);
    if (status != OK) return status;
    float least = tree_least(tree);
    draw->progress.least = MIN(draw->progress.least, least);
    if (!(least < INFINITY))
        status = NO_WINDOW;
    else if (sieve)
        status = pick_through(sieve, reader, draw, count, tree_total(tree), effort);
    else
        pick_and_prefetch(tree, reader, draw, count);
    FAULT_POINT("draw");
    if (status == AGAIN) return lock_pause(&reader->handle, effort);
    lock_release(&reader->handle);
    return status;
}

static ALWAYS_INLINE void prefetch_pick(const Ring *ring, const Draw *draw, size_t at) {
    if (at < draw->progress.prefetched || at >= draw->progress.pick_count) return;
    u64 slot = MIN(draw->picks[at].slot, ring->capacity - 1);
    prefetch_row(ring, row_at(ring, slot));
    if (draw->progress.uses_sieve && draw->filling.filter) prefetch_terms(draw->filling.filter, slot);
}

static size_t picks_ahead(const Draw *draw) {
    return draw->filling.gather.plan->is_plain ? draw->filling.group : MAX(draw->filling.group, 16);
}

/* Later rounds pick more than is missing, as some rows were rejected and more will be. A filter rejects a steady share.
 */
static size_t picks_wanted(const Reader *reader, const Draw *draw) {
    size_t missing = picks_missing(reader, draw), kept = draw->filling.filled - draw->progress.filled_before_pass;
    size_t count = missing << MIN(2 * draw->progress.rounds, 10);
    if (draw->filling.filter && kept)
        count = MIN(count, (missing + missing / 16 + 3) * draw->progress.picks_made / kept);
    return MIN(MAX(count, missing), draw->pick_room);
}

static Status pick(Reader *reader, Draw *draw, Effort *effort) {
    const Ring *ring = reader->handle.ring;
    u64 head = LOAD(ring->control->head, relaxed); /* rows are checked one by one */
    u64 span = reach_of(ring, reader->newest, head);
    if (!span) return NO_WINDOW;
    u64 backlog = 0;
    Status status = OK;
    if (!sieve_in_use(draw) && is_sieve_due(reader, draw, &backlog))
        status = backlog > QUICK_WORK && !effort->may_take_long ? AGAIN : begin_pass(reader, draw);
    if (status != OK) return status;

    size_t count = picks_wanted(reader, draw);
    Sieve *sieve = sieve_in_use(draw);
    draw->progress.floor = sieve ? sieve->floor : reader->newest ? head - span : 0;
    draw->progress.prefetched = 0;
    if (reader->tree >= 0 && !only_looks(reader))
        status = pick_from_tree(sieve, reader, draw, count, effort);
    else if (sieve)
        status = pick_through(sieve, reader, draw, count, (float)span, effort);
    else
        pick_uniformly(reader, draw->picks, count, head, span);
    if (status == NO_WINDOW && sieve && draw->filling.filled > draw->progress.filled_before_pass)
        return begin_pass(reader, draw);
    if (status != OK) return status;
    FAULT_POINT("pick");
    draw->progress.rounds++;
    draw->progress.picks_made += count;
    draw->progress.judged = 0;
    draw->progress.pick_count = count;
    if (picked_filter(reader, draw) && !sieve) { /* which would want to hear of each */
        draw->progress.pick_count = filter_thin_out(draw->filling.filter, draw->picks, count);
        effort->work += count - draw->progress.pick_count;
        draw->experience->waste +=
            (count - draw->progress.pick_count) / (reader->tree < 0 ? THINNED_A_UNIT : THINNED_A_UNIT / 2);
    }
    for (size_t at = 0; at < picks_ahead(draw); at++) prefetch_pick(ring, draw, at);
    return OK;
}

/* Judging the picks. */

typedef struct {
    size_t count;
    Row *rows[GROUP];
    u64 ids[GROUP];
    const Pick *picks[GROUP];
} Anchors;

/* The id in a pick's row, or 0 if that is not the row whose mass was drawn, or is no anchor. */
static inline u64 anchor_in(const Ring *ring, Row *row, Pick pick, u64 stride) {
    u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    if (!is_id(id) || (pick.tag && pick.tag != tag_of(ring, id))) return 0;
    return !ring->episodic || is_on_stride(LOAD(links_of(row)->step, relaxed), stride) ? id : 0; /* the walk checks */
}

/* Finds the next group, while the one after it is on its way into the cache. Returns the work. */
static inline u64 find_anchors(Reader *reader, Draw *draw, Sieve *sieve, Anchors *anchors) {
    const Ring *ring = reader->handle.ring;
    size_t wanted = MIN(draw->filling.group, picks_missing(reader, draw)), ahead = picks_ahead(draw), count = 0;
    size_t first = draw->progress.judged, at = first, end = MIN(draw->progress.pick_count, at + LEAST_PICK_ROOM);
    u64 stride = picked_window(reader, draw)->stride, floor = draw->progress.floor, work = 0;
    const Filter *filter = picked_filter(reader, draw);
    for (; at < end && count < wanted && work < QUICK_WORK; at++) {
        prefetch_pick(ring, draw, at + ahead);
        Pick pick = draw->picks[at];
        if (pick.slot >= ring->capacity || !(pick.mass > 0) || (sieve && !is_shown(sieve, pick.slot))) continue;
        Row *row = row_at(ring, pick.slot);
        u64 id = anchor_in(ring, row, pick, stride);
        if (!id || !came_since(ring, id, floor) || (filter && !filter_passes(filter, row, id)) ||
            (reader->distinct && idmap_get(&draw->progress.chosen, id))) {
            if (sieve) work += sieve_reject(sieve, pick.slot, NULL);
            continue;
        }
        if (reader->distinct) idmap_put(&draw->progress.chosen, id, 1);
        anchors->rows[count] = row;
        anchors->ids[count] = id;
        anchors->picks[count++] = &draw->picks[at];
    }
    if (at < draw->progress.pick_count) draw->filling.gather.upcoming = row_of(ring, draw->picks[at].slot);
    draw->progress.judged = at;
    anchors->count = count;
    return work + at - first;
}

/* Replaces each episode's first step by the one to draw. */
static void choose_steps(Reader *reader, Draw *draw, Sieve *sieve, Anchors *anchors) {
    Filling *filling = &draw->filling;
    size_t kept = 0;
    for (size_t at = 0; at < anchors->count; at++) {
        const Walk *walk = choose_step(&filling->walker, filling->gather.plan, filling->filter, anchors->ids[at],
                                       &reader->random, &anchors->ids[kept]);
        if (walk->verdict == COMPLETE) {
            anchors->rows[kept] = row_of(reader->handle.ring, anchors->ids[kept]);
            anchors->picks[kept++] = anchors->picks[at];
        } else if (sieve) {
            sieve_reject(sieve, anchors->picks[at]->slot, walk);
        }
    }
    anchors->count = kept;
}

/* Losing rows to the writers is no part of a pass, so it goes on only as long as the timeout allows. */
static Status count_losses(Filling *filling) {
    return filling->losses < MOST_LOSSES ? OK : (filling->losses = 0, NO_WINDOW);
}

static Status judge_group(Reader *reader, Draw *draw, Effort *effort) {
    Filling *filling = &draw->filling;
    Sieve *sieve = sieve_in_use(draw);
    Anchors anchors;
    u64 earlier_work = work_of(filling), earlier_use = filling->useful,
        work = find_anchors(reader, draw, sieve, &anchors);
    size_t walks = anchors.count;
    if (reader->episode_first) choose_steps(reader, draw, sieve, &anchors);
    float *masses = draw->weights + filling->filled;
    u32 kept = fill(filling, anchors.rows, anchors.ids, anchors.count);
    if (has_filling_failed(filling)) return NO_MEMORY;
    bool has_walks = !filling->gather.plan->is_plain && !reader->episode_first;
    for (size_t at = 0; at < anchors.count; at++) {
        if (kept >> at & 1) {
            *masses++ = anchors.picks[at]->mass;
            continue;
        }
        if (reader->distinct) idmap_put(&draw->progress.chosen, anchors.ids[at], 0);
        if (sieve) work += sieve_reject(sieve, anchors.picks[at]->slot, has_walks ? &filling->walker.walks[at] : NULL);
    }
    u64 filling_work = work_of(filling) - earlier_work, useful = filling->useful - earlier_use;
    effort->work += work + filling_work + outlining_of(filling);
    /* Waste decides when the sieve begins, and so what a seed draws. It must not depend on which outlines there are. */
    if (picked_window(reader, draw)->is_outlined)
        filling_work = walks * MILESTONE_STEPS, useful = (u64)__builtin_popcount(kept) * MILESTONE_STEPS;
    draw->experience->waste += work + filling_work;
    draw->experience->waste -= MIN(draw->experience->waste, ALLOWANCE * useful);
    return sieve ? count_losses(filling) : OK;
}

/* The newest row. */

/* For a search from newer rows to older ones. `incomplete` has, for some episodes, 1 + the earliest step that is known
 * to have no window. */
static bool has_window(Walker *walker, const Window *window, u64 id, IdMap *incomplete) {
    LinkValues links;
    Row *row = row_of(walker->ring, id);
    if (!walker->ring->episodic) return holds(row, id);
    if (!read_links(row, id, &links) || !is_on_stride(links.step, window->stride)) return false;
    u64 step = links.step & VALUE_BITS, known = idmap_get(incomplete, links.episode);
    if (known && step + 1 >= known) return false;
    const Walk *walk = walk_alone(walker, window, id);
    if (walk->verdict != COMPLETE && walk->alike_before)
        idmap_put(incomplete, links.episode, 1 + step - MIN(step, walk->alike_before));
    return walk->verdict == COMPLETE;
}

static bool could_be_newest(Reader *reader, Draw *draw, u64 id) {
    const Ring *ring = reader->handle.ring;
    const Filter *filter = draw->filling.filter;
    float mass = reader->tree < 0 ? 1 : index_mass(ring, reader->tree, id);
    if (!(mass > 0) || idmap_get(&draw->progress.chosen, id)) return false;
    if (filter && !(holds(row_of(ring, id), id) && filter_passes(filter, row_of(ring, id), id))) return false;
    if (reader->newest &&
        !came_since(ring, id, draw->progress.newest.head - reach_of(ring, reader->newest, draw->progress.newest.head)))
        return false;
    Window window = draw->filling.gather.plan->window;
    if (reader->episode_first) window.from_start = window.to_end = window.is_outlined = true;
    if (!has_window(&draw->filling.walker, &window, id, &draw->progress.newest.incomplete)) return false;
    if (reader->distinct) idmap_put(&draw->progress.chosen, id, 1);
    draw->progress.newest.id = id;
    draw->progress.newest.mass = mass;
    return true;
}

/* It goes round twice: a row that is older than its slot's ticket is out of order, and counts only if there is no
 * other. */
static Status find_newest(Reader *reader, Draw *draw, Effort *effort) {
    const Ring *ring = reader->handle.ring;
    Control *control = ring->control; /* relaxed: the walk checks each row */
    typeof(draw->progress.newest) *newest = &draw->progress.newest;
    if (!newest->searched) {
        idmap_clear(&newest->incomplete);
        if (ring->reservoir && could_be_newest(reader, draw, LOAD(control->last_winner, relaxed))) return OK;
        newest->head = LOAD(control->head, relaxed);
    }
    for (u64 span = reach_of(ring, reader->newest, newest->head); newest->searched < 2 * span;) {
        bool takes_any = newest->searched >= span;
        if (newest->searched == span) idmap_clear(&newest->incomplete);
        u64 ticket = newest->head - 1 - (newest->searched++ - takes_any * span), hops = draw->filling.walker.hops;
        u64 id = LOAD(row_of(ring, ticket)->stamp, relaxed);
        bool is_in_order = id >= ticket || ticket < LOAD(control->first_ticket, relaxed);
        if (is_id(id) && is_in_order != takes_any && could_be_newest(reader, draw, id)) return newest->searched = 0, OK;
        if (is_spent(effort, 1 + draw->filling.walker.hops - hops + outlining_of(&draw->filling))) return AGAIN;
    }
    return newest->searched = 0, NO_WINDOW;
}

static Status keep_newest(Draw *draw, Effort *effort) {
    Filling *filling = &draw->filling;
    u64 id = draw->progress.newest.id, work = work_of(filling), losses = filling->losses;
    draw->progress.newest.id = 0;
    draw->weights[filling->filled] = draw->progress.newest.mass;
    Row *row = row_of(filling->walker.ring, id);
    if (holds(row, id) && fill(filling, &row, &id, 1)) return OK;
    filling->losses = losses + 1;
    effort->work += work_of(filling) - work;
    return count_losses(filling);
}

/* The batch. */

static Status draw_rows(Reader *reader, Draw *draw, Effort *effort) {
    Status status = OK;
    while (status == OK && draw->filling.filled < draw->filling.gather.size) {
        if (is_spent(effort, 0)) return AGAIN;
        if (reader->tree >= 0 && !only_looks(reader) && !(draw->progress.least < INFINITY))
            status = pick(reader, draw, effort); /* even if the newest is the only row, as its weight needs that */
        /* Without replacement the newest is found first, so that no other pick can take it. */
        else if (ends_with_newest(reader, draw) && !draw->progress.newest.id &&
                 (reader->distinct || !picks_missing(reader, draw)))
            status = find_newest(reader, draw, effort);
        else if (!picks_missing(reader, draw))
            status = keep_newest(draw, effort);
        else if (draw->progress.judged == draw->progress.pick_count)
            status = pick(reader, draw, effort);
        else
            status = judge_group(reader, draw, effort);
        if (draw->experience->sieve.has_failed) return sieve_close(&draw->experience->sieve), NO_MEMORY;
        if (has_filling_failed(&draw->filling) || draw->progress.chosen.has_failed) return NO_MEMORY;
    }
    return status;
}

static void begin(Reader *reader, Draw *draw) {
    draw->progress.has_begun = true;
    draw->progress.is_probe = draw->experience->is_starved;
    draw->progress.first_random = reader->random;
    draw->progress.first_waste = draw->experience->waste;
    draw->progress.least = INFINITY;
    if (draw->filling.gather.plan->goal) draw->filling.seed = random_bits(&reader->random);
}

/* How long a reader had to wait must not change what its seed draws. So a try that finds nothing is undone, and so is
 * the probe that first finds something again, with the sieve that kept the polls between them cheap.
 */
static void undo(Reader *reader, Draw *draw) {
    reader->random = draw->progress.first_random;
    draw->experience->waste = draw->progress.first_waste;
    forget_progress(draw);
    draw->filling.filled = draw->filling.steps = 0;
    heaps_empty(draw->filling.gather.plan, &draw->filling.heaps);
}

static Status draw_from_seed(Reader *reader, Draw *draw, Effort *effort) {
    /* Another thread has drawn since our last piece, and its draws must not come again. */
    if (reader->random != draw->progress.last_random) draw->progress.first_random = reader->random;
    for (;;) {
        if (!draw->progress.has_begun) begin(reader, draw);
        Status status = draw_rows(reader, draw, effort);
        draw->progress.last_random = reader->random;
        if (status == NO_WINDOW) {
            idmap_clear(&draw->filling.walker.tips); /* those episodes may end while we wait */
            draw->progress.uses_sieve = false;
            draw->progress.judged = draw->progress.pick_count;
            /* Part of a draw without replacement would favour the rows that were there before the wait. */
            if (!draw->filling.filled || reader->distinct) undo(reader, draw), draw->experience->is_starved = true;
        }
        if (status != OK || !draw->progress.is_probe) return status;
        undo(reader, draw);
        draw->experience->is_starved = false;
        sieve_close(&draw->experience->sieve);
    }
}

static void weigh(const Reader *reader, Draw *draw, double beta) {
    if (reader->tree < 0) return; /* every mass was 1 */
    float least = reader->weighs_by_batch ? INFINITY
                  : only_looks(reader)    ? draw->experience->sieve.least
                                          : draw->progress.least;
    u32 lowest = bits_of(least); /* as bits, which compare alike, and can be compared in vectors */
    for (size_t at = 0; at < draw->filling.filled; at++) lowest = MIN(lowest, bits_of(draw->weights[at]));
    kernels->weights(draw->weights, draw->filling.filled, float_of(lowest), beta);
}

void draw_count(Reader *reader, const u64 *ids, size_t size) {
    Ring *ring = reader->handle.ring;
    for (const u64 *id = ids; id < ids + size; id++) {
        /* Each swap waits for its line, and a large batch's rows have left the cache. */
        if (size > CACHED_ROWS && id + HITS_AHEAD < ids + size) prefetch(&row_of(ring, id[HITS_AHEAD])->hits);
        Word *hits = &row_of(ring, *id)->hits;
        u64 seen = LOAD(*hits, relaxed);
        /* The tag keeps a hit off the slot's next row. */
        while (seen >> 32 == tag_of(ring, *id) && (seen + 1) % TAKEN && !SWAP_IF(*hits, seen, seen + 1)) continue;
    }
    count(&reader->handle, SAMPLED, size);
    count(&reader->handle, BATCHES, 1);
    pace_count_used(ring, size);
    if (is_paced(ring)) bell_count(&ring->control->bells[USES], size);
}

/* A writer that back-pressure holds cannot bring the rest of min_size, so what there is has to do.
 * Once reached, it stays so whatever is removed, for new readers too. */
static bool has_enough(Reader *reader) {
    const Ring *ring = reader->handle.ring;
    u64 cleared_at = LOAD(ring->control->cleared_at, acquire); /* pairs with start_afresh */
    if (reader->had_enough_since == cleared_at) return true;
    u64 most = LOAD(ring->control->most_steps, relaxed); /* if it is stale, the remover is about to wake us */
    if (!is_full(ring) && !was_writer_held(ring) && MAX(steps_stored(ring), most) < ring->min_size) return false;
    return reader->had_enough_since = cleared_at, true;
}

static Lack lack_of(const Reader *reader, const Draw *draw, Status status) {
    const Ring *ring = reader->handle.ring;
    if (status == TOO_EARLY) return reader_lack(ring, draw->filling.gather.size);
    if (status != TOO_FEW) return (Lack){picked_window(reader, draw)->to_end ? ENDINGS : ARRIVALS, 1};
    u64 unused = ring->capacity - ring_span(ring, LOAD(ring->control->head, relaxed)); /* relaxed: only a bound */
    u64 missing = ring->min_size - MIN(ring->min_size, steps_stored(ring));
    return (Lack){ARRIVALS, MIN(missing, unused)};
}

Status draw_batch(Reader *reader, Draw *draw, double beta, Effort *effort) {
    Ring *ring = reader->handle.ring;
    bool keeps_pace = is_paced(ring) && !only_looks(reader);
    u64 added = keeps_pace ? pace_added(ring) : 0;
    Status status =
        keeps_pace && !draw->progress.has_begun ? pace_reader(&reader->handle, draw->filling.gather.size) : OK;
    if (status == OK)
        status = only_looks(reader) || has_enough(reader) ? draw_from_seed(reader, draw, effort) : TOO_FEW;
    if (status == TOO_FEW && draw->progress.has_begun) undo(reader, draw); /* its rows have been cleared away */
    if (keeps_pace && (status == TOO_FEW || status == NO_WINDOW)) pace_ask_for_more(ring, added);
    if (status != OK) return effort->lack = lack_of(reader, draw, status), status;

    filling_finish(&draw->filling);
    weigh(reader, draw, beta);
    if (!only_looks(reader)) draw_count(reader, draw->filling.ids, draw->filling.filled);

    if (draw->progress.is_sieve_idle && !draw->experience->waste) sieve_close(&draw->experience->sieve);
    return OK;
}
